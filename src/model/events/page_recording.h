// Where the pages of ftrace's buffers go, with what it takes to read them elsewhere.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/result.h"

namespace sonde {

// Each text is that of the kernel's file.
struct KernelDescription {
  uint32_t page_size = 0;
  uint32_t cpus = 0;
  std::string header_page, header_event, trace_clock, printk_formats, kallsyms, btf;
  std::vector<std::string> own_formats;                     // Of the tracers' records.
  std::map<std::string, std::vector<std::string>> formats;  // By system.
  std::map<std::string, std::string> module_btf;
};

class PageSink {
 public:
  PageSink() = default;
  PageSink(const PageSink&) = delete;
  PageSink& operator=(const PageSink&) = delete;
  virtual ~PageSink() = default;

  virtual Result<void> begin(const KernelDescription& kernel) = 0;
  // These two may be called from several threads at once, each for CPUs of its own.
  virtual Result<void> add_pages(int cpu, int pipe, size_t bytes) = 0;
  virtual Result<void> set_names(std::string saved_cmdlines) = 0;
  // `statistics` has a text for each CPU.
  virtual Result<void> finish(const std::vector<std::string>& statistics) = 0;
};

}  // namespace sonde
