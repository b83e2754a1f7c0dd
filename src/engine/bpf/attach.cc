#include "engine/bpf/attach.h"

#include <bpf/bpf.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "base/thread.h"
#include "engine/bpf/background_close.h"
#include "engine/bpf/codegen/cookie.h"
#include "ir/builder.h"
#include "kernel/perf/perf_event.h"
#include "kernel/rights.h"

namespace sonde::bpf {
namespace {

// BPF_LINK_CREATE's arguments, which Debian 12's libbpf and headers know only in part.
struct LinkRequest {
  uint32_t program = 0;
  uint32_t target = 0;
  uint32_t attach_type = 0;
  uint32_t flags = 0;
  std::array<uint64_t, 6> details{};
};

uint64_t word_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

// An error has only an errno, and no message.
Result<Fd> create_link(const Loaded& handler, int target, bpf_attach_type type,
                       const std::array<uint64_t, 6>& details) {
  const LinkRequest request{static_cast<uint32_t>(handler.descriptor()), static_cast<uint32_t>(target), type,
                            0, details};
  Fd link{static_cast<int>(::syscall(SYS_bpf, BPF_LINK_CREATE, &request, sizeof request))};
  if (!link) return Error{{}, errno};
  return link;
}

template <typename Site>
std::vector<uint64_t> column(std::span<const Site> sites, uint64_t Site::*field) {
  std::vector<uint64_t> words;
  words.reserve(sites.size());
  for (const Site& site : sites) words.push_back(site.*field);
  return words;
}

Result<Fd> link_kernel_functions(const Loaded& handler, std::span<const KernelSite> sites, bool on_return) {
  const std::vector<uint64_t> addresses = column(sites, &KernelSite::address);
  const std::vector<uint64_t> numbers = column(sites, &KernelSite::number);
  return create_link(handler, 0, BPF_TRACE_KPROBE_MULTI,
                     {sites.size() << 32 | (on_return ? BPF_F_KPROBE_MULTI_RETURN : 0), 0,
                      word_of(addresses.data()), word_of(numbers.data())});
}

uint64_t cookie_of(const ProgramSite& site, const Loaded& handler) {
  return site.number | cookie::kDistance.pack(site.shift.distance) |
         cookie::kStackWords.pack(site.shift.stack_words) |
         cookie::kDoesReturn.pack(site.is_plain_return && handler.can_return() ? 1 : 0);
}

Result<Fd> link_program(const Loaded& handler, const std::string& path, std::span<const ProgramSite> sites,
                        pid_t pid) {
  const std::vector<uint64_t> offsets = column(sites, &ProgramSite::offset);
  const std::vector<uint64_t> semaphores = column(sites, &ProgramSite::semaphore);
  std::vector<uint64_t> cookies;
  cookies.reserve(sites.size());
  for (const ProgramSite& site : sites) cookies.push_back(cookie_of(site, handler));
  return create_link(handler, 0, kUprobeMultiAttachment,
                     {word_of(path.c_str()), word_of(offsets.data()), word_of(semaphores.data()),
                      word_of(cookies.data()), sites.size(), static_cast<uint32_t>(pid)});
}

// Whether the failure says nothing about the site.
bool is_unrelated_to_site(int code) {
  return is_denial(code) || code == EMFILE || code == ENFILE || code == ENOMEM || code == ESRCH;
}

// One bad site fails a whole batch, so halve it until the bad ones stand alone.
Result<void> attach_in_batches(size_t first, size_t count,
                               const std::function<Result<void>(size_t, size_t)>& attach,
                               Refusals& refusals) {
  const Result<void> whole = count == 0 ? Result<void>{} : attach(first, count);
  if (whole) return {};
  if (is_unrelated_to_site(whole.error().os_code))
    return explain_bpf_failure(whole.error().os_code, "attach probes");
  if (count == 1) {
    refusals[first] = whole.error().os_code;
    return {};
  }
  TRY(attach_in_batches(first, count / 2, attach, refusals));
  return attach_in_batches(first + count / 2, count - count / 2, attach, refusals);
}

Result<Refusals> attach_all(size_t count, bool in_bulk,
                            const std::function<Result<void>(size_t, size_t)>& attach) {
  Refusals refusals;
  const size_t batch = in_bulk ? std::max<size_t>(count, 1) : 1;
  for (size_t first = 0; first < count; first += batch)
    TRY(attach_in_batches(first, batch, attach, refusals));
  return refusals;
}

Result<Loaded> load_empty_handler(Hook hook) { return Loaded::load(ir::Builder{}.finish(), hook, Maps{}); }

}  // namespace

// Closing a link mostly waits for an RCU grace period, so several threads close links at once.
void Attachments::close_all(std::vector<Link> links) {
  constexpr size_t kMostThreads = 32;
  std::atomic<size_t> next = 0;
  const auto close_some = [&] {
    for (size_t i = 0; (i = next++) < links.size();) {
      links[i].link.reset();
      links[i].event.reset();
    }
  };
  std::vector<std::thread> threads;
  for (size_t i = 4; i < std::min(links.size(), kMostThreads); ++i)
    threads.push_back(start_thread(close_some));
  close_some();
  for (std::thread& thread : threads) {
    if (thread.joinable()) thread.join();
  }
}

// The kernel removes single kprobes one at a time, with grace periods for each, so hundreds take many
// seconds. Their handlers do nothing once the run has stopped, so they are removed after sonde has gone. A
// uprobe is always waited for, since its breakpoint would keep the next run's hooks out.
Attachments::~Attachments() {
  constexpr ptrdiff_t kMostAwaitedKprobes = 4;
  std::vector<Fd> kprobes;
  if (std::ranges::count(links_, true, &Link::is_kprobe) > kMostAwaitedKprobes) {
    for (Link& link : links_) {
      if (!link.is_kprobe) continue;
      // The link keeps its event open, and is the one to release it.
      link.event.reset();
      kprobes.push_back(std::move(link.link));
    }
  }
  close_all(std::move(links_));
  for (std::thread& thread : retiring_threads_) thread.join();
  close_in_background(std::move(kprobes));
}

// Linux 0dcac2725406 added multi-kprobe links. A kernel that has them answers ESRCH for an unknown function.
Hook Attachments::hook_for_kernel_functions() {
  if (for_kernel_) return *for_kernel_;
  const char* name = "sonde: no such function";
  const Result<Loaded> handler = load_empty_handler(Hook::kprobe_multi);
  const Result<Fd> link =
      handler ? create_link(*handler, 0, BPF_TRACE_KPROBE_MULTI, {uint64_t{1} << 32, word_of(&name)})
              : handler.error();
  return for_kernel_.emplace(!link && link.error().os_code == ESRCH ? Hook::kprobe_multi : Hook::probe);
}

// Linux 89ae89f53d20 added multi-uprobe links, and 46ba0e49b642 made their pid filter cover all of a
// process's threads. Only kernels with that fix refuse a negative pid before they look at the path.
Hook Attachments::hook_for_programs() {
  if (for_programs_) return *for_programs_;
  const ProgramSite site{};
  const Result<Loaded> handler = load_empty_handler(Hook::uprobe_multi);
  const auto refusal = [&](pid_t pid) {
    const Result<Fd> link = link_program(*handler, "/", {&site, 1}, pid);
    return link ? 0 : link.error().os_code;
  };
  return for_programs_.emplace(handler && refusal(0) == EBADF && refusal(-1) == EINVAL ? Hook::uprobe_multi
                                                                                       : Hook::probe);
}

std::optional<ReturnLayout> Attachments::returns_for(std::span<const ProgramSite> sites,
                                                     RunningKernel& kernel) {
  if (std::ranges::none_of(sites, &ProgramSite::is_plain_return)) return std::nullopt;
  if (!returns_) returns_ = try_return_emulation(kernel, *this);
  return *returns_;
}

Result<void> Attachments::to_raw_tracepoint(const Loaded& handler, const char* name) {
  const int link = bpf_raw_tracepoint_open(name, handler.descriptor());
  if (link < 0)
    return explain_bpf_failure(
        -link, fmt::format("attach to the tracepoint {}", name != nullptr ? name : "of system calls"));
  links_.push_back({{}, Fd{link}});
  return {};
}

Result<void> Attachments::to_event(const Loaded& handler, const perf_event_attr& attributes, pid_t pid,
                                   int cpu, uint64_t number) {
  Fd event = TRY(open_perf_event(attributes, {pid == 0 ? -1 : pid, cpu}));
  Fd link = TRY(create_link(handler, event.get(), BPF_PERF_EVENT, {number}));
  links_.push_back({std::move(event), std::move(link)});
  return {};
}

// The handler runs on every CPU, whichever the event is opened on.
Result<void> Attachments::to_tracepoint(const Loaded& handler, uint64_t id, uint64_t number) {
  // A tracepoint runs its programs in the order of attachment, so the prefault program goes first. A failure
  // is ignored, because only the events of system calls accept a sleepable program.
  if (handler.prefault_program() != nullptr)
    static_cast<void>(to_tracepoint(*handler.prefault_program(), id, number));
  const Result<void> attached =
      to_event(handler, attributes_for(PERF_TYPE_TRACEPOINT, id), 0, ::sched_getcpu(), number);
  return attached ? attached : explain_bpf_failure(attached.error().os_code, "attach to it");
}

Result<void> Attachments::to_perf_event(const Loaded& handler, perf_event_attr attributes,
                                        std::span<const int> cpus, uint64_t number) {
  if (attributes.sample_period == 0) attributes.sample_period = 1;
  attributes.disabled = 0;
  for (const int cpu : cpus) {
    if (const Result<void> attached = to_event(handler, attributes, 0, cpu, number); !attached)
      return explain_bpf_failure(attached.error().os_code, "attach to it");
  }
  return {};
}

Result<void> Attachments::to_typed_function(const Loaded& handler, Hook hook, uint64_t number) {
  links_.push_back(
      {{},
       TRY(create_link(handler, 0, hook == Hook::function_entry ? BPF_TRACE_FENTRY : BPF_TRACE_FEXIT,
                       {0, number}))});
  return {};
}

Result<perf_event_attr> Attachments::probe_attributes(const char* pmu, bool on_return) const {
  const std::optional<uint32_t> type = pmus_.type_of(pmu);
  if (!type)
    return error("this kernel has no {}s; it needs CONFIG_{}PROBE_EVENTS", pmu, *pmu == 'k' ? 'K' : 'U');
  return attributes_for(*type, on_return ? 1 : 0);
}

Result<Refusals> Attachments::to_kernel_functions(const Loaded& handler, std::span<const KernelSite> sites,
                                                  bool on_return) {
  const bool in_bulk = hook_for_kernel_functions() == Hook::kprobe_multi;
  perf_event_attr attributes = in_bulk ? perf_event_attr{} : TRY(probe_attributes("kprobe", on_return));
  return attach_all(sites.size(), in_bulk, [&](size_t first, size_t count) -> Result<void> {
    attributes.config2 = sites[first].address;
    if (in_bulk) {
      links_.push_back({{}, TRY(link_kernel_functions(handler, sites.subspan(first, count), on_return))});
    } else {
      TRY(to_event(handler, attributes, 0, ::sched_getcpu(), sites[first].number));
      links_.back().is_kprobe = true;
    }
    return {};
  });
}

// The attributes point into `path`.
Result<perf_event_attr> Attachments::uprobe_attributes(const std::string& path,
                                                       const ProgramSite& site) const {
  constexpr int kSemaphoreShift = 32;
  perf_event_attr attributes = TRY(probe_attributes("uprobe", false));
  attributes.config = site.semaphore << kSemaphoreShift;
  attributes.config1 = word_of(path.c_str());
  attributes.config2 = site.offset;
  return attributes;
}

Result<Refusals> Attachments::to_program(const Loaded& handler, const Fd& file,
                                         std::span<const ProgramSite> sites, UprobeScope scope) {
  const bool in_bulk = hook_for_programs() == Hook::uprobe_multi;
  const std::string path = proc_path(file);
  if (!in_bulk) TRY(probe_attributes("uprobe", false));
  Refusals refusals = TRY(attach_all(sites.size(), in_bulk, [&](size_t first, size_t count) -> Result<void> {
    if (in_bulk) {
      Fd link = TRY(link_program(handler, path, sites.subspan(first, count), scope.process));
      links_.push_back({{}, std::move(link)});
    } else {
      TRY(to_event(handler, TRY(uprobe_attributes(path, sites[first])), scope.thread,
                   scope.process == 0 ? ::sched_getcpu() : -1, cookie_of(sites[first], handler)));
    }
    links_.back().process = scope.process;
    links_.back().file = file.get();
    links_.back().number = sites[first].number;
    return {};
  }));
  if (in_bulk && scope.thread != scope.process) TRY(hold_breakpoints(file, sites, scope));
  // A uprobe runs its newest handler first, so the prefault program is attached last.
  if (handler.prefault_program() != nullptr) TRY(to_program(*handler.prefault_program(), file, sites, scope));
  return refusals;
}

// A perf event puts its breakpoint in as it is opened, and need not be enabled.
Result<void> Attachments::hold_breakpoints(const Fd& file, std::span<const ProgramSite> sites,
                                           UprobeScope scope) {
  if (sites.size() > kMostSingleUprobes)
    return error(
        "the first thread of process {} has ended, so the kernel takes its probes only one by one; select "
        "fewer functions",
        scope.process);
  const std::string path = proc_path(file);
  for (const ProgramSite& site : sites) {
    Result<Fd> event = open_perf_event(TRY(uprobe_attributes(path, site)), {scope.thread, -1});
    if (event) {
      links_.push_back({event.take(), {}, scope.process, file.get(), site.number});
    } else if (is_unrelated_to_site(event.error().os_code)) {
      return explain_bpf_failure(event.error().os_code, "attach probes");
    }
  }
  return {};
}

void Attachments::drop_uprobes(const std::function<bool(pid_t process, int file)>& is_chosen) {
  const auto chosen = std::ranges::stable_partition(
      links_, [&](const Link& link) { return link.file < 0 || !is_chosen(link.process, link.file); });
  std::vector<Link> dropped{std::move_iterator{chosen.begin()}, std::move_iterator{chosen.end()}};
  links_.erase(chosen.begin(), chosen.end());
  close_all(std::move(dropped));
}

void Attachments::retire_uprobes(const Fd& file, size_t mark,
                                 const std::function<bool(uint64_t number)>& is_chosen) {
  const auto retired = std::make_shared<std::vector<Link>>();
  std::vector<Link> kept;
  for (size_t i = 0; i < links_.size(); ++i) {
    const bool is_retired = i < mark && links_[i].file == file.get() && is_chosen(links_[i].number);
    (is_retired ? *retired : kept).push_back(std::move(links_[i]));
  }
  links_ = std::move(kept);
  ++retirements_;
  const auto close_retired = [this, retired] {
    close_all(std::move(*retired));
    --retirements_;
  };
  if (std::thread thread = start_thread(close_retired); thread.joinable()) {
    retiring_threads_.push_back(std::move(thread));
  } else {
    close_retired();
  }
}

// Linux e2b2cd592adb added `missed` to a multi-kprobe link's bpf_link_info.
uint64_t Attachments::misses() const {
  struct {
    uint32_t type, id, program, padding;
    uint64_t addresses;
    uint32_t count, flags;
    uint64_t missed;
  } details{};
  uint64_t total = 0;
  for (const Link& link : links_) {
    uint32_t size = sizeof details;
    details = {};
    if (!link.event && bpf_obj_get_info_by_fd(link.link.get(), &details, &size) == 0 &&
        details.type == BPF_LINK_TYPE_KPROBE_MULTI)
      total += details.missed;
  }
  return total;
}

Fd open_module_types(std::string_view module) {
  for (uint32_t id = 0; bpf_btf_get_next_id(id, &id) == 0;) {
    Fd types{bpf_btf_get_fd_by_id(id)};
    std::array<char, 64> name{};
    bpf_btf_info details{};
    details.name = word_of(name.data());
    details.name_len = name.size();
    uint32_t size = sizeof details;
    if (bpf_obj_get_info_by_fd(types.get(), &details, &size) == 0 && details.kernel_btf != 0 &&
        name.data() == module)
      return types;
  }
  return {};
}

}  // namespace sonde::bpf
