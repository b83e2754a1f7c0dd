#include "engine/perf/present_code.h"

#include <sys/mman.h>
#include <sys/sysmacros.h>

#include <fstream>
#include <map>

#include "base/text.h"
#include "engine/perf/sampler.h"
#include "port/machine.h"
#include "target/process.h"

namespace sonde::perf {
namespace {

uint64_t hex(std::string_view word) { return parse_number(word, 16).value_or(0); }

// _text comes early in kallsyms, and reading the whole file would take a tenth of a second.
uint64_t start_of_kernel() {
  std::ifstream symbols{"/proc/kallsyms"};
  for (std::string line; std::getline(symbols, line);) {
    if (line.ends_with(" _text")) return hex(line.substr(0, line.find(' ')));
  }
  return 0;
}

void add_kernel_code(std::string& records, std::string_view name, uint64_t start, uint64_t size,
                     uint64_t offset) {
  PerfRecordWriter out{records, PERF_RECORD_MMAP, PERF_RECORD_MISC_KERNEL};
  out.put(int32_t{-1}, int32_t{0}, start, size, offset);
  out.put_text(name);
  out.put_stamp({}, Sampler::kStamp);
}

}  // namespace

void describe_kernel(std::string& records) {
  const uint64_t start = start_of_kernel();
  add_kernel_code(records, "[kernel.kallsyms]_text", start,
                  start == 0 ? 0 : port::room_of_kernel_image(start), start);
  const std::string modules = read_setting("/proc/modules").value_or("");
  std::map<uint64_t, std::pair<std::string_view, uint64_t>, std::greater<>> by_start;
  for (const std::string_view line : split(modules, '\n')) {
    const std::vector<std::string_view> words = words_of(line);
    if (const uint64_t base = words.size() > 5 ? parse_number(words[5], 0).value_or(0) : 0)
      by_start[base] = {words[0], parse_number(words[1]).value_or(0)};
  }
  // A module's size counts its data too, which since Linux 6.4 may lie elsewhere.
  uint64_t next = UINT64_MAX;
  for (const auto& [base, module] : by_start) {
    add_kernel_code(records, fmt::format("[{}]", module.first), base, std::min(module.second, next - base),
                    0);
    next = base;
  }
}

void describe_process(pid_t pid, std::string& records, uint64_t time_ns) {
  for (const Thread& thread : threads_of(pid)) {
    PerfRecordWriter out{records, PERF_RECORD_COMM, 0};
    out.put(pid, thread.id);
    out.put_text(thread.name);
    out.put_stamp({pid, thread.id, time_ns}, Sampler::kStamp);
  }
  const Result<std::vector<CodeMapping>> mappings = code_mappings(pid);
  if (!mappings) return;
  for (const CodeMapping& mapping : *mappings) {
    PerfRecordWriter out{records, PERF_RECORD_MMAP2, PERF_RECORD_MISC_USER};
    out.put(pid, pid, mapping.start, mapping.end - mapping.start, mapping.offset);
    out.put(uint32_t{major(mapping.device)}, uint32_t{minor(mapping.device)}, mapping.inode, uint64_t{0});
    out.put(uint32_t{PROT_READ | PROT_EXEC}, uint32_t{MAP_PRIVATE});
    const std::string name = mapping.path + (mapping.is_deleted ? " (deleted)" : "");
    out.put_text(name.empty() ? "//anon" : name.substr(0, PATH_MAX - 1));
    out.put_stamp({pid, pid, time_ns}, Sampler::kStamp);
  }
}

MappingRecord read_mapping(Cursor body) {
  const auto pid = body.take(8).read<int32_t>();
  CodeMapping mapping;
  mapping.start = body.read<uint64_t>();
  mapping.end = mapping.start + body.read<uint64_t>();
  mapping.offset = body.read<uint64_t>();
  const auto major_number = body.read<uint32_t>();
  mapping.device = makedev(major_number, body.read<uint32_t>());
  mapping.inode = body.read<uint64_t>();
  body.bytes(16);  // The inode's generation, the protection and the flags.
  const std::string_view shown = body.c_string();
  mapping.path = without_deletion_mark(shown);
  mapping.is_deleted = mapping.path != shown;
  return {pid, std::move(mapping)};
}

}  // namespace sonde::perf
