#include "syscall/field_types.h"

#include <algorithm>

#include "base/text.h"
#include "syscall/decoder.h"

namespace sonde {
namespace {

// The types of system calls' arguments that are not as wide as a long and unsigned.
constexpr std::pair<IntegerLayout, std::string_view> kArgumentTypes[] = {
    {{64, true}, "long,off_t,loff_t,ssize_t,s64,__s64"},
    {{32, true}, "int,pid_t,clockid_t,timer_t,mqd_t,key_t,key_serial_t,rwf_t,s32,__s32,int32_t"},
    {{32, false}, "unsigned,unsigned int,uint,uid_t,gid_t,qid_t,u32,__u32,uint32_t"},
    {{16, false}, "umode_t,old_uid_t,old_gid_t"}};

const decode::Kind* kind_of_argument(std::string_view call_name, size_t position) {
  for (const Syscall& call : syscalls()) {
    if (kernel_name(call) != call_name) continue;
    for (const decode::Parameter& parameter : decode::prototype_of(call.number).parameters) {
      if (parameter.argument == position) return parameter.kind;
    }
  }
  return nullptr;
}

IntegerLayout shape_of_argument(const DeclaredField& field, const decode::Kind* kind) {
  std::string_view spelling = field.spelling;
  if (spelling.starts_with("const ")) spelling.remove_prefix(6);
  if (spelling.find('*') != std::string_view::npos) return {64, false};
  // The kernel declares descriptors and user ids as unsigned, but programs pass -1 for them.
  if (kind != nullptr && kind->is_number && kind->size == 4 && kind->is_signed) return {32, true};
  if (spelling.empty() && kind != nullptr && (kind->is_number || kind->size < 8))
    return {kind->size * 8U, kind->is_number && kind->is_signed};
  if (spelling.starts_with("enum ")) return {32, false};
  for (const auto& [layout, spellings] : kArgumentTypes) {
    if (std::ranges::count(split(spellings, ','), spelling) > 0) return layout;
  }
  return {64, false};
}

}  // namespace

IntegerLayout integer_layout_of(const DeclaredField& field) {
  constexpr std::string_view kCallStart = "sys_enter_";
  if (!field.event.starts_with(kCallStart) || field.name.starts_with("__")) return field.stored;
  const IntegerLayout layout =
      shape_of_argument(field, kind_of_argument(field.event.substr(kCallStart.size()), field.position));
  return {std::min(layout.bits, field.stored.bits), layout.is_signed};
}

}  // namespace sonde
