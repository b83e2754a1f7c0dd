// What `sonde probe` does, reported in perf probe's words.
#pragma once

#include <functional>

#include "base/files/sink.h"
#include "engine/ftrace/named_probes.h"

namespace sonde {

struct ProbeSettings {
  // The object for definitions that name none. Without it, they are in the kernel.
  std::optional<std::string> program;
  std::optional<pid_t> target;  // The process whose view of the files is taken.
  named::KernelFiles kernel_files;
  std::optional<std::string> source_folder;
  named::Inlines inlines = named::Inlines::probe;
  uint64_t most_sites = 1024;
  bool force = false;
  bool dry_run = false;
};

class ProbeEditor {
 public:
  ProbeEditor(const ProbeSettings& settings, Sink& out, std::function<void(const std::string&)> warn)
      : settings_(settings), out_(out), warn_(std::move(warn)) {}

  // The events must not outlive the editor, whose descriptors some of them name.
  Result<std::vector<named::Event>> plan(const std::vector<named::Definition>& definitions);
  // Adds all the events or none, except that a wildcard's events are left out if the kernel refuses them.
  Result<void> add(std::vector<named::Event> events);
  Result<void> show_definitions(const std::vector<named::Event>& events);

  // A pattern is [GROUP:]EVENT, or several between commas.
  Result<void> remove(const std::string& patterns);
  Result<void> list(const std::string& patterns);

  Result<void> show_functions(const std::string& pattern);
  Result<void> show_lines(const std::string& range);

 private:
  Result<named::Code*> code_for(const Probe& probe);
  Result<void> settle_names(std::vector<named::Event>& events);
  void show_added(const std::vector<named::Event>& events);

  const ProbeSettings& settings_;
  Sink& out_;
  std::function<void(const std::string&)> warn_;
  RunningKernel kernel_;
  Lazy<FileView> view_;
  // By the object's name. The kernel's key is empty.
  std::map<std::optional<std::string>, std::unique_ptr<named::Code>> codes_;
};

}  // namespace sonde
