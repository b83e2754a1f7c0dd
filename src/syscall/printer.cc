#include "syscall/printer.h"

#include <fcntl.h>

#include "syscall/descriptors.h"

namespace sonde::decode {
namespace {

bool can_be_read(uint64_t address) {
  return address >= chunk::kLowestAddress && address < chunk::kAddressLimit;
}

std::optional<std::string_view> bytes_in(Snapshot snapshot, uint64_t address, size_t size) {
  while (const std::optional<Chunk> one = snapshot.take()) {
    const uint64_t offset = address - static_cast<uint64_t>(one->key);
    if (one->bytes && offset <= one->bytes->size() && size <= one->bytes->size() - offset)
      return one->bytes->substr(offset, size);
  }
  return std::nullopt;
}

}  // namespace

void Printer::miss() {
  if (call.has_ended)
    has_missed = true;
  else
    defer();
}

std::optional<std::string_view> Printer::memory(uint64_t address, size_t size) {
  if (!can_be_read(address)) return std::nullopt;
  std::optional<std::string_view> bytes = reads_end_ ? std::nullopt : bytes_in(call.at_start, address, size);
  if (!bytes) bytes = bytes_in(call.at_end, address, size);
  if (!bytes) miss();
  return bytes;
}

std::optional<std::string_view> Printer::chunk(int64_t key) {
  std::optional<std::string_view> bytes = reads_end_ ? std::nullopt : call.at_start.find(key);
  if (!bytes) bytes = call.at_end.find(key);
  if (!bytes) miss();
  return bytes;
}

void Printer::buffer(uint64_t address, uint64_t size, Values::Escapes escapes) {
  const uint64_t shown = std::min<uint64_t>(size, options.buffer_limit);
  const std::optional<std::string_view> bytes =
      shown == 0 && can_be_read(address) ? "" : memory(address, shown);
  if (!bytes) return values.address(address);
  values.quoted(*bytes, shown < size, escapes);
}

void Printer::string(uint64_t address, size_t limit) {
  std::optional<std::string_view> text =
      can_be_read(address) ? chunk(static_cast<int64_t>(address)) : std::nullopt;
  if (!text) return values.address(address);
  text = text->substr(0, text->find('\0'));
  if (paths != nullptr && limit == kLongestPath) paths->emplace_back(*text);
  values.quoted(text->substr(0, limit), text->size() > limit);
}

void Printer::descriptor(int32_t number) {
  Values::Typed* typed = values.whole();
  values.type_as(Values::Typed::Form::signed_number, number);
  if (number == AT_FDCWD)
    put("AT_FDCWD");
  else
    values.put_digits(number);
  if (options.descriptors == 0 && paths == nullptr) return;
  const std::optional<Descriptor> found =
      find_descriptor(reads_end_ ? call.at_end : call.at_start, number, options.descriptors > 1);
  if (!found) return;
  if (paths != nullptr && number != AT_FDCWD) paths->push_back(found->text);
  if (options.descriptors == 0) return;
  if (typed != nullptr) typed->path = found->text;
  put("<");
  if (found->is_escaped)
    put(found->text);
  else
    values.put_escaped(found->text, "<>");
  put(found->device);
  put(found->is_deleted ? ">(deleted)" : ">");
}

uint64_t Printer::count() {
  const uint8_t source = count_source.source;
  if (source == Count::kOne) return 1;
  const uint64_t word =
      source == kResult ? static_cast<uint64_t>(call.result.value_or(0)) : call.arguments[source];
  return count_source.is_pointed_at ? load<uint32_t>(word).value_or(0) : static_cast<uint32_t>(word);
}

}  // namespace sonde::decode
