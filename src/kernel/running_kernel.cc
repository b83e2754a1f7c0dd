#include "kernel/running_kernel.h"

#include <absl/strings/escaping.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cerrno>

#include "base/files/gzip.h"
#include "model/profile/profile.h"
#include "symbols/elf/elf_file.h"

namespace sonde {
namespace {

Result<std::unique_ptr<Btf>> read_types(std::string_view module, const Btf* base) {
  Result<std::unique_ptr<Btf>> types =
      Btf::read(fmt::format("/sys/kernel/btf/{}", base != nullptr ? module : "vmlinux"), base);
  if (types || types.error().os_code != ENOENT) return types;
  if (base == nullptr) return error("this kernel has no BTF; it needs CONFIG_DEBUG_INFO_BTF");
  return error(
      "the module {} has no BTF; it needs CONFIG_DEBUG_INFO_BTF_MODULES, and pahole when it is built",
      module);
}

}  // namespace

void describe_this_machine(RunFacts& run) {
  utsname names{};
  ::uname(&names);
  run.host = names.nodename;
  run.kernel = names.release;
}

std::string RunningKernel::release() {
  utsname names{};
  ::uname(&names);
  return names.release;
}

Result<std::string> RunningKernel::option(std::string_view name) {
  static const Result<std::string> options = [] {
    constexpr size_t kLargest = 16 << 20;
    const Result<std::string> packed = read_file("/proc/config.gz");
    return packed ? gunzip(*packed, kLargest) : read_file("/boot/config-" + release(), kLargest);
  }();
  if (!options)
    return error("the kernel's options are in neither /proc/config.gz nor /boot/config-{}", release());
  const size_t line = options->find(fmt::format("\n{}=", name));
  if (line == std::string::npos) return std::string{};
  const size_t start = line + name.size() + 2;
  std::string value = options->substr(start, options->find('\n', start) - start);
  std::erase(value, '"');
  return value;
}

std::string RunningKernel::build_id(std::string_view module) {
  const Result<std::string> notes = read_file(
      module.empty() ? "/sys/kernel/notes" : fmt::format("/sys/module/{}/notes/.note.gnu.build-id", module));
  for (const Note& note : parse_notes(notes ? as_bytes(*notes) : Bytes{})) {
    if (note.owner == "GNU" && note.type == NT_GNU_BUILD_ID)
      return absl::BytesToHexString(std::string{as_text(note.contents)});
  }
  return {};
}

Result<Tracefs*> RunningKernel::tracefs() { return tracefs_.get(Tracefs::open); }

Result<std::vector<Tracepoint>*> RunningKernel::tracepoints() {
  return tracepoints_.get([&]() -> Result<std::vector<Tracepoint>> { return TRY(tracefs())->tracepoints(); });
}

Result<KernelSymbols*> RunningKernel::symbols() {
  return symbols_.get([]() -> Result<KernelSymbols> {
    Result<std::string> text = read_file("/proc/kallsyms");
    if (text && !text->empty()) return KernelSymbols{text.take()};
    if (!text && text.error().os_code != ENOENT) return text.error();
    return error(
        "/proc/kallsyms names no kernel functions; it needs CONFIG_KALLSYMS, and a /proc that is not masked");
  });
}

Result<const Btf*> RunningKernel::types(std::string_view module) {
  const Btf* own = TRY(own_types_.get([] { return read_types({}, nullptr); }))->get();
  if (module.empty()) return own;
  return TRY(module_types_[std::string{module}].get([&] { return read_types(module, own); }))->get();
}

Result<Type> RunningKernel::prototype_of(std::string_view function, std::string_view module) {
  std::vector<Type> found = TRY(types(module))->functions(function);
  // A module's BTF leaves out what the kernel's has word for word.
  if (found.empty() && !module.empty()) found = TRY(types())->functions(function);
  if (found.empty()) return error("the kernel's BTF has no prototype for {}", function);
  const std::string first = declaration(found.front(), "");
  if (std::ranges::any_of(found, [&](const Type& other) { return declaration(other, "") != first; }))
    return error("several kernel functions with different prototypes are called {}", function);
  return found.front();
}

}  // namespace sonde
