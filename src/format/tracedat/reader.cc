#include "format/tracedat/reader.h"

#include <queue>

#include "base/progress.h"
#include "format/tracedat/cpu_reader.h"

namespace sonde::trace_dat {
namespace {

// trace-cmd treats the boot clock as a counter of ticks, although it counts nanoseconds.
bool counts_nanoseconds(std::string_view clock, bool is_compatible) {
  if (clock == "boot") return !is_compatible;
  return clock.starts_with("mono") ||
         std::ranges::count(words_of("local global uptime perf tsc2nsec tai"), clock) > 0;
}

class Log final : public EventLog {
 public:
  Log(const Fd& file, std::unique_ptr<Contents> contents, DecoderOptions options,
      std::optional<std::string> kallsyms)
      : file_(file),
        contents_(std::move(contents)),
        kallsyms_(std::move(kallsyms)),
        decoder_(contents_->types,
                 {[this] { return symbols(); }, [this](std::string_view module) { return types_of(module); }},
                 options) {
    decoder_.add_names(contents_->names);
    LogFacts& facts = contents_->facts;
    facts.counts_nanoseconds =
        contents_->tick_factor != 0 || counts_nanoseconds(contents_->clock, options.is_compatible);
    for (const CpuData& data : contents_->data) {
      uint64_t size = 0;
      for (const Extent& extent : data.extents) size += extent.size;
      facts.statistics +=
          fmt::format("\n{}{}CPU{} data recorded at offset={:#x}\n    {} bytes in size", data.instance,
                      data.instance.empty() ? "" : ": ", data.cpu, data.extents.front().offset, size);
    }
  }

  const LogFacts& facts() const override { return contents_->facts; }

  Result<void> read(const Visitor& visit) override {
    std::deque<CpuReader> readers;
    // The CPUs' records are merged by time. The heap has the time of each reader's next record, and its
    // index. A reader goes on without touching the heap for as long as it is ahead of the next one.
    using Head = std::pair<uint64_t, size_t>;
    std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
    for (const CpuData& data : contents_->data) {
      CpuReader& reader = readers.emplace_back(file_, data, *contents_);
      if (reader.next()) heads.emplace(reader.page().time(), readers.size() - 1);
    }
    for (uint16_t tick = 0; !heads.empty();) {
      Head head = heads.top();
      heads.pop();
      CpuReader& reader = readers[head.second];
      const Head runner_up = heads.empty() ? Head{UINT64_MAX, SIZE_MAX} : heads.top();
      bool has_more = true;
      for (; has_more && head < runner_up; head.first = reader.page().time()) {
        if (!deliver(reader, visit)) return {};
        has_more = reader.next();
        if (++tick == 0) show_progress(readers);
      }
      if (has_more) heads.push(head);
    }
    for (const CpuReader& reader : readers) TRY(reader.status());
    return {};
  }

 private:
  static void show_progress(const std::deque<CpuReader>& readers) {
    uint64_t done = 0;
    uint64_t total = 0;
    for (const CpuReader& reader : readers) {
      done += reader.bytes_taken();
      for (const Extent& extent : reader.data().extents) total += extent.size;
    }
    Progress::reach(done, total);
  }

  bool deliver(CpuReader& reader, const Visitor& visit) {
    Losses& losses = contents_->facts.losses;
    event_.instance = reader.data().instance;
    event_.cpu = reader.data().cpu;
    event_.time = contents_->corrected(reader.page().time());
    event_.dropped = reader.take_dropped();
    if (event_.dropped > 0) losses.add(Loss::dropped_events, static_cast<uint64_t>(event_.dropped));
    if (event_.dropped < 0) losses.add(Loss::uncounted_drops);
    if (decoder_.decode(reader.page().record(), event_)) return visit(event_);
    losses.add(Loss::unknown_events);
    return true;
  }

  // Events can be shown without symbols or types, so damage to such a section is only noted.
  std::string bytes_of(const Section& section, const char* what) {
    Result<std::string> bytes = contents_->bytes_of(section, what);
    if (!bytes) contents_->facts.notes.push_back(bytes.error().message);
    return bytes ? bytes.take() : "";
  }

  const KernelSymbols* symbols() {
    if (symbols_) return &*symbols_;
    if (!kallsyms_)
      kallsyms_ = bytes_of(contents_->symbols, "the table of symbols").erase(0, contents_->symbols_start);
    return &symbols_.emplace(*std::move(kallsyms_), KernelSymbols::Keep::everything);
  }

  void read_module_sections() {
    for (const Section& section : std::exchange(contents_->module_types, {})) {
      const std::string bytes = bytes_of(section, "a module's BTF");
      const std::string_view name = RawRecord{as_bytes(bytes)}.text();
      module_types_[std::string{name}] = bytes.substr(std::min(name.size() + 1, bytes.size()));
    }
  }

  const Btf* types_of(std::string_view module) {
    if (!contents_->kernel_types) return nullptr;
    const Btf* base = module.empty() ? nullptr : types_of({});
    const auto [known, is_new] = types_.try_emplace(std::string{module});
    if (!is_new || (!module.empty() && base == nullptr)) return known->second.get();
    if (!module.empty()) read_module_sections();
    const std::string bytes =
        module.empty() ? bytes_of(*contents_->kernel_types, "the kernel's BTF") : module_types_[known->first];
    if (bytes.empty()) return nullptr;
    // libbpf 1.1 reads a module's BTF only from a file.
    const Result<Fd> copy = sealed_memory_file("btf", bytes);
    Result<std::unique_ptr<Btf>> types = copy ? Btf::read(proc_path(*copy), base) : copy.error();
    if (types) {
      known->second = types.take();
      return known->second.get();
    }
    contents_->facts.notes.push_back(
        fmt::format("the BTF of {} cannot be read, so its arguments are bare words",
                    module.empty() ? "the kernel" : module));
    return nullptr;
  }

  const Fd& file_;
  std::unique_ptr<Contents> contents_;
  std::optional<std::string> kallsyms_;
  std::optional<KernelSymbols> symbols_;
  std::map<std::string, std::string> module_types_;
  std::map<std::string, std::unique_ptr<Btf>> types_;
  RecordDecoder decoder_;
  LoggedEvent event_;
};

}  // namespace

Result<std::unique_ptr<EventLog>> open_log(const Fd& file, uint64_t size, DecoderOptions options,
                                           std::optional<std::string> kallsyms) {
  auto contents = TRY(Contents::read(file, size));
  return std::unique_ptr<EventLog>{
      std::make_unique<Log>(file, std::move(contents), options, std::move(kallsyms))};
}

}  // namespace sonde::trace_dat
