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
  // A module's file continues the kernel's, which is then `base` and must outlive it.
  static Result<std::unique_ptr<Btf>> read(const std::string& path, const Btf* base = nullptr);
  ~Btf() override;

  // The prototypes that this file itself has for the name: several if static functions share it.
  std::vector<Type> functions(std::string_view name) const;

  // Its number, if exactly one function of this file has the name.
  std::optional<uint32_t> function_id(std::string_view name) const;
  std::optional<uint32_t> typedef_id(const std::string& name) const;
  // By its spelling in C: "struct file", "size_t".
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
  mutable absl::flat_hash_map<std::string_view, std::vector<uint32_t>> functions_;  // Filled at first use.
  mutable absl::flat_hash_map<std::string_view, int64_t> enumerators_;              // So is this.
  mutable absl::flat_hash_map<std::string, std::optional<Type>> named_;  // A search reads every type.
};

}  // namespace sonde
