#include "symbols/types/btf.h"

#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/mapping.h"

namespace sonde {
namespace {

// Since Linux 6.16 the kernel's BTF can be mapped, which is twice as quick as reading it a page at a time.
btf* parse_mapped(const std::string& path) {
  const Result<Fd> file = open_file(path, O_RDONLY);
  struct stat status {};
  if (!file || ::fstat(file->get(), &status) != 0) return nullptr;
  const Result<Mapping> mapping = Mapping::create(*file, static_cast<size_t>(status.st_size), path);
  return mapping ? btf__new(mapping->bytes().data(), static_cast<uint32_t>(status.st_size)) : nullptr;
}

}  // namespace

Result<std::unique_ptr<Btf>> Btf::read(const std::string& path, const Btf* base) {
  libbpf_set_print(nullptr);
  btf* data = base == nullptr ? parse_mapped(path) : nullptr;
  if (data == nullptr) data = btf__parse_raw_split(path.c_str(), base != nullptr ? base->data_ : nullptr);
  if (data == nullptr) return os_error(errno, "cannot read the BTF in {}", path);
  return std::unique_ptr<Btf>{new Btf{data}};
}

Btf::~Btf() { btf__free(data_); }

std::string_view Btf::text_at(uint32_t offset) const {
  // The kernel allows 512 bytes for a name.
  constexpr size_t kLongestName = 1024;
  const char* text = btf__name_by_offset(data_, offset);
  return text != nullptr ? std::string_view{text, ::strnlen(text, kLongestName)} : "";
}

std::span<const uint32_t> Btf::functions_called(std::string_view name) const {
  if (functions_.empty()) {
    const btf* base = btf__base_btf(data_);
    for (uint32_t id = base != nullptr ? btf__type_cnt(base) : 1; id < btf__type_cnt(data_); ++id) {
      const btf_type* type = btf__type_by_id(data_, id);
      if (btf_is_func(type)) functions_[text_at(type->name_off)].push_back(id);
    }
  }
  const auto found = functions_.find(name);
  return found != functions_.end() ? std::span{found->second} : std::span<uint32_t>{};
}

std::vector<Type> Btf::functions(std::string_view name) const {
  std::vector<Type> prototypes;
  for (const uint32_t id : functions_called(name))
    prototypes.emplace_back(*this, btf__type_by_id(data_, id)->type);
  return prototypes;
}

std::optional<uint32_t> Btf::function_id(std::string_view name) const {
  const std::span<const uint32_t> ids = functions_called(name);
  return ids.size() == 1 ? std::optional{ids.front()} : std::nullopt;
}

std::optional<uint32_t> Btf::typedef_id(const std::string& name) const {
  const int id = btf__find_by_name_kind(data_, name.c_str(), BTF_KIND_TYPEDEF);
  return id > 0 ? std::optional<uint32_t>{id} : std::nullopt;
}

std::optional<Type> Btf::type_named(std::string_view spelling) const {
  const auto [known, is_new] = named_.try_emplace(std::string{spelling});
  if (is_new) known->second = search(spelling);
  return known->second;
}

std::optional<Type> Btf::search(std::string_view spelling) const {
  constexpr std::pair<std::string_view, uint32_t> kKinds[] = {{"struct ", BTF_KIND_STRUCT},
                                                              {"union ", BTF_KIND_UNION},
                                                              {"enum ", BTF_KIND_ENUM},
                                                              {"", BTF_KIND_INT},
                                                              {"", BTF_KIND_TYPEDEF}};
  for (const auto& [prefix, kind] : kKinds) {
    const int id =
        spelling.starts_with(prefix)
            ? btf__find_by_name_kind(data_, std::string{spelling.substr(prefix.size())}.c_str(), kind)
            : 0;
    if (id > 0) return Type{*this, static_cast<uint64_t>(id)};
  }
  return std::nullopt;
}

std::optional<int64_t> Btf::enumerator_named(std::string_view name) const {
  for (uint32_t id = enumerators_.empty() ? btf__type_cnt(data_) : 1; --id > 0;) {
    for (const Enumerator& one : enumerators_of(id)) enumerators_[one.name] = one.value;
  }
  const auto found = enumerators_.find(name);
  return found != enumerators_.end() ? std::optional{found->second} : std::nullopt;
}

TypeFacts Btf::facts_of(uint64_t id) const {
  const btf_type* type = btf__type_by_id(data_, static_cast<uint32_t>(id));
  if (type == nullptr) return {};
  const std::string_view name = text_at(type->name_off);
  const Type target{*this, type->type};
  switch (btf_kind(type)) {
    case BTF_KIND_INT:
      return {TypeKind::integer, name, type->size, (btf_int_encoding(type) & BTF_INT_SIGNED) != 0};
    case BTF_KIND_FLOAT: return {TypeKind::floating, name, type->size, true};
    case BTF_KIND_ENUM:
    case BTF_KIND_ENUM64: return {TypeKind::enumeration, name, type->size, btf_kflag(type)};
    case BTF_KIND_PTR: return {TypeKind::pointer, {}, btf__pointer_size(data_), false, target};
    case BTF_KIND_ARRAY: {
      const auto size =
          static_cast<uint64_t>(std::max(btf__resolve_size(data_, static_cast<uint32_t>(id)), 0LL));
      return {TypeKind::array,          {}, size, false, Type{*this, btf_array(type)->type},
              {btf_array(type)->nelems}};
    }
    case BTF_KIND_STRUCT: return {TypeKind::structure, name, type->size};
    case BTF_KIND_UNION: return {TypeKind::union_type, name, type->size};
    case BTF_KIND_FWD: return {btf_kflag(type) ? TypeKind::union_type : TypeKind::structure, name};
    case BTF_KIND_TYPEDEF: return {TypeKind::alias, name, 0, false, target};
    case BTF_KIND_CONST: return {TypeKind::qualified, "const", 0, false, target};
    case BTF_KIND_VOLATILE: return {TypeKind::qualified, "volatile", 0, false, target};
    case BTF_KIND_RESTRICT:
    case BTF_KIND_TYPE_TAG: return {TypeKind::qualified, {}, 0, false, target};
    case BTF_KIND_FUNC_PROTO: {
      const bool variadic = btf_vlen(type) > 0 && btf_params(type)[btf_vlen(type) - 1].type == 0;
      return {TypeKind::function, {}, 0, false, target, {}, variadic};
    }
    default: return {};
  }
}

std::vector<Enumerator> Btf::enumerators_of(uint64_t id) const {
  const btf_type* type = btf__type_by_id(data_, static_cast<uint32_t>(id));
  std::vector<Enumerator> all;
  for (uint32_t i = 0; type != nullptr && btf_is_any_enum(type) && i < btf_vlen(type); ++i) {
    if (btf_is_enum(type)) {
      all.push_back({text_at(btf_enum(type)[i].name_off), btf_enum(type)[i].val});
    } else {
      all.push_back({text_at(btf_enum64(type)[i].name_off),
                     static_cast<int64_t>(btf_enum64_value(&btf_enum64(type)[i]))});
    }
  }
  return all;
}

std::vector<Member> Btf::members_of(uint64_t id) const {
  const btf_type* type = btf__type_by_id(data_, static_cast<uint32_t>(id));
  if (type != nullptr && btf_is_fwd(type)) {
    const int defined = btf__find_by_name_kind(data_, std::string{text_at(type->name_off)}.c_str(),
                                               btf_kflag(type) ? BTF_KIND_UNION : BTF_KIND_STRUCT);
    type = defined > 0 ? btf__type_by_id(data_, static_cast<uint32_t>(defined)) : nullptr;
  }
  std::vector<Member> members;
  for (uint32_t i = 0; type != nullptr && i < btf_vlen(type); ++i) {
    if (btf_is_composite(type)) {
      const btf_member& member = btf_members(type)[i];
      members.push_back({text_at(member.name_off), Type{*this, member.type}, btf_member_bit_offset(type, i),
                         btf_member_bitfield_size(type, i)});
    } else if (btf_is_func_proto(type) && btf_params(type)[i].type != 0) {
      members.push_back({text_at(btf_params(type)[i].name_off), Type{*this, btf_params(type)[i].type}});
    }
  }
  return members;
}

}  // namespace sonde
