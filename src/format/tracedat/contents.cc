#include "format/tracedat/contents.h"

#include <cstdlib>
#include <set>

#include "format/tracedat/layout.h"

namespace sonde::trace_dat {
namespace {

constexpr uint32_t kMostCpus = 1 << 14;
constexpr size_t kMostInstances = 1024;
constexpr size_t kMostBuffers = 1 << 16;  // There is a buffer for each CPU of each instance.
constexpr size_t kMostOptions = 1 << 18;
constexpr size_t kLongestName = 255;
constexpr uint64_t kLargestTable = 128 << 20;
constexpr uint64_t kLargestTables = 512 << 20;

Error beyond(size_t limit, const char* what) {
  return error("it has more than the limit of {} {}", grouped(limit), what);
}

bool is_page_size(uint64_t size) { return size >= 256 && size <= (16 << 20); }

class Parser {
 public:
  explicit Parser(Contents& contents) : made_(contents), file_(contents.mapping.bytes()) {}

  Result<void> read() {
    Cursor in{file_, "its header"};
    in.bytes(kMagic.size());
    const std::string_view version = in.c_string();
    made_.pages.big_endian = in.read<uint8_t>() != 0;
    made_.pages.long_size = in.read<uint8_t>();
    in = in.swapped(made_.pages.big_endian);
    made_.pages.size = in.read<uint32_t>();
    if (!is_page_size(made_.pages.size)) in.fail();
    TRY(in.status());
    if (version != "6" && version != "7")
      return error("it is a trace.dat of version {}, and sonde reads 6 and 7",
                   printable(version.substr(0, 8)));
    TRY(version == "6" ? read_in_sequence(in) : read_by_sections(in));
    if (made_.data.size() > kMostBuffers) return beyond(kMostBuffers, "buffers");
    if (is_cut_) made_.facts.losses.add(Loss::cut_recording);
    return {};
  }

 private:
  Cursor at(uint64_t offset, const char* what) const {
    Cursor in = Cursor{file_, what}.swapped(made_.pages.big_endian);
    in.bytes(std::min<uint64_t>(offset, file_.size()));
    if (offset > file_.size()) in.fail();
    return in;
  }

  // Versions 6 and 7 lay out the tables alike.
  Result<void> read_table(Id id, Cursor& in) {
    if (id == kPageHeaders) {
      in.c_string();
      const std::optional<uint32_t> long_size = long_size_in(as_text(in.bytes(in.read<uint64_t>())));
      if (!long_size) in.fail();
      made_.types.tables().long_size = made_.pages.long_size = long_size.value_or(8);
      in.c_string();
      in.bytes(in.read<uint64_t>());
    }
    if (id == kOwnFormats) made_.types.add_formats("ftrace", in);
    if (id == kFormats) made_.types.add_systems(in);
    if (id == kPrintStrings) made_.types.add_strings(as_text(in.bytes(in.read<uint32_t>())));
    if (id == kNames) made_.names = as_text(in.bytes(in.read<uint64_t>()));
    return in.status();
  }

  void read_clock(std::string_view choices) {
    const size_t open = choices.find('[');
    if (open != std::string_view::npos)
      made_.clock = choices.substr(open + 1, choices.find(']', open) - open - 1);
  }

  Result<void> read_option(uint16_t id, Cursor in) {
    constexpr size_t kLongestText = 1024;
    if (++options_ > kMostOptions) return beyond(kMostOptions, "options");
    const std::string text{RawRecord{Cursor{in}.bytes(std::min(in.remaining(), kLongestText))}.text()};
    if (id == kDate || id == kTimeOffset)
      made_.time_offset +=
          static_cast<uint64_t>(std::strtoll(text.c_str(), nullptr, 0)) * (id == kDate ? 1000 : 1);
    if (id == kCpuStatistics) made_.facts.statistics += text + "\n";
    if (id == kClock) read_clock(text);
    // "Linux HOST RELEASE MACHINE"
    if (const std::vector<std::string_view> words = words_of(text); id == kUname && words.size() == 4)
      std::tie(made_.facts.host, made_.facts.kernel) = std::pair{words[1], words[2]};
    if (id == kCpuCount) cpus_ = in.read<uint32_t>();
    if (id == kTimeShift && !std::exchange(has_time_shift_, true))
      made_.facts.notes.emplace_back("times are the guest's own, and not shifted to its host's");
    if (id == kTicksToNanoseconds) {
      made_.tick_factor = in.read<uint32_t>();
      made_.tick_shift = in.read<uint32_t>() & 63;
    }
    return {};
  }

