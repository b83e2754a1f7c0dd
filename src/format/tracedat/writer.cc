#include "format/tracedat/writer.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/files/output_file.h"
#include "base/parallel.h"
#include "format/tracedat/tables.h"

namespace sonde::trace_dat {
namespace {

std::string section_header(Id id, bool is_compressed, uint64_t size) {
  return packed_values(id, is_compressed ? kIsCompressed : uint16_t{0}, uint32_t{0}, size);
}

std::string plain_section(Id id, std::string_view body) {
  return section_header(id, false, body.size()).append(body);
}

std::string option(Id id, std::string_view body) { return packed_values(id) + with_size<uint32_t>(body); }

std::string last_option() { return option(kOptions, packed_values(uint64_t{0})); }

std::string file_start(int version, uint32_t page_size) {
  return std::string{kMagic} + std::to_string(version) +
         packed_values('\0', uint8_t{0}, uint8_t{sizeof(long)}, page_size);
}

}  // namespace

std::string Writer::section(Id id, std::string_view body) const {
  if (options_.compression == Compression::none) return plain_section(id, body);
  const std::string block = compressed_block(options_.compression, body);
  return section_header(id, true, block.size()) + block;
}

uint64_t Writer::reserve(uint64_t bytes) {
  const std::lock_guard lock{mutex_};
  return std::exchange(size_, size_ + bytes);
}

Result<void> Writer::write_at(uint64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t done = ::pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (done < 0) return os_error(errno, "cannot write {}", options_.path);
    bytes.remove_prefix(static_cast<size_t>(done));
    offset += static_cast<uint64_t>(done);
  }
  return {};
}

Result<void> Writer::begin(const KernelDescription& kernel) {
  page_size_ = kernel.page_size;
  cpus_ = kernel.cpus;
  clocks_ = kernel.trace_clock;
  std::vector<std::pair<Id, std::string>> tables{
      {kPageHeaders, page_headers(kernel.header_page, kernel.header_event)},
      {kOwnFormats, format_list(kernel.own_formats)},
      {kFormats, system_list(kernel.formats)},
      {kSymbols, with_size<uint32_t>(kernel.kallsyms)},
      {kPrintStrings, with_size<uint32_t>(kernel.printk_formats)}};
  if (!kernel.btf.empty()) tables.emplace_back(kTypes, kernel.btf);
  for (const auto& [module, types] : kernel.module_btf)
    tables.emplace_back(kModuleTypes, std::string{module + '\0'}.append(types));
  std::vector<std::string> sections(tables.size());
  parallel_for(tables.size(), [&](size_t i) { sections[i] = section(tables[i].first, tables[i].second); });

  start_ = file_start(7, page_size_) + compression_header(options_.compression);
  std::string all;
  for (size_t i = 0; i < tables.size(); ++i) {
    if (tables[i].first != kModuleTypes)
      pointers_ += option(tables[i].first, packed_values(uint64_t{start_.size() + 8 + all.size()}));
    all += sections[i];
    tables_ += options_.version == 6 ? tables[i].second : sections[i];
  }
  const std::string head =
      start_ + packed_values(uint64_t{start_.size() + 8 + all.size()}) + all +
      plain_section(kOptions, pointers_ + option(kClock, clocks_ + '\0') + last_option());
  file_ = TRY(create_recording_file(options_.path));
  return write_at(reserve(head.size()), head);
}

// The section's header is written last, so that a reader never meets one without its pages.
Result<void> Writer::add_pages(int cpu, int pipe, size_t bytes) {
  const std::string header =
      section_header(kPages, false, 8 + bytes) + packed_values(static_cast<uint64_t>(cpu));
  const uint64_t start = reserve(header.size() + bytes);
  const Extent pages{start + header.size(), bytes};
  for (auto next = static_cast<loff_t>(pages.offset); bytes > 0;) {
    const ssize_t moved = ::splice(pipe, nullptr, file_.get(), &next, bytes, SPLICE_F_MOVE);
    if (moved <= 0) return os_error(errno, "cannot write {}", options_.path);
    bytes -= static_cast<size_t>(moved);
  }
  TRY(write_at(start, header));
  const std::lock_guard lock{mutex_};
  data_[cpu].push_back(pages);
  return {};
}

Result<void> Writer::set_names(std::string saved_cmdlines) {
  if (saved_cmdlines == names_) return {};
  names_ = std::move(saved_cmdlines);
  const std::string bytes = section(kNames, with_size<uint64_t>(names_));
  return write_at(reserve(bytes.size()), bytes);
}

// Gives the bytes of the extents to `take` in blocks of `block_size`. Only the last may be shorter.
Result<void> Writer::read(const Extents& extents, size_t block_size,
                          const std::function<Result<void>(std::string_view)>& take) const {
  std::string block(block_size, '\0');
  size_t filled = 0;
  for (Extent left : extents) {
    while (left.size > 0) {
      const ssize_t got = ::pread(file_.get(), block.data() + filled,
                                  std::min(left.size, block_size - filled), static_cast<off_t>(left.offset));
      if (got <= 0) return os_error(got < 0 ? errno : ENODATA, "cannot read back {}", options_.path);
      left = {left.offset + static_cast<uint64_t>(got), left.size - static_cast<uint64_t>(got)};
      filled = (filled + static_cast<size_t>(got)) % block_size;
      if (filled == 0) TRY(take(block));
    }
  }
  return filled != 0 ? take(std::string_view{block}.substr(0, filled)) : Result<void>{};
}

