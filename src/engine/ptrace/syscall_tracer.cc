#include "engine/ptrace/syscall_tracer.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "engine/ptrace/seccomp.h"
#include "engine/ptrace/supervisor.h"
#include "target/code/mapped_code.h"

namespace sonde::ptrace {
namespace {

Error explain_refusal(const Refusal& refusal, bool is_command) {
  if (refusal.code != EPERM) return os_error(refusal.code, "cannot trace process {}", refusal.id);
  const std::string status = read_setting(proc_folder(refusal.id) + "/status").value_or("");
  const std::string yama = read_setting("/proc/sys/kernel/yama/ptrace_scope").value_or("0");
  std::string cause =
      is_command ? "a security policy forbids ptrace" : "it is another user's, or not dumpable";
  if (!status.empty() && status.find("TracerPid:\t0\n") == std::string::npos) {
    cause = "another tracer or a debugger has it";
  } else if (yama != "0" && (yama != "1" || !is_command)) {
    cause = fmt::format("kernel.yama.ptrace_scope is {}", yama);
  }
  return error("cannot trace process {} through ptrace: {}. As root, sonde needs no ptrace", refusal.id,
               cause);
}

class Tracer : public ir::SyscallTracer {
 public:
  Tracer(const ir::SyscallSelection& selection, Scope scope, std::unique_ptr<ir::SharedRing> ring,
         Handlers handlers)
      : scope_(std::move(scope)), ring_(std::move(ring)), handlers_(std::move(handlers)) {
    // Children that are not followed could make none of the filter's calls.
    if (scope_.is_command() && scope_.inherits &&
        std::ranges::none_of(selection.groups, &ir::SyscallGroup::has_unknown)) {
      std::vector<uint32_t> numbers;
      for (const ir::SyscallGroup& group : selection.groups)
        numbers.insert(numbers.end(), group.numbers.begin(), group.numbers.end());
      filter_ = stopping_filter(numbers);
    }
  }

  // sonde keeps both ends, so that its own never reads as closed.
  Result<void> keep_in_step() {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      return os_error(errno, "cannot start the tracing process");
    requests_ = Fd{ends[0]};
    printer_ = Fd{ends[1]};
    return {};
  }

  std::optional<int> waits_for_output() const override {
    return requests_ ? std::optional{requests_.get()} : std::nullopt;
  }

  void catch_up(const std::function<void()>& print) override {
    char byte = 0;
    if (::recv(requests_.get(), &byte, 1, MSG_DONTWAIT) != 1) return;
    print();
    ::send(requests_.get(), &byte, 1, MSG_NOSIGNAL);
  }

  void prepare(Launch& launch) override {
    launch.lets_sonde_trace = scope_.is_command();
    if (!filter_.empty()) launch.last_step = [this] { return install_filter(filter_); };
  }

  Result<void> start(pid_t command) override {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) return os_error(errno, "cannot start the tracing process");
    report_ = Fd{ends[0]};
    Fd theirs{ends[1]};
    const pid_t sonde = ::getpid();
    supervisor_ = ::fork();
    if (supervisor_ < 0) return os_error(errno, "cannot start the tracing process");
    if (supervisor_ == 0)
      supervise({scope_, command, sonde, !filter_.empty(), printer_.get()}, handlers_, ring_->ring(),
                std::move(theirs));
    theirs.reset();
    Refusal refusal{command, ECHILD};
    if (::read(report_.get(), &refusal, sizeof refusal) > 0 && refusal.code == 0) return {};
    return explain_refusal(refusal, scope_.is_command());
  }

  // The supervisor closes its report a moment after its last tracee has ended.
  bool has_running_processes() const override {
    if (pollfd closed{report_.get(), POLLIN, 0}; ::poll(&closed, 1, 0) > 0) return false;
    const std::vector<std::string> ours{std::string{base_name(proc_folder(supervisor_))}};
    return std::ranges::any_of(names_in_folder("/proc"), [&](const std::string& name) {
      if (!parse_number(name)) return false;
      const std::string status = read_setting(live_folder("/proc/" + name) + "/status").value_or("");
      // A process that has ended has no memory.
      return values_in(status, "TracerPid:") == ours && !values_in(status, "VmSize:").empty();
    });
  }

  void stop(const std::function<void()>& drain) override {
    if (supervisor_ <= 0) return;  // To kill(), such an id stands for many processes.
    ::kill(supervisor_, kStopSignal);
    for (pollfd closed{report_.get(), POLLIN, 0}; ::poll(&closed, 1, 1) <= 0;) drain();
    if (filter_.empty()) ::waitpid(supervisor_, nullptr, 0);
  }

  ir::RecordSource& source() override { return *ring_; }

 private:
  Scope scope_;
  std::unique_ptr<ir::SharedRing> ring_;
  Handlers handlers_;
  std::vector<sock_filter> filter_;
  pid_t supervisor_ = 0;
  Fd report_;
  Fd requests_;
  Fd printer_;
};

}  // namespace

Result<std::unique_ptr<ir::SyscallTracer>> make_syscall_tracer(const ir::SyscallSelection& selection,
                                                               const Scope& scope, size_t ring_bytes,
                                                               bool keeps_in_step) {
  std::unique_ptr<ir::SharedRing> ring = TRY(ir::SharedRing::create(ring_bytes));
  Handlers handlers = TRY(Handlers::create(selection));
  auto tracer = std::make_unique<Tracer>(selection, scope, std::move(ring), std::move(handlers));
  if (keeps_in_step) TRY(tracer->keep_in_step());
  return std::unique_ptr<ir::SyscallTracer>{std::move(tracer)};
}

}  // namespace sonde::ptrace
