// A script, with the libraries that it may draw on. A library file's probes run only if something of it is
// used.
#pragma once

#include <deque>
#include <memory>

#include "script/syntax/preprocessor.h"
#include "script/syntax/syntax.h"

namespace sonde::script {

Result<Source> read_source(const std::string& path);

template <typename Definition>
struct Defined {
  const Definition* definition;
  const File* file;
};

class Script {
 public:
  // `folders` hold more .stp and .stpm files.
  static Result<std::unique_ptr<Script>> read(Source main, std::vector<std::string> arguments,
                                              std::span<const std::string> folders);

  const File& main() const { return *main_; }

  // What a name means in a file. The script's own come first, and sonde's library sees only itself.
  std::optional<Defined<GlobalDefinition>> global(const std::string& name, const File& from) const;
  // Returns the overloads in the order in which they are tried.
  std::vector<Defined<FunctionDefinition>> functions(const std::string& name, const File& from) const;
  const std::vector<Defined<ProbeDefinition>>& aliases() const { return aliases_; }
  std::vector<std::string> function_names() const;

  // Adds text that sonde has generated for this run, as one more file of its library.
  Result<const File*> add_builtin(std::string text);
  // A file of the library, to look names up from.
  const File& builtin() const { return files_.front(); }

  void use(const File& file);
  // Returns each used file once, and null when there is no other for now.
  const File* next_used();

 private:
  Script() = default;
  Result<const File*> add(Source source);
  Result<void> add_folder(const std::string& folder);
  template <typename Definition>
  std::vector<Defined<Definition>> visible(const std::multimap<std::string_view, Defined<Definition>>& all,
                                           const std::string& name, const File& from) const;

  std::vector<std::string> arguments_;
  std::deque<Source> sources_;
  std::deque<File> files_;
  const File* main_ = nullptr;
  Macros macros_;
  std::multimap<std::string_view, Defined<GlobalDefinition>> globals_;
  std::multimap<std::string_view, Defined<FunctionDefinition>> functions_;
  std::vector<Defined<ProbeDefinition>> aliases_;
  std::vector<const File*> used_;
  size_t handed_out_ = 0;
};

}  // namespace sonde::script
