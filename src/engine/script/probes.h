// Loads a script's handlers as BPF programs, and attaches them to their sites.
//
// The handlers of one event must run in the script's order, so they are joined into one program. Places that
// run the same handlers share a program, which is told the number of the place that was hit.
#pragma once

#include "engine/bpf/gate.h"
#include "engine/bpf/record_ring.h"
#include "engine/bpf/task_hooks.h"
#include "engine/bpf/uprobe_placement.h"
#include "engine/script/bpf_backend.h"
#include "engine/script/event_engine.h"
#include "script/lower/lowering.h"

namespace sonde::script {

struct ProbeOptions {
  bool only_target = false;  // Whether every probe is limited to the target, and not only those on a process.
  size_t ring_bytes = 0;
  Binaries* binaries = nullptr;  // Needed to unwind a program's stacks.
  pid_t keeper = 0;              // A process of sonde's that serves the script's hooks, if it has any.
};

class Probes final : public EventEngine {
 public:
  static Result<std::unique_ptr<Probes>> create(const Program& program, Environment& env,
                                                const ProbeOptions& options);

  // Unless `attaches` is set, the kernel only verifies the handlers.
  Result<void> load(bool attaches);

  SharedState& state() override { return state_; }
  ir::RecordSource* ring() const override { return ring_.get(); }
  int64_t pid_level() const { return gate_->level(); }
  Result<void> arm(pid_t target, std::function<void()> drain) override;
  int descriptor() const override { return placement_ ? placement_->descriptor() : -1; }
  void serve() override { placement_->serve(); }
  bool has_running_targets() const override { return gate_->has_running_members(); }
  Result<void> disarm() override;
  std::vector<std::string> shortfalls() const override;

 private:
  // A handler's index in the program, and the index of one of that handler's sites.
  struct HandlerSite {
    uint32_t handler;
    uint32_t site;
  };
  // For one handler in a program that serves several places: which of its sites each place is.
  struct SiteMap {
    uint32_t handler;
    std::vector<int64_t> sites;  // Indexed by place.
  };
  struct Writer;
  struct ProgramGroup;

  Probes(const Program& program, Environment& env, const ProbeOptions& options)
      : program_(program), env_(env), options_(options) {}

  const Site& site_of(HandlerSite use) const { return (*program_.handlers[use.handler].sites)[use.site]; }
  static std::vector<uint32_t> handlers_of(std::span<const HandlerSite> uses);
  static void add_place(std::vector<SiteMap>& site_maps, std::span<const HandlerSite> uses);
  Result<const bpf::Loaded*> verify(Writer& writer, bpf::Hook hook, bpf::TypedFunction function = {},
                                    const std::optional<bpf::ReturnLayout>& returns = {});
  Result<void> load_tracepoints(std::span<const HandlerSite> uses);
  Error explained(const Error& refusal, const Writer& writer) const;
  Result<void> load_samples(std::span<const HandlerSite> uses);
  Result<void> load_syscalls(std::span<const HandlerSite> uses, bool at_return);
  Result<void> load_kernel_functions(std::span<const HandlerSite> uses, bool at_return);
  Result<void> load_trampoline(std::span<const HandlerSite> uses, bool at_return);
  Result<void> set_target(pid_t target);
  Result<void> load_programs(std::span<const HandlerSite> uses);
  Result<void> load_object(const Object& object, pid_t only_in, std::span<const HandlerSite> uses);
  // Fails if the script asked for this very site. A site that a wildcard matched is only noted as skipped.
  Result<void> refused(HandlerSite use, std::string_view why);

  const Program& program_;
  Environment& env_;
  const ProbeOptions options_;
  bool attaches_ = false;
  BpfBackend backend_;
  SharedState state_;
  ir::Table looping_tasks_;  // The tasks that are jumping back to the entry of the function that they are in.
  std::unique_ptr<bpf::Gate> gate_;
  std::unique_ptr<bpf::RecordRing> ring_;
  std::deque<bpf::Loaded> loaded_;
  size_t program_sites_ = 0;
  std::set<std::string> skipped_;
  std::unique_ptr<bpf::UprobePlacement> placement_;
  std::vector<bpf::UprobePlacement::FileNumber> files_of_target_;
  bpf::Attachments attachments_{env_.kernel.pmus()};
};

// Writes one BPF program, in the handler language.
struct Probes::Writer {
  explicit Writer(Probes& owner) : probes(owner) {}

  // Ends the program unless the running task is one that the script may see.
  void check_task(bool includes_sonde = false);
  void add(uint32_t handler, ir::Int site);
  void add(const SiteMap& site_map, ir::Int place);

  Probes& probes;
  ir::Builder builder;
  // Nonzero at the start of an execve, which counts as the command's although it has yet to begin.
  ir::Int is_exec;
  std::function<ir::Int()> load_bias;
  std::optional<uint32_t> first_handler;

 private:
  ir::Int is_of_target();
  void add_arguments(const Handler& handler);
  void send(const Handler& handler, ir::Int captures);

  ir::Int ids_;
};

}  // namespace sonde::script