  Result<void> add_instance(const std::string& name) {
    if (made_.facts.instances.size() == kMostInstances) return beyond(kMostInstances, "instances");
    made_.facts.instances.push_back(name);
    return {};
  }

  Result<void> add_data(CpuData data, Extent extent) {
    if (extent.size == 0) return {};
    // trace-cmd leaves the count of blocks out of the size.
    if (data.is_compressed) extent.size += std::min<uint64_t>(4, UINT64_MAX - extent.size);
    const uint64_t left = file_.size() - std::min<uint64_t>(extent.offset, file_.size());
    is_cut_ |= extent.size > left + (data.is_compressed ? 4 : 0);
    data.extents = {{extent.offset, std::min(extent.size, left)}};
    if (left != 0) made_.data.push_back(std::move(data));
    if (made_.data.size() > kMostBuffers) return beyond(kMostBuffers, "buffers");
    // Without a limit, a small file could list the same pages thousands of times. The factor of two lets a
    // file with one damaged size be read.
    data_size_ += std::min(extent.size, left);
    if (data_size_ > 2 * file_.size())
      return error("it is damaged: its CPUs' pages overlap at offset {:#x}", extent.offset);
    return {};
  }

  static Error latency_text() {
    return error("it holds a latency tracer's text, which `trace-cmd report` prints");
  }

  // Version 6 has its parts one after another, in a fixed order.
  Result<void> read_in_sequence(Cursor& in) {
    for (const Id id : {kPageHeaders, kOwnFormats, kFormats}) TRY(read_table(id, in));
    const auto symbols_size = in.read<uint32_t>();
    made_.symbols = {{in.position(), symbols_size}};
    in.bytes(symbols_size);
    for (const Id id : {kPrintStrings, kNames}) TRY(read_table(id, in));
    cpus_ = in.read<uint32_t>();
    std::vector<std::pair<uint64_t, std::string>> instances;
    TRY(read_flyrecord(in, "", instances));
    made_.facts.cpus = cpus_;
    for (const auto& [offset, name] : std::exchange(instances, {})) {
      TRY(add_instance(name));
      Cursor part = at(offset, "an instance's header");
      is_cut_ |= offset >= file_.size();
      if (offset < file_.size()) TRY(read_flyrecord(part, name, instances));
    }
    return {};
  }

  Result<void> read_flyrecord(Cursor& in, const std::string& instance,
                              std::vector<std::pair<uint64_t, std::string>>& others) {
    constexpr size_t kLabelSize = 10;
    std::string_view label = as_text(in.bytes(kLabelSize));
    bool has_clock = false;
    if (label.starts_with("options")) {
      for (uint16_t id; (id = in.read<uint16_t>()) != kOptions;) {
        Cursor option = in.take(in.read<uint32_t>());
        has_clock |= id == kClock;
        TRY(read_option(id, option));
        const auto offset = option.read<uint64_t>();
        if (id == kBuffer) others.emplace_back(offset, printable(option.c_string().substr(0, kLongestName)));
      }
      label = as_text(in.bytes(kLabelSize));
    }
    if (label.starts_with("latency")) return latency_text();
    if (!label.starts_with("flyrecord") || cpus_ > kMostCpus) in.fail();
    for (uint32_t cpu = 0; cpu < cpus_ && in.ok(); ++cpu)
      TRY(add_data({instance, static_cast<int32_t>(cpu), made_.pages},
                   {in.read<uint64_t>(), in.read<uint64_t>()}));
    TRY(in.status());
    if (has_clock) read_clock(as_text(in.bytes(in.read<uint64_t>())));
    return {};
  }

