// The agent's first steps in a new program. It is linked with -z initfirst, so they come before every
// constructor of the program and its libraries, the C library's included.
#include <elf.h>

#include "agent/objects.h"
#include "agent/return_sites.h"
#include "agent/text.h"
#include "agent/tracing.h"

namespace sonde::agent {

Process process;
uint32_t sonde_clock_allowed = 1;

namespace {

void erase(char* text) {
  while (*text != '\0') *text++ = '\0';
}

// Takes the agent's two variables off the end of the environment, and returns the agent's descriptor.
int take_variables(char** end) {
  const char* text = after_prefix(end[-1], kAgentVariable);
  if (text == nullptr) return -1;
  __builtin_memcpy(&process.credentials, text, sizeof process.credentials);
  int file = 0;
  for (text += sizeof process.credentials; *text != '\0'; ++text) file = file * 10 + (*text - '0');
  erase(end[-1]);
  erase(end[-2]);
  // Some runtimes find the auxiliary vector by walking past the environment, so the two words that
  // come free become an entry of that vector.
  end[-2] = nullptr;
  end[-1] = pointer_to<char>(AT_IGNORE);
  end[0] = nullptr;
  return file;
}

uintptr_t vdso_in(const Elf64_auxv_t* auxiliary) {
  while (auxiliary->a_type != AT_NULL && auxiliary->a_type != AT_SYSINFO_EHDR) ++auxiliary;
  return auxiliary->a_type != AT_NULL ? auxiliary->a_un.a_val : 0;
}

bool join(Connection& sonde, const File& agent, uintptr_t vdso) {
  Reply reply{};
  File arena;
  if (!sonde.ask(Ask::join, static_cast<uint32_t>(sys(SYS_getpid)), "", File{}, reply, arena) || !arena)
    return false;
  const size_t size = whole_arena_size(reply.size);
  process.arena = map_memory(0, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, arena.get());
  if (process.arena != nullptr) {
    process.mode = process.header().mode;
    process.watches_returns = process.header().watches_returns != 0;
    process.watches_entries = process.header().watches_entries != 0;
    process.takes_stacks = process.header().takes_stacks != 0;
    process.counts_stacks = process.header().counts_stacks != 0;
  }
  if (process.arena == nullptr || (process.mode != Mode::count && !map_thunks(agent.get())) ||
      (process.header().traces && !start_tracing(sonde, vdso))) {
    sonde.ask(Ask::failed, static_cast<uint32_t>(InstallFault::no_memory), "a program", File{}, reply, arena);
    return false;
  }
  TextBuffer{process.agent_path, sizeof process.agent_path}.add(reply.text);
  sys(SYS_madvise, process.arena, size, MADV_DONTDUMP);
  process.arena_number = reply.value;
  process.arena_size = reply.size;
  return true;
}

// glibc passes a constructor the arguments of main.
__attribute__((constructor)) void start(int /*count*/, char** /*arguments*/, char** environment) {
  char** end = environment;
  while (*end != nullptr) ++end;
  if (end - environment < 2) return;
  const File agent{take_variables(end)};
  Connection sonde;
  const auto* auxiliary = reinterpret_cast<const Elf64_auxv_t*>(end + 1);
  if (agent && join(sonde, agent, vdso_in(auxiliary))) hook_initial_objects(sonde, auxiliary);
}

}  // namespace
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
