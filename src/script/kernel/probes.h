// A script's handlers in the kernel. Those of one event are one BPF program, so that they run in their order.
#pragma once

#include "engine/bpf/gate.h"
#include "engine/bpf/record_ring.h"
#include "engine/bpf/task_hooks.h"
#include "engine/bpf/uprobe_placement.h"
#include "script/kernel/lowering.h"

namespace sonde::script {

struct ProbeOptions {
  bool only_target = false;  // Every probe, and not only a process's.
  size_t ring_bytes = 0;
  Binaries* binaries = nullptr;  // For stacks.
};

class Probes {
 public:
  // Nothing fires before start().
  static Result<std::unique_ptr<Probes>> create(const Program& program, Surroundings& world,
                                                const ProbeOptions& options);

  // Without `attaches`, the kernel only verifies them.
  Result<void> load(bool attaches);
  // A command has yet to run, and its calls before that are sonde's.
  Result<void> set_target(pid_t target);
  void start() { control(kRunning).store(1); }
  // Those in progress go on.
  void stop() { control(kRunning).store(0); }
  // Runs the kernel's part of a timer. False if it was skipped, and has changed nothing.
  Result<bool> run_timer_part(const Handler& timer);

  // It must be served while the script runs. It is null if no program is probed.
  bpf::UprobePlacement* placement() const { return placement_.get(); }

  std::atomic_ref<int64_t> control(Control word) const {
    return std::atomic_ref{maps_.shared_row(tables_.control)[static_cast<size_t>(word)]};
  }
  bool has_running_targets() const { return gate_->has_running_members(); }
  int64_t pid_level() const { return gate_->level(); }
  const Tables& tables() const { return tables_; }
  bpf::Maps& maps() { return maps_; }
  // Null if no handler has a part in sonde.
  bpf::RecordRing* ring() const { return ring_.get(); }
  std::vector<std::string> shortfalls() const;

 private:
  struct Use {
    uint32_t handler;
    uint32_t site;
  };
  // One handler's share of a program that serves several places.
  struct Share {
    uint32_t handler;
    std::vector<int64_t> sites;  // By place.
  };
  struct Writer;
  struct ProgramGroup;

  Probes(const Program& program, Surroundings& world, const ProbeOptions& options)
      : program_(program), world_(world), options_(options) {}

  const Site& site_of(Use use) const { return (*program_.handlers[use.handler].sites)[use.site]; }
  static std::vector<uint32_t> handlers_of(std::span<const Use> uses);
  static void add_place(std::vector<Share>& shares, std::span<const Use> uses);
  Result<const bpf::Loaded*> verify(Writer& writer, bpf::Hook hook, bpf::TypedFunction function = {},
                                    const std::optional<bpf::ReturnLayout>& returns = {});
  Result<void> load_timer_parts();
  Result<void> load_tracepoints(std::span<const Use> uses);
  Error explained(const Error& refusal, const Writer& writer) const;
  Result<void> load_samples(std::span<const Use> uses);
  Result<void> load_syscalls(std::span<const Use> uses, bool at_return);
  Result<void> load_kernel_functions(std::span<const Use> uses, bool at_return);
  Result<void> load_trampoline(std::span<const Use> uses, bool at_return);
  Result<void> load_programs(std::span<const Use> uses);
  Result<void> load_object(const Object& object, pid_t only_in, std::span<const Use> uses);
  Result<void> refused(Use use, std::string_view why);

  const Program& program_;
  Surroundings& world_;
  const ProbeOptions options_;
  bool attaches_ = false;
  bpf::Maps maps_;
  Tables tables_;
  ir::Table coming_round_;
  std::unique_ptr<bpf::Gate> gate_;
  std::unique_ptr<bpf::RecordRing> ring_;
  std::deque<bpf::Loaded> loaded_;
  std::vector<bpf::Loaded> timer_parts_;
  size_t program_sites_ = 0;
  std::set<std::string> skipped_;
  std::unique_ptr<bpf::UprobePlacement> placement_;
  std::vector<bpf::UprobePlacement::FileNumber> files_of_target_;
  bpf::Attachments attachments_{world_.kernel.pmus()};
};

// Writes one program.
struct Probes::Writer {
  explicit Writer(Probes& owner) : probes(owner) {}

  // Goes to the end unless the event is one that the script may see.
  void check_task(bool includes_sonde = false);
  void add(uint32_t handler, ir::Int site);
  void add(const Share& share, ir::Int place);

  Probes& probes;
  ir::Builder builder;
  ir::Int is_exec;  // Then the command counts, though it has not yet begun.
  std::function<ir::Int()> load_bias;
  std::optional<uint32_t> first_handler;

 private:
  ir::Int is_of_target();
  void add_arguments(const Handler& handler);
  void send(const Handler& handler, ir::Int captures);

  ir::Int ids_;
};

}  // namespace sonde::script
