// The interface through which a recording receives the raw pages of ftrace's ring buffers.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/result.h"

namespace sonde {

// What another machine needs in order to decode the pages. Each string is the content of a kernel's file.
struct KernelDescription {
  uint32_t page_size = 0;
  uint32_t cpus = 0;
  std::string header_page, header_event, trace_clock, printk_formats, kallsyms, btf;
  std::vector<std::string> own_formats;                     // The formats of the tracers' own records.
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
  // The next two may be called from several threads at once, provided that no two threads share a CPU.
  virtual Result<void> add_pages(int cpu, int pipe, size_t bytes) = 0;
  virtual Result<void> set_names(std::string saved_cmdlines) = 0;
  // `statistics` has a text for each CPU.
  virtual Result<void> finish(const std::vector<std::string>& statistics) = 0;
};

}  // namespace sonde
