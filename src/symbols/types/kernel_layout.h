// Where things lie in the running kernel's structures.
#pragma once

#include "symbols/types/btf.h"

namespace sonde {

// offset() remembers the first field that is missing, so that a list of questions needs only one check().
class KernelLayout {
 public:
  explicit KernelLayout(const Btf& types) : types_(types) {}

  // `path` is a field, or several with dots between them.
  int64_t offset(std::string_view structure, std::string_view path);
  bool has(std::string_view structure, std::string_view name) const;
  int64_t size(std::string_view structure);

  // Fails if a field was missing. `purpose` completes the words "which sonde needs to".
  Result<void> check(std::string_view purpose) const;

 private:
  Type named(std::string_view structure) const;

  const Btf& types_;
  std::string missing_;
};

}  // namespace sonde
