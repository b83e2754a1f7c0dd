#include "script/syntax/script.h"

#include <algorithm>
#include <filesystem>

#include "base/fd.h"
#include "base/files/embedded_files.h"
#include "script/syntax/parser.h"

extern "C" const char sonde_script_library[];

namespace sonde::script {
namespace {

constexpr size_t kLargestSource = 16 << 20;

bool holds_macros(const Source& source) { return source.name.ends_with(".stpm"); }

// The files of macros come first, since the others use them.
std::vector<Source> builtin_sources() {
  std::vector<Source> sources;
  for (const auto& [name, text] : embedded_files(sonde_script_library))
    sources.push_back({fmt::format("<library>/{}", name), std::string{text}, true});
  std::ranges::stable_partition(sources, holds_macros);
  return sources;
}

std::string arguments_source(std::span<const std::string> arguments) {
  constexpr size_t kNamed = 32;
  std::string text = fmt::format("global argc = {}, argv[{}]\n", arguments.size(), arguments.size() + kNamed);
  for (size_t i = 0; i < kNamed; ++i)
    text += fmt::format("global argv_{} = {}\n", i + 1, literal_of(i < arguments.size() ? arguments[i] : ""));
  text += "probe __setup { delete argv\n";
  for (size_t i = 0; i < arguments.size(); ++i)
    text += fmt::format("argv[{}] = {}\n", i + 1, literal_of(arguments[i]));
  return text + "}";
}

}  // namespace

Result<Source> read_source(const std::string& path) {
  std::string text =
      TRY(path == "-" ? read_all(0, kLargestSource, "standard input") : read_file(path, kLargestSource));
  return Source{path == "-" ? "<input>" : path, std::move(text)};
}

Result<std::unique_ptr<Script>> Script::read(Source main, std::vector<std::string> arguments,
                                             std::span<const std::string> folders) {
  std::unique_ptr<Script> script{new Script};
  script->arguments_ = std::move(arguments);
  for (Source& source : builtin_sources()) TRY(script->add(std::move(source)));
  TRY(script->add({"<library>/arguments", arguments_source(script->arguments_), true}));
  for (const std::string& folder : folders) TRY(script->add_folder(folder));
  script->main_ = TRY(script->add(std::move(main)));
  script->use(*script->main_);
  return script;
}

Result<void> Script::add_folder(const std::string& folder) {
  std::error_code failure;
  const std::filesystem::directory_iterator listing{folder, failure};
  if (failure) return os_error(failure.value(), "cannot read the folder {}", folder);
  for (const char* extension : {".stpm", ".stp"}) {
    for (const std::string& name : names_in_folder(folder)) {
      if (name.ends_with(extension)) TRY(add(TRY(read_source(std::filesystem::path{folder} / name))));
    }
  }
  return {};
}

Result<const File*> Script::add(Source given) {
  const Source& source = sources_.emplace_back(std::move(given));
  Macros own;
  File parsed = TRY(parse_file(TRY(preprocess(tokens_of(source, arguments_), macros_, own))));
  if (holds_macros(source)) {
    own.merge(macros_);
    macros_ = std::move(own);
  }
  const File& file = files_.emplace_back(std::move(parsed));
  for (const GlobalDefinition& global : file.globals) {
    const auto [first, last] = globals_.equal_range(global.name);
    if (std::any_of(first, last, [&](const auto& other) { return other.second.file == &file; }))
      return error_at(global.at, "the global '{}' is declared twice", global.name);
    globals_.emplace(global.name, Defined<GlobalDefinition>{&global, &file});
  }
  for (const FunctionDefinition& function : file.functions)
    functions_.emplace(function.name, Defined<FunctionDefinition>{&function, &file});
  for (const ProbeDefinition& alias : file.aliases) aliases_.push_back({&alias, &file});
  return &file;
}

Result<const File*> Script::add_builtin(std::string text) {
  const File* file = TRY(add({"<library>/generated", std::move(text), true}));
  use(*file);
  return file;
}

// Returns the definitions that `from` can see: its own first, and those of sonde's library last.
template <typename Definition>
std::vector<Defined<Definition>> Script::visible(
    const std::multimap<std::string_view, Defined<Definition>>& all, const std::string& name,
    const File& from) const {
  std::vector<Defined<Definition>> found;
  for (auto [next, last] = all.equal_range(name); next != last; ++next) {
    const auto& [definition, file] = next->second;
    if (file == &from || (!definition->is_private && (file->source->is_builtin || !from.source->is_builtin)))
      found.push_back(next->second);
  }
  std::ranges::stable_sort(found, {}, [&](const Defined<Definition>& one) {
    return one.file == &from ? 0 : one.file->source->is_builtin ? 2 : 1;
  });
  return found;
}

std::optional<Defined<GlobalDefinition>> Script::global(const std::string& name, const File& from) const {
  const std::vector<Defined<GlobalDefinition>> found = visible(globals_, name, from);
  return found.empty() ? std::nullopt : std::optional{found.front()};
}

std::vector<Defined<FunctionDefinition>> Script::functions(const std::string& name, const File& from) const {
  std::vector<Defined<FunctionDefinition>> found = visible(functions_, name, from);
  std::ranges::stable_sort(found, {},
                           [](const Defined<FunctionDefinition>& one) { return one.definition->priority; });
  return found;
}

std::vector<std::string> Script::function_names() const {
  std::vector<std::string> names;
  for (const auto& [name, function] : functions_) {
    if (!name.starts_with("__") && !function.definition->is_private &&
        (names.empty() || names.back() != name))
      names.emplace_back(name);
  }
  return names;
}

void Script::use(const File& file) {
  if (std::ranges::count(used_, &file) == 0) used_.push_back(&file);
}

const File* Script::next_used() { return handed_out_ < used_.size() ? used_[handed_out_++] : nullptr; }

}  // namespace sonde::script