// The finished file's header needs the size of the compressed blocks, so they are first added to this file.
Result<Writer::Extents> Writer::compress(const Extents& pages) {
  constexpr size_t kBlocksAtOnce = 64;
  const size_t block_size = size_t{32} * page_size_;
  Extents made{{}};
  uint32_t count = 0;
  const auto keep = [&](const std::string& bytes, Extent& place) {
    const uint64_t start = reserve(kSectionHeaderSize + bytes.size());
    place = {start + kSectionHeaderSize, bytes.size()};
    return write_at(start, plain_section(kScratch, bytes));
  };
  TRY(read(pages, block_size * kBlocksAtOnce, [&](std::string_view batch) {
    std::vector<std::string> blocks((batch.size() + block_size - 1) / block_size);
    parallel_for(blocks.size(), [&](size_t i) {
      blocks[i] = compressed_block(options_.compression, batch.substr(i * block_size, block_size));
    });
    count += static_cast<uint32_t>(blocks.size());
    std::string joined;
    for (const std::string& block : blocks) joined += block;
    return keep(joined, made.emplace_back());
  }));
  TRY(keep(packed_values(count), made.front()));
  return made;
}

std::map<int, Extent> Writer::lay_out(uint64_t start) const {
  std::map<int, Extent> places;
  for (const auto& [cpu, extents] : data_) {
    Extent& place = places[cpu] = {(start + page_size_ - 1) / page_size_ * page_size_, 0};
    for (const Extent& extent : extents) place.size += extent.size;
    start = place.offset + place.size;
  }
  return places;
}

Result<void> Writer::write_data(Sink& out, uint64_t position) const {
  for (const auto& [cpu, place] : lay_out(position)) {
    out.write(std::string(place.offset - position, '\0'));
    TRY(read(data_.at(cpu), size_t{1} << 20, [&](std::string_view block) {
      out.write(block);
      return Result<void>{};
    }));
    position = place.offset + place.size;
  }
  return {};
}

Result<void> Writer::write_sections(Sink& out, const std::string& options) {
  const bool is_compressed = options_.compression != Compression::none;
  const std::string names = section(kNames, with_size<uint64_t>(names_));
  const uint64_t names_at = start_.size() + 8 + tables_.size();
  const uint64_t data_at = names_at + names.size() + kSectionHeaderSize;
  const size_t open = clocks_.find('[') + 1;
  std::string buffer = packed_values(data_at - kSectionHeaderSize, '\0') +
                       clocks_.substr(open, clocks_.find(']') - open) +
                       packed_values('\0', page_size_, static_cast<uint32_t>(data_.size()));
  uint64_t end = data_at;
  for (const auto& [cpu, place] : lay_out(data_at)) {
    put(buffer, cpu, place.offset, place.size - (is_compressed ? 4 : 0));
    end = place.offset + place.size;
  }
  out.write(start_ + packed_values(end));
  out.write(tables_);
  out.write(names + section_header(kBuffer, is_compressed, end - data_at));
  TRY(write_data(out, data_at));
  const std::string tail = plain_section(kOptions, pointers_ + option(kNames, packed_values(names_at)) +
                                                       options + option(kBuffer, buffer) + last_option()) +
                           section(kStrings, packed_values("recorded by sonde"));
  out.write(tail);
  size_ = end + tail.size();
  return {};
}

Result<void> Writer::write_sequence(Sink& out, const std::string& options) {
  std::string head = file_start(6, page_size_) + tables_ + with_size<uint64_t>(names_) +
                     packed_values(cpus_, "options  ") + options + packed_values(kOptions, "flyrecord");
  const std::string clock = with_size<uint64_t>(clocks_);
  size_ = head.size() + size_t{cpus_} * sizeof(Extent) + clock.size();
  std::map<int, Extent> places = lay_out(size_);
  for (int cpu = 0; cpu < static_cast<int>(cpus_); ++cpu) {
    put(head, places[cpu]);
    size_ = std::max(size_, places[cpu].offset + places[cpu].size);
  }
  out.write(head + clock);
  return write_data(out, head.size() + clock.size());
}

Result<void> Writer::finish(const std::vector<std::string>& statistics) {
  utsname machine{};
  ::uname(&machine);
  std::string options = option(kClock, clocks_ + '\0') + option(kCpuCount, packed_values(cpus_)) +
                        option(kVersion, packed_values("sonde")) +
                        option(kUname, fmt::format("{} {} {} {}{}", machine.sysname, machine.nodename,
                                                   machine.release, machine.machine, '\0'));
  for (const std::string& text : statistics) options += option(kCpuStatistics, text + '\0');
  for (auto& [cpu, extents] : data_) {
    if (options_.compression != Compression::none) extents = TRY(compress(extents));
  }
  const std::unique_ptr<Sink> out = TRY(create_output_file(options_.path, 0600));
  TRY(options_.version == 6 ? write_sequence(*out, options) : write_sections(*out, options));
  return out->finish();
}

}  // namespace sonde::trace_dat
