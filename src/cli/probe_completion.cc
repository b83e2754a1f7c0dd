#include "cli/probe_completion.h"

#include <unistd.h>

#include <filesystem>

#include "base/text.h"
#include "probe/function_names.h"
#include "probe/listing.h"
#include "syscall/table.h"

namespace sonde {
namespace {

using Names = ProbeCompleter::Names;

void add(Names& all, const Names& some, const std::string& before = "", const char* after = "") {
  for (const std::string& name : some) all.push_back(before + name + after);
}

// Yields the folders, programs and libraries whose paths begin with `typed`.
Names paths_like(const std::string& typed) {
  const std::string folder = typed.substr(0, typed.rfind('/') + 1);
  Names paths;
  for (const std::string& name : names_in_folder(folder)) {
    const std::string path = folder + name;
    std::error_code ignored;
    if (!path.starts_with(typed)) continue;
    if (std::filesystem::is_directory(path, ignored)) {
      paths.push_back(path + '/');
    } else if (::access(path.c_str(), X_OK) == 0 || name.find(".so") != std::string::npos) {
      paths.push_back(path);
    }
  }
  return paths;
}

// Finds the colon in "OBJECT:NAME". The two colons of "Parser::parse" do not end an object.
size_t end_of_object(const std::string& text) {
  const size_t colon = text.find(':');
  return colon != std::string::npos && text.compare(colon, 2, "::") != 0 ? colon : std::string::npos;
}

}  // namespace

Names ProbeCompleter::listed(const std::string& word, size_t skipped) {
  Lister lister{kernel_, view_, false};
  if (!lister.add(word)) return {};
  Names names;
  for (const Listed& entry : lister.take().entries) {
    names.push_back(entry.name.substr(std::min(skipped, entry.name.size())));
    if (!entry.alias.empty()) names.push_back(entry.alias);
  }
  return names;
}

Names ProbeCompleter::functions_of(const std::string& object, const std::string& typed) {
  const std::string start = object.empty() ? "kernel:" : fmt::format("user:{}:", object);
  // Only the leading identifier goes into the glob, since the rest may hold brackets that are still open.
  const std::string plain{typed.begin(), std::ranges::find_if_not(typed, is_identifier_character)};
  return listed(start + plain + '*', start.size());
}

Names ProbeCompleter::own_functions(const std::string& typed) {
  const std::string& program = view_.loaded().empty() ? program_ : view_.loaded().front().path;
  return program.empty() ? Names{} : functions_of(program, typed);
}

// Yields libc's functions and the kernel's, which a bare name may mean whatever the program is.
Names ProbeCompleter::library_functions(const std::string& typed) {
  Names names = functions_of("", typed);
  add(names, functions_of("libc", typed));
  return names;
}

Names ProbeCompleter::objects(const std::string& typed) const {
  if (typed.find('/') != std::string::npos) return paths_like(typed);
  Names names{"./"};
  for (const CodeMapping& object : view_.loaded()) names.emplace_back(short_name(base_name(object.path)));
  for (const std::string& path : view_.loaded().empty() ? view_.libraries() : std::vector<std::string>{})
    names.emplace_back(short_name(base_name(path)));
  const char* search = std::getenv("PATH");
  if (search == nullptr || typed.empty() || !program_.empty() || !view_.loaded().empty()) return names;
  for (const std::string_view folder : split(search, ':')) {
    for (const std::string& path : paths_like(fmt::format("{}/{}", folder, typed))) {
      if (!path.ends_with('/')) names.emplace_back(base_name(path));
    }
  }
  return names;
}

Names ProbeCompleter::in_programs(const std::string& kind, const std::string& rest) {
  Names names;
  if (const size_t end = end_of_object(rest); end != std::string::npos && end != 0) {
    const std::string object = rest.substr(0, end);
    if (kind == "usdt:") return listed(fmt::format("usdt:{}:*:*", object));
    add(names, functions_of(object, rest.substr(end + 1)), kind + object + ':');
    // A colon at the very end may instead be the first of a "::", so other names are offered too.
    if (end + 1 != rest.size()) return names;
  }
  for (const std::string& object : objects(rest))
    names.push_back(kind + object + (object.ends_with('/') ? "" : ":"));
  if (kind == "user:") add(names, own_functions(rest), kind);
  return names;
}

// The functions of libc and the kernel are so many that they are offered only where nothing else fits.
Names ProbeCompleter::bare_names(const std::string& typed) {
  Names names{"syscall:"};
  add(names, kinds_.functions ? Names{"kernel:", "user:"} : Names{"all"});
  if (kinds_.functions && kinds_.points) names.emplace_back("usdt:");
  for (const char* kind : {"hw", "sw", "cache", "pmu"}) add(names, kinds_.counters ? listed(kind) : Names{});
  for (const std::string& tracepoint : kinds_.points ? listed("tracepoint") : Names{}) {
    const size_t name = tracepoint.find(':') + 1;
    names.push_back(tracepoint.substr(0, name));
    if (typed.find('_') != std::string::npos) names.push_back(tracepoint.substr(name));
  }
  if (typed.empty()) return names;
  for (const Syscall& call : syscalls()) names.emplace_back(call.name);
  add(names, syscall_class_names());
  if (!kinds_.functions) return names;
  add(names, own_functions(typed));
  std::erase_if(names, [&](const std::string& name) { return !name.starts_with(typed); });
  return names.empty() ? library_functions(typed) : names;
}

Names ProbeCompleter::probes(const std::string& typed) {
  const size_t colon = end_of_object(typed);
  if (colon == std::string::npos) return bare_names(typed);
  const std::string kind = typed.substr(0, colon + 1);
  const std::string rest = typed.substr(colon + 1);
  const bool is_in_code = kind == "user:" || kind == "usdt:" || kind == "kernel:";
  const bool is_point = kind != "user:" && kind != "kernel:" && kind != "syscall:";
  if ((is_in_code && !kinds_.functions) || (is_point && !kinds_.points)) return {};
  if (kind == "user:" || kind == "usdt:") return in_programs(kind, rest);
  Names names = kind == "kernel:" ? Names{} : listed(kind + '*');
  if (kind == "kernel:") add(names, functions_of("", rest), kind);
  if (kind == "syscall:") add(names, syscall_class_names(), kind);
  return names;
}

Names ProbeCompleter::functions(const std::string& typed) {
  if (end_of_object(typed) != std::string::npos) return probes(typed);
  Names names{"kernel:", "user:"};
  add(names, own_functions(typed));
  if (!typed.empty()) add(names, library_functions(typed));
  return names;
}

}  // namespace sonde