  // Version 7 has sections in any order, and lists of options that point at them.
  Result<void> read_by_sections(Cursor& in) {
    const std::string_view method = in.c_string();
    in.c_string();
    auto next_options = in.read<uint64_t>();
    TRY(in.status());
    const std::optional<Compression> compression = compression_named(method);
    if (!compression)
      return error("it is compressed with {}, and sonde reads zstd and zlib",
                   printable(method.substr(0, 20)));
    made_.compression = *compression;
    walk_sections(in);
    for (std::set<uint64_t> seen; next_options != 0 && seen.insert(next_options).second;) {
      const std::optional<Section> options = section_at(next_options);
      is_cut_ |= !options;
      next_options = options ? TRY(read_options(*options)) : 0;
    }
    if (!tables_.contains(kPageHeaders))
      return error("it is damaged or cut short at offset {:#x}, before its formats", file_.size());
    for (const Id id : {kPageHeaders, kOwnFormats, kFormats, kPrintStrings, kNames}) {
      if (!tables_.contains(id)) continue;
      const std::string bytes = TRY(made_.bytes_of(tables_[id], "a table"));
      Cursor table =
          Cursor{as_bytes(bytes), "a table", tables_[id].place.offset}.swapped(made_.pages.big_endian);
      TRY(read_table(id, table));
    }
    made_.symbols = tables_[kSymbols];
    made_.symbols_start = 4;
    if (tables_.contains(kTypes)) made_.kernel_types = tables_[kTypes];
    if (!has_buffer_) salvage();
    for (CpuData& data : made_.data) data.pages.long_size = made_.pages.long_size;
    return {};
  }

  // Yields nothing if the file ends before the section does.
  std::optional<Section> section_at(uint64_t offset) const {
    Cursor in = at(offset, "");
    in.read<uint16_t>();
    const auto flags = in.read<uint16_t>();
    in.read<uint32_t>();
    const Extent place{offset + kSectionHeaderSize, in.read<uint64_t>()};
    in.bytes(place.size);
    return in.ok() ? std::optional{Section{place, (flags & kIsCompressed) != 0}} : std::nullopt;
  }

  // Finds the sections by stepping from one to the next. The options that point at them come last, so a file
  // that was cut short lacks those.
  void walk_sections(Cursor in) {
    while (!in.at_end()) {
      const uint64_t offset = in.position();
      const auto id = in.read<uint16_t>();
      const std::optional<Section> section = section_at(offset);
      if (id == kBuffer && !first_buffer_) {
        const uint64_t start = std::min<uint64_t>(offset + kSectionHeaderSize, file_.size());
        first_buffer_ = {section ? section->place : Extent{start, file_.size() - start},
                         (Cursor{in}.read<uint16_t>() & kIsCompressed) != 0};
      }
      if (!section || section->place.size == 0) return;
      in.bytes(kSectionHeaderSize - 2);
      Cursor body = in.take(section->place.size);
      if (id >= kPageHeaders && id <= kTypes) tables_[id] = *section;
      if (id == kModuleTypes) made_.module_types.push_back(*section);
      if (id != kPages) continue;
      const uint64_t cpu = body.read<uint64_t>() % kMostCpus;
      growing_[cpu].push_back({body.position(), body.remaining()});
    }
  }

  // Reads one list of options, and yields the offset of the next.
  Result<uint64_t> read_options(const Section& section) {
    const std::string bytes = TRY(made_.bytes_of(section, "a list of options"));
    Cursor in =
        Cursor{as_bytes(bytes), "a list of options", section.place.offset}.swapped(made_.pages.big_endian);
    for (;;) {
      const auto id = in.read<uint16_t>();
      Cursor option = in.take(in.read<uint32_t>());
      TRY(in.status());
      if (id == kOptions) return option.read<uint64_t>();
      if (id == kLatencyText) return latency_text();
      if (id == kBuffer) TRY(read_buffer(option));
      const bool is_table = id >= kPageHeaders && id <= kTypes;
      if (const std::optional<Section> table = is_table ? section_at(option.read<uint64_t>()) : std::nullopt)
        tables_[id] = *table;
      TRY(read_option(id, option));
    }
  }

