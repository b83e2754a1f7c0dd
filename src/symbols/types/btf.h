// The types of a kernel or of one of its modules.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <span>

#include "base/result.h"
#include "symbols/types/type.h"

struct btf;

namespace sonde {

class Btf : public TypeSource {
 public:
  // A module's BTF extends the kernel's, which is then `base` and must outlive it.
  static Result<std::unique_ptr<Btf>> read(const std::string& path, const Btf* base = nullptr);
  ~Btf() override;

  // Returns this file's own prototypes for the name. There are several if static functions share it.
  std::vector<Type> functions(std::string_view name) const;

  // Returns the function's BTF id, if exactly one function of this file has the name.
  std::optional<uint32_t> function_id(std::string_view name) const;
  std::optional<uint32_t> typedef_id(const std::string& name) const;
  // Finds a type by its spelling in C: "struct file", "size_t".
  std::optional<Type> type_named(std::string_view spelling) const;

  std::optional<int64_t> enumerator_named(std::string_view name) const;

  TypeFacts facts_of(uint64_t id) const override;
  std::vector<Member> members_of(uint64_t id) const override;
  std::vector<Enumerator> enumerators_of(uint64_t id) const override;

 private:
  explicit Btf(btf* data) : data_(data) {}
  std::span<const uint32_t> functions_called(std::string_view name) const;
  std::optional<Type> search(std::string_view spelling) const;
  std::string_view text_at(uint32_t offset) const;

  btf* data_;
  // These caches are filled at first use, since a search reads every type.
  mutable absl::flat_hash_map<std::string_view, std::vector<uint32_t>> functions_;
  mutable absl::flat_hash_map<std::string_view, int64_t> enumerators_;
  mutable absl::flat_hash_map<std::string, std::optional<Type>> named_;
};

}  // namespace sonde
