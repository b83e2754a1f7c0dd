// Numbers, strings, buffers and descriptors.
#include <sys/uio.h>

#include "syscall/codes.h"
#include "syscall/kind.h"

namespace sonde::decode {
namespace {

template <typename T>
Kind number() {
  return {[](Printer& out, uint64_t word) {
            if (std::is_signed_v<T>) return out.values.signed_number(static_cast<T>(word));
            out.values.unsigned_number(static_cast<T>(word));
          },
          {},
          sizeof(T),
          std::is_signed_v<T>,
          true};
}

// A handler cannot read strings that a forked child has not paged in, and after a successful exec they are
// gone. So the new program's own arguments stand in for them. For a script those begin with the
// interpreter's, which are dropped.
std::vector<std::string_view> new_arguments(const Printer& out, std::optional<int64_t> count) {
  std::string_view all = out.call.at_end.find(chunk::kNewArguments).value_or("");
  const bool is_whole = all.size() < kLongestPath;
  std::vector<std::string_view> words;
  for (size_t end = 0; (end = all.find('\0')) != std::string_view::npos; all.remove_prefix(end + 1))
    words.push_back(all.substr(0, end));
  if (is_whole && count && *count > 0 && *count < std::ssize(words))
    words.erase(words.begin(), words.end() - *count);
  return words;
}

// How many entries the handler found at the address.
std::optional<int64_t> count_at(const Printer& out, uint64_t address) {
  const auto key = static_cast<int64_t>(chunk::kCount + address);
  const std::optional<int64_t> count = out.call.at_start.find_word(key);
  return count ? count : out.call.at_end.find_word(key);
}

void put_strings(Printer& out, uint64_t address) {
  const size_t limit = out.options.buffer_limit;
  const std::optional<int64_t> count = count_at(out, address);
  const std::vector<std::string_view> copies = new_arguments(out, count);
  if (!count && copies.empty()) {
    out.memory(address, sizeof address);
    return out.values.address(address);
  }
  const size_t total = count ? static_cast<size_t>(*count) : copies.size();
  const size_t shown = std::min(total, out.most_elements());
  out.list(shown, shown < total, [&](size_t i) {
    const std::optional<int64_t> own =
        out.call.at_start.find_word(static_cast<int64_t>(address + i * sizeof address));
    if (i < copies.size() && !(own && out.call.at_start.find(*own)))
      return out.values.quoted(copies[i].substr(0, limit), copies[i].size() > limit);
    const std::optional<uint64_t> word = out.load<uint64_t>(address + i * sizeof address);
    if (!word) return out.put("?");
    out.string(*word, limit);
  });
}

void put_program(Printer& out, uint64_t address, bool is_at_descriptor) {
  std::optional<std::string_view> copy = out.call.at_end.find(chunk::kNewProgram);
  if (!copy || out.call.at_start.find(static_cast<int64_t>(address)))
    return out.string(address, kLongestPath);
  // For a path that is relative to a descriptor, the kernel's copy begins with /dev/fd/N/.
  const std::string base = fmt::format("/dev/fd/{}/", static_cast<int32_t>(out.call.arguments[0]));
  if (is_at_descriptor && (std::string{*copy} + '/').starts_with(base))
    copy->remove_prefix(std::min(copy->size(), base.size()));
  if (out.paths != nullptr) out.paths->emplace_back(*copy);
  out.values.quoted(*copy, false);
}

Kind counted_entries(Fetch::How how, std::string_view one, std::string_view many) {
  return {[=](Printer& out, uint64_t address) {
            out.values.address(address);
            const std::optional<int64_t> count = count_at(out, address);
            if (count) out.print(" /* {} {} */", *count, *count == 1 ? one : many);
          },
          {{how}}};
}

}  // namespace

void add_basic_kinds(Kinds& kinds) {
  kinds.add("nothing", {[](Printer&, uint64_t) {}});
  kinds.add("short", number<int16_t>());
  kinds.add("int", number<int32_t>());
  kinds.add("uint", number<uint32_t>());
  kinds.add("long", number<int64_t>());
  kinds.add("size", number<uint64_t>());
  for (const char* name : {"pid", "uid", "gid"}) kinds.add(name, number<int32_t>());
  kinds.add("hex", {[](Printer& out, uint64_t word) {
              out.values.type_as(Values::Typed::Form::unsigned_number, static_cast<int64_t>(word));
              out.values.put_hex(word);
            }});
  kinds.add(
      "bits",
      {[](Printer& out, uint64_t word) { out.values.put_hex(static_cast<uint32_t>(word)); }, {}, 4, false});
  kinds.add("error", {[](Printer& out, uint64_t word) {
                        const auto code = static_cast<int32_t>(word);
                        const std::string_view name = error_name(code);
                        out.put(name.empty() ? std::to_string(code) : std::string{name});
                      },
                      {},
                      4});
  kinds.add("address", {[](Printer& out, uint64_t word) { out.values.address(word); }});
  kinds.add(
      "mode",
      {[](Printer& out, uint64_t word) { out.print("0{:02o}", static_cast<uint16_t>(word)); }, {}, 2, false});
  kinds.add("fd", {[](Printer& out, uint64_t word) { out.descriptor(static_cast<int32_t>(word)); },
                   {{Fetch::descriptor}},
                   4,
                   true,
                   true});
  kinds.add("dfd", kinds.get("fd"));

  kinds.add("path",
            {[](Printer& out, uint64_t address) { out.string(address, kLongestPath); }, {{Fetch::path}}});
  kinds.add("string", {[](Printer& out, uint64_t address) { out.string(address, out.options.buffer_limit); },
                       {{Fetch::string}}});
  kinds.add("buffer",
            {[](Printer& out, uint64_t address) { out.buffer(address, out.count()); }, {{Fetch::elements}}});
  // With MSG_TRUNC the result is the message's full size, which can exceed the buffer's.
  kinds.add("received", {[](Printer& out, uint64_t address) {
                           out.buffer(address, std::min(out.count(), out.call.arguments[2]));
                         },
                         {{Fetch::elements}}});
  kinds.add("noise", {[](Printer& out, uint64_t address) {
                        out.buffer(address, out.count(), Values::Escapes::all_hex);
                      },
                      {{Fetch::elements}}});
  for (const bool is_at_descriptor : {false, true})
    kinds.add(is_at_descriptor ? "program_at" : "program",
              {[=](Printer& out, uint64_t address) { put_program(out, address, is_at_descriptor); },
               {{Fetch::path}}});
  kinds.add("argv", {put_strings, {{Fetch::string_count}, {Fetch::strings}}});
  kinds.add("envp", counted_entries(Fetch::string_count, "var", "vars"));
  kinds.add("dirents", counted_entries(Fetch::entry_count, "entries", "entries"));
  kinds.add("iovecs",
            {[](Printer& out, uint64_t address) { put_iovecs(out, address, out.count(), UINT64_MAX); },
             {{Fetch::iovecs}}});
  kinds.add("filled_iovecs", {[](Printer& out, uint64_t address) {
                                put_iovecs(out, address, out.count(),
                                           static_cast<uint64_t>(out.call.result.value_or(0)));
                              },
                              {{Fetch::iovecs}}});

  kinds.add("one_int", kinds.array(4, "int", 1));
  kinds.add("one_long", kinds.array(8, "long", 1));
  kinds.add("one_address", kinds.array(8, "address", 1));
  kinds.add("ints", kinds.array(4, "int"));
  Kind pair = kinds.array(4, "fd", 2);
  pair.fetches.push_back({Fetch::descriptor_pair, 4});
  kinds.add("fd_pair", pair);
}

void put_iovecs(Printer& out, uint64_t address, uint64_t count, uint64_t filled) {
  const size_t shown = std::min<uint64_t>(count, out.most_elements());
  if (address == 0 || (shown != 0 && !out.memory(address, shown * sizeof(iovec))))
    return out.values.address(address);
  out.list(shown, shown < count, [&](size_t i) {
    const iovec piece = out.load<iovec>(address + i * sizeof(iovec)).value_or(iovec{});
    out.put("{iov_base=");
    const uint64_t size = std::min(piece.iov_len, filled);
    out.buffer(reinterpret_cast<uint64_t>(piece.iov_base), size);
    filled -= size;
    out.print(", iov_len={}}}", piece.iov_len);
  });
}

}  // namespace sonde::decode
