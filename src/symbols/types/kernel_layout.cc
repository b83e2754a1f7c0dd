#include "symbols/types/kernel_layout.h"

#include <algorithm>

#include "base/text.h"

namespace sonde {

Type KernelLayout::named(std::string_view structure) const {
  return types_.type_named(fmt::format("struct {}", structure)).value_or(Type{});
}

int64_t KernelLayout::offset(std::string_view structure, std::string_view path) {
  Type holder = named(structure);
  uint64_t bits = 0;
  for (const std::string_view name : split(path, '.')) {
    const std::vector<Member> fields = named_fields(holder);
    const auto field = std::ranges::find(fields, name, &Member::name);
    if (field == fields.end()) {
      if (missing_.empty()) missing_ = fmt::format("struct {} has no {}", structure, path);
      return 0;
    }
    bits += field->bit_offset;
    holder = field->type;
  }
  return static_cast<int64_t>(bits / 8);
}

bool KernelLayout::has(std::string_view structure, std::string_view name) const {
  return std::ranges::count(named_fields(named(structure)), name, &Member::name) > 0;
}

int64_t KernelLayout::size(std::string_view structure) {
  return static_cast<int64_t>(named(structure).facts().size);
}

Result<void> KernelLayout::check(std::string_view purpose) const {
  if (missing_.empty()) return {};
  return error("this kernel's {}, which sonde needs to {}", missing_, purpose);
}

}  // namespace sonde
