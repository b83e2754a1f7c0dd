#include "made_up_machine.h"

#include <bpf/btf.h>
#include <glob.h>

#include <cerrno>
#include <map>

#include "kernel/tracefs.h"
#include "target.h"

namespace sonde::fuzz {
namespace {

constexpr std::string_view kKallsyms =
    "ffffffff81000000 T _stext\nffffffff81000100 T vfs_read\nffffffff81000200 t vfs_read.cold\n"
    "ffffffff81000300 T schedule\nffffffff81000400 T _etext\nffffffff82000000 D jiffies\n";

Fd types_file() {
  const std::unique_ptr<btf, void (*)(btf*)> owner{btf__new_empty(), btf__free};
  btf* types = owner.get();
  const int letter = btf__add_int(types, "char", 1, BTF_INT_SIGNED);
  const int number = btf__add_int(types, "long", 8, BTF_INT_SIGNED);
  const int count = btf__add_int(types, "unsigned long", 8, 0);
  const int text = btf__add_ptr(types, letter);
  const int name = btf__add_array(types, number, letter, 16);
  const int numbers = btf__add_array(types, number, number, 4);
  const int mode = btf__add_enum(types, "mode", 4);
  btf__add_enum_value(types, "READ", 1);
  const int link = btf__add_ptr(types, mode + 2);
  btf__add_struct(types, "file", 72);
  btf__add_field(types, "next", link, 0, 0);
  btf__add_field(types, "name", name, 64, 0);
  btf__add_field(types, "at", numbers, 192, 0);
  btf__add_field(types, "mode", mode, 448, 0);
  btf__add_field(types, "flags", count, 512, 3);
  const int prototype = btf__add_func_proto(types, number);
  btf__add_func_param(types, "file", link);
  btf__add_func_param(types, "buf", text);
  btf__add_func_param(types, "count", count);
  btf__add_func(types, "vfs_read", BTF_FUNC_GLOBAL, prototype);
  uint32_t size = 0;
  const auto* bytes = static_cast<const char*>(btf__raw_data(types, &size));
  return file_of({bytes, size});
}

std::map<std::string, Fd, std::less<>> files;

}  // namespace

void enter_made_up_machine() {
  ::unsetenv("DEBUGINFOD_URLS");
  files["/proc/kallsyms"] = file_of(kKallsyms);
  files["/sys/kernel/btf/vmlinux"] = types_file();
}

const Btf& made_up_types() {
  static const std::unique_ptr<Btf> types = Btf::read(proc_path(types_file())).take();
  return *types;
}

// The linker sends sonde's calls here.
Result<Tracefs> open_tracefs() asm("__wrap__ZN5sonde7Tracefs4openEv");
Result<Tracefs> open_tracefs() { return error("this machine has no tracefs"); }

extern "C" int __wrap_glob(const char* /*pattern*/, int /*flags*/, int (* /*on_error*/)(const char*, int),
                           glob_t* /*found*/) {
  return GLOB_NOMATCH;
}

extern "C" int __wrap_open(const char* path, int flags, unsigned mode) {
  constexpr std::string_view kDescriptors = "/proc/self/fd/";
  const std::string_view name = path;
  if (const auto file = files.find(name); file != files.end())
    return ::openat(AT_FDCWD, proc_path(file->second).c_str(), flags);
  const bool is_descriptor =
      name.starts_with(kDescriptors) && name.find('/', kDescriptors.size()) == std::string_view::npos;
  if (files.empty() || is_descriptor) return ::openat(AT_FDCWD, path, flags, mode);
  errno = ENOENT;
  return -1;
}

}  // namespace sonde::fuzz
