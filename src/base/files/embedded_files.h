// Files that the build has put into sonde, with embed_files() of cmake/embedded_files.cmake.
#pragma once

#include <string_view>
#include <vector>

namespace sonde {

struct EmbeddedFile {
  std::string_view name;
  std::string_view text;
};

// `bundle` has each file's name and its text, both terminated, and then an empty name.
inline std::vector<EmbeddedFile> embedded_files(const char* bundle) {
  std::vector<EmbeddedFile> files;
  while (*bundle != '\0') {
    const std::string_view name{bundle};
    files.push_back({name, bundle + name.size() + 1});
    bundle += name.size() + files.back().text.size() + 2;
  }
  return files;
}

}  // namespace sonde
