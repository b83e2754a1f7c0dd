// A preloaded agent's first steps in a new program.
//
// They must come before every constructor, or the calls that those make would be missed. The loader runs only
// one library's constructors ahead of the rest, and the program may have a library that asks for that. So the
// agent starts while it is being relocated, from an IFUNC resolver. It then hooks only the loader, which
// tells it when the other objects are ready.
#include <elf.h>

#include "agent/objects.h"
#include "agent/run.h"
#include "agent/system/sandbox.h"

extern "C" const char sonde_thunk_template[];
extern "C" const char __ehdr_start[];  // NOLINT: the linker's name for the agent's load address.

// The loader's own pointer to the arguments. A program can have a copy of the public __libc_stack_end, which
// is not filled in yet.
extern "C" __attribute__((weak, visibility("default"))) char** _dl_argv;  // NOLINT: the loader's name.

namespace sonde::agent {

namespace {

bool has_started;
bool has_joined;

void erase(char* text) {
  while (*text != '\0') *text++ = '\0';
}

// Takes the agent's two variables off the end of the environment, and returns the agent's descriptor.
int take_variables(char** end) {
  const char* text = after_prefix(end[-1], kAgentVariable);
  if (text == nullptr) return -1;
  __builtin_memcpy(&process.credentials, text, sizeof process.credentials);
  int file = 0;
  for (text += sizeof process.credentials; *text >= '0' && *text <= '9'; ++text)
    file = file * 10 + (*text - '0');
  read_filters(text);
  erase(end[-1]);
  erase(end[-2]);
  // Some runtimes find the auxiliary vector by walking past the environment, so the two words that
  // come free become an entry of that vector.
  end[-2] = nullptr;
  end[-1] = pointer_to<char>(AT_IGNORE);
  end[0] = nullptr;
  return file;
}

bool join(Connection& sonde, const File& agent, const Elf64_auxv_t* auxiliary) {
  // The linker gives the agent's code equal addresses and file offsets.
  const size_t thunks = address_of(sonde_thunk_template) - address_of(__ehdr_start);
  const std::optional<InstallFault> fault =
      join_run(sonde, agent, thunks, auxiliary_value(auxiliary, AT_SYSINFO_EHDR));
  if (fault == InstallFault::unanswered || fault == InstallFault::no_memory)
    sonde.tell_failure(*fault, pointer_to<const char>(auxiliary_value(auxiliary, AT_EXECFN)));
  return !fault;
}

void start(char** arguments) {
  has_started = true;
  while (*arguments != nullptr) ++arguments;
  char** environment = arguments + 1;
  char** end = environment;
  while (*end != nullptr) ++end;
  if (end - environment < 2) return;
  const File agent{take_variables(end)};
  Connection sonde;
  const auto* auxiliary = reinterpret_cast<const Elf64_auxv_t*>(end + 1);
  has_joined = agent && join(sonde, agent, auxiliary);
  if (has_joined) hook_loader(sonde, auxiliary);
}

// The agent's constructor, to which glibc passes the arguments of main. It has work left only if the loader
// could not be hooked.
void construct(int /*count*/, char** arguments) {
  if (!has_started) start(arguments);
  if (has_joined) hook_changed_objects();
}

}  // namespace

using Constructor = void(int, char**);

extern "C" Constructor* sonde_resolve_constructor() {
  if (&_dl_argv != nullptr) start(_dl_argv);
  return construct;
}

extern "C" __attribute__((ifunc("sonde_resolve_constructor"))) Constructor sonde_constructor;
__attribute__((section(".init_array"), used)) static Constructor* const kConstructor = sonde_constructor;

}  // namespace sonde::agent

// The compiler calls these for large copies.
extern "C" void* memcpy(void* to, const void* from, size_t size) noexcept {
  for (size_t i = 0; i < size; ++i) static_cast<char*>(to)[i] = static_cast<const char*>(from)[i];
  return to;
}

extern "C" void* memset(void* to, int byte, size_t size) noexcept {
  for (size_t i = 0; i < size; ++i) static_cast<char*>(to)[i] = static_cast<char>(byte);
  return to;
}