  Result<void> read_buffer(Cursor in) {
    has_buffer_ = true;
    Cursor header = at(in.read<uint64_t>(), "a buffer's header");
    header.read<uint16_t>();
    CpuData data{printable(in.c_string().substr(0, kLongestName)), 0, made_.pages,
                 (header.read<uint16_t>() & kIsCompressed) != 0};
    TRY(header.status());
    const std::string_view clock = in.c_string();
    if (data.instance.empty()) made_.clock = clock;
    if (!data.instance.empty()) TRY(add_instance(data.instance));
    data.pages.size = in.read<uint32_t>();
    if (!is_page_size(data.pages.size)) in.fail();
    uint32_t cpus = 0;
    for (auto count = in.read<uint32_t>(); count > 0 && in.ok(); --count) {
      const auto cpu = in.read<uint32_t>();
      if (cpu >= kMostCpus) in.fail();
      data.cpu = static_cast<int32_t>(cpu);
      cpus = std::max(cpus, cpu + 1);
      TRY(add_data(data, {in.read<uint64_t>(), in.read<uint64_t>()}));
    }
    if (data.instance.empty()) made_.facts.cpus = cpus;
    return in.status();
  }

  // Finds each CPU's pages in a file that does not list them, because it was cut short or never finished.
  void salvage() {
    is_cut_ = true;
    for (auto& [cpu, extents] : growing_)
      made_.data.push_back({"", static_cast<int32_t>(cpu), made_.pages, false, std::move(extents)});
    if (!first_buffer_) return;
    made_.facts.notes.emplace_back(
        "the list of its CPUs was lost, so they are numbered in the order of their data");
    const uint64_t page = made_.pages.size;
    const uint64_t end = first_buffer_->place.offset + first_buffer_->place.size;
    const auto aligned = [&](uint64_t offset) { return (offset + page - 1) / page * page; };
    for (uint64_t start = aligned(first_buffer_->place.offset);
         start < end && made_.data.size() < kMostCpus;) {
      const uint64_t stop =
          std::min(first_buffer_->is_compressed ? end_of_blocks(start) : end_of_pages(start), end);
      made_.data.push_back({"",
                            static_cast<int32_t>(made_.data.size()),
                            made_.pages,
                            first_buffer_->is_compressed,
                            {{start, stop - start}}});
      start = aligned(stop);
    }
  }

  uint64_t end_of_blocks(uint64_t start) const {
    Cursor in = at(start, "");
    for (auto count = in.read<uint32_t>(); count > 0 && in.ok(); --count)
      in.bytes(uint64_t{in.read<uint32_t>()} + 4);
    return in.ok() ? in.position() : file_.size();
  }

  // The next CPU's pages begin where time goes back.
  uint64_t end_of_pages(uint64_t start) const {
    const auto time_at = [&](uint64_t offset) { return at(offset, "").read<uint64_t>(); };
    uint64_t next = start + made_.pages.size;
    while (next < file_.size() && time_at(next) >= time_at(next - made_.pages.size)) next += made_.pages.size;
    return next;
  }

  Contents& made_;
  Bytes file_;
  uint32_t cpus_ = 0;
  size_t options_ = 0;
  uint64_t data_size_ = 0;
  bool has_time_shift_ = false;
  bool is_cut_ = false;
  bool has_buffer_ = false;
  std::map<uint16_t, Section> tables_;
  std::optional<Section> first_buffer_;
  std::map<uint64_t, std::vector<Extent>> growing_;  // Each CPU's pages in an unfinished recording.
};

}  // namespace

Result<std::unique_ptr<Contents>> Contents::read(const Fd& file, uint64_t size) {
  auto contents = std::make_unique<Contents>(TRY(Mapping::create(file, size, "the recording")));
  TRY(Parser{*contents}.read());
  return contents;
}

Result<std::string> Contents::bytes_of(const Section& section, const char* what) {
  const Bytes stored = RawRecord{mapping.bytes()}.part(section.place.offset, section.place.size).bytes;
  Cursor in = Cursor{stored, what, section.place.offset}.swapped(pages.big_endian);
  const uint64_t stored_size = section.is_compressed ? in.read<uint32_t>() : 0;
  const uint64_t size = section.is_compressed ? in.read<uint32_t>() : stored.size();
  if (size > kLargestTable)
    return error("{} at offset {:#x} is larger than the limit of {} MiB", what, section.place.offset,
                 kLargestTable >> 20);
  table_bytes += size;
  if (table_bytes > kLargestTables)
    return error("its tables are larger than the limit of {} MiB in all", kLargestTables >> 20);
  if (!section.is_compressed) return std::string{as_text(stored)};
  std::string bytes;
  if (!expand(compression, Cursor{in}.bytes(stored_size), size, bytes)) in.fail();
  TRY(in.status());
  return bytes;
}

}  // namespace sonde::trace_dat
