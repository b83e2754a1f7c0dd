#include "engine/patch/keeper/injected_agent.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "engine/patch/install_fault.h"
#include "port/agent_offsets.h"
#include "symbols/elf/elf_pages.h"

namespace sonde::patch {
namespace {

using agent::Control;

// The filters' text lies at the bottom of the stack.
constexpr uint64_t kAgentStackSize = 192 << 10;
static_assert(2 * sizeof(sock_filter) * agent::kMostFilterInstructions < kAgentStackSize - (32 << 10));

uint64_t page_after(uint64_t address) { return (address + port::kPageSize - 1) & -port::kPageSize; }

const Segment& data_segment(const ElfFile& elf) {
  return *std::ranges::find_if(elf.segments(),
                               [](const Segment& segment) { return (segment.flags & PF_W) != 0; });
}

uint64_t whole_span(const AgentImage& image) {
  return kAgentStackSize + image.thunks + uint64_t{2} * THUNK_AREA_SIZE;
}

agent::ObjectPlace place_of(const LinkedObject& object) {
  return {object.base, object.dynamic, object.is_executable ? 0 : object.dynamic};
}

// Makes system calls on a borrowed thread, if the process's filters allow them.
class RemoteCalls {
 public:
  static Result<RemoteCalls> create(const RemoteMemory& memory, TracedThread& thread,
                                    const StartedProgram& program, const SandboxCopy& sandbox) {
    std::string vdso(2 * port::kPageSize, '\0');
    vdso.resize(memory.read_some(program.vdso, vdso.data(), vdso.size()));
    const size_t found = vdso.find(port::kSystemCallInstruction);
    if (found == std::string::npos)
      return error("it has no vDSO, in which sonde would make its system calls");
    return RemoteCalls{thread, sandbox, program.vdso + found};
  }

  Result<uint64_t> map(uint64_t address, uint64_t size, int protection) const {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address != 0 ? MAP_FIXED : 0);
    return call(SYS_mmap, {static_cast<long>(address), static_cast<long>(size), protection, flags, -1, 0});
  }
  void unmap(uint64_t address, uint64_t size) const {
    [[maybe_unused]] const Result<uint64_t> done =
        call(SYS_munmap, {static_cast<long>(address), static_cast<long>(size)});
  }

 private:
  RemoteCalls(TracedThread& thread, const SandboxCopy& sandbox, uint64_t instruction)
      : thread_(&thread), sandbox_(&sandbox), instruction_(instruction) {}

  Result<uint64_t> call(long number, const std::array<long, 6>& arguments) const {
    if (!sandbox_->allows(number, arguments, instruction_ + port::kSystemCallSize))
      return error("its seccomp filter forbids mapping sonde's code");
    const int64_t result = TRY(thread_->make_system_call(instruction_, number, arguments));
    if (result < 0) return os_error(static_cast<int>(-result), "it cannot map sonde's code");
    return static_cast<uint64_t>(result);
  }

  TracedThread* thread_;
  const SandboxCopy* sandbox_;
  uint64_t instruction_;
};

Result<void> map_parts(const RemoteCalls& calls, const AgentImage& image, uint64_t base) {
  const Segment& data = data_segment(image.elf);
  const uint64_t data_start = data.address & -port::kPageSize;
  TRY(calls.map(base - kAgentStackSize, kAgentStackSize, PROT_READ | PROT_WRITE));
  TRY(calls.map(base, data_start, PROT_READ | PROT_EXEC));
  TRY(calls.map(base + data_start, page_after(data.address + data.size) - data_start,
                PROT_READ | PROT_WRITE));
  return {};
}

}  // namespace

Result<AgentImage> AgentImage::read(const Fd& file) {
  AgentImage image{TRY(reopen(file, "sonde-agent"))};
  const std::vector<Symbol> symbols = image.elf.symbols(SHT_SYMTAB);
  const auto address_of = [&](std::string_view name) {
    const auto found = std::ranges::find(symbols, name, &Symbol::name);
    INVARIANT(found != symbols.end());
    return found->address;
  };
  image.control = address_of("sonde_control");
  image.obey = address_of("sonde_obey");
  image.start_program = address_of("sonde_start_program");
  image.stateless = address_of("sonde_stateless");
  image.outside_scope = address_of("sonde_outside_scope");
  image.finish_transfer = address_of("sonde_finish_transfer");
  image.after_system_call = address_of("sonde_after_system_call");
  image.take_thunk = address_of("sonde_take_thunk");
  image.jump_to_thunk = address_of("sonde_jump_to_thunk");
  image.skip_thunk = address_of("sonde_skip_thunk");
  image.skip_thunk_end = address_of("sonde_skip_thunk_end");
  image.thunk_template = address_of("sonde_thunk_template");
  image.thunks = address_of("sonde_thunks");
  return image;
}

std::vector<CodeMapping> InjectedAgent::find_all(std::span<const CodeMapping> mappings) {
  std::vector<CodeMapping> found;
  std::ranges::copy_if(mappings, std::back_inserter(found), [](const CodeMapping& mapping) {
    return mapping.offset == 0 && mapping.path == "/memfd:sonde-agent";
  });
  return found;
}

// The first page has the build ID.
Result<InjectedAgent> InjectedAgent::at(const AgentImage& image, pid_t pid, uint64_t base) {
  RemoteMemory memory = TRY(RemoteMemory::open(pid));
  const Bytes headers = image.elf.segments().front().bytes;
  const Result<std::vector<uint8_t>> found = memory.read_array<uint8_t>(base, headers.size());
  if (!found || !std::ranges::equal(*found, headers)) return Error{"it has no agent of this sonde's", ESRCH};
  return InjectedAgent{image, pid, std::move(memory), base};
}

Result<InjectedAgent> InjectedAgent::load(const AgentImage& image, pid_t pid, TracedThread& thread,
                                          const StartedProgram& program, const SandboxCopy& sandbox,
                                          uint64_t reused) {
  InjectedAgent agent{image, pid, TRY(RemoteMemory::open(pid)), reused};
  if (reused != 0) {
    TRY(agent.copy_image(true));
    return agent;
  }
  const RemoteCalls calls = TRY(RemoteCalls::create(agent.memory_, thread, program, sandbox));
  agent.base_ = TRY(calls.map(0, whole_span(image), PROT_NONE)) + kAgentStackSize;
  Result<void> loaded = map_parts(calls, image, agent.base_);
  if (loaded) loaded = agent.copy_image(false);
  if (loaded) return agent;
  agent.unload(thread, program, sandbox);
  return loaded.error();
}

void InjectedAgent::unload(TracedThread& thread, const StartedProgram& program,
                           const SandboxCopy& sandbox) const {
  if (const Result<RemoteCalls> calls = RemoteCalls::create(memory_, thread, program, sandbox))
    calls->unmap(base_ - kAgentStackSize, whole_span(*image_));
}

// The thunks' code is most of the file, and is left out, since the agent maps that from a file of sonde's.
Result<void> InjectedAgent::copy_image(bool is_reused) const {
  const ElfFile& elf = image_->elf;
  const Segment& data = data_segment(elf);
  const auto copy = [&](uint64_t start, uint64_t end) {
    return memory_.write_bytes(base_ + start, elf.contents().data() + start, end - start);
  };
  std::vector<uint8_t> variables(data.bytes.begin(), data.bytes.end());
  if (is_reused) {
    // The previous run has changed one instruction, and all the variables.
    TRY(copy(image_->take_thunk, image_->jump_to_thunk));
    variables.resize(data.size);
    const uint64_t kept = image_->control + offsetof(Control, thunks);
    TRY(memory_.read_bytes(base_ + kept, &variables[kept - data.address], sizeof(agent::ThunkAreaState)));
  } else {
    TRY(copy(0, image_->thunk_template));
    TRY(copy(image_->thunk_template + THUNK_TEMPLATE_SIZE, data.file_offset));
  }
  for (const Pointer& pointer : elf.relocated_pointers()) {
    const uint64_t value = base_ + pointer.value;
    std::memcpy(&variables.at(pointer.address - data.address), &value, sizeof value);
  }
  return memory_.write_bytes(base_ + data.address, variables.data(), variables.size());
}

Result<Control> InjectedAgent::first_control(const RunIdentity& run, const StartedProgram& program,
                                             const SandboxCopy& sandbox) const {
  Control first = TRY(control());
  first.keeper = ::getpid();
  first.credentials = run.credentials;
  first.proof = run.proof;
  first.filters = base_ - kAgentStackSize;
  first.vdso = program.vdso;
  first.debug_slot = program.debug_slot;
  first.residence = agent::Residence::in_use;
  const std::string filters = sandbox.text();
  TRY(memory_.write_bytes(first.filters, filters.c_str(), filters.size() + 1));
  return first;
}

Result<void> InjectedAgent::start(TracedThread& thread, const RunIdentity& run, const StartedProgram& program,
                                  const SandboxCopy& sandbox) const {
  TRY(memory_.write(base_ + image_->control, TRY(first_control(run, program, sandbox))));
  return carry_out(thread, agent::Order::start);
}

Result<void> InjectedAgent::start_with_program(TracedThread& thread, const RunIdentity& run,
                                               const StartedProgram& program,
                                               const SandboxCopy& sandbox) const {
  Control first = TRY(first_control(run, program, sandbox));
  first.program_entry = thread.registers().pc();
  first.objects[first.object_count++] = place_of(program.executable);
  if (program.loader) first.objects[first.object_count++] = place_of(*program.loader);
  first.delicate_steps = 1;
  first.is_patched = 1;
  TRY(memory_.write(base_ + image_->control, first));
  thread.registers().aim_at_code(base_ + image_->start_program, thread.registers().sp());
  return {};
}

Result<agent::AddressRange> InjectedAgent::map_plan(TracedThread& thread, const LinkedObject& object) const {
  TRY(memory_.write(base_ + image_->control + offsetof(Control, objects), place_of(object)));
  TRY(carry_out(thread, agent::Order::map_plan));
  return TRY(control()).mapped_stubs;
}

Result<void> InjectedAgent::carry_out(TracedThread& thread, agent::Order order) const {
  const uint64_t shared = base_ + image_->control;
  TRY(memory_.write(shared + offsetof(Control, order), order));
  TRY(memory_.write(shared + offsetof(Control, is_done), uint32_t{0}));
  TRY(thread.run(base_ + image_->obey, base_, [&] {
    const Result<uint32_t> is_done = memory_.read<uint32_t>(shared + offsetof(Control, is_done));
    return !is_done || *is_done != 0;
  }));
  const Control outcome = TRY(control());
  if (outcome.has_failed != 0) return Error{std::string{describe_install_fault(outcome.fault)}};
  return {};
}

Result<void> InjectedAgent::mark_as_patched() const {
  return memory_.write(base_ + image_->control + offsetof(Control, is_patched), uint32_t{1});
}

Result<void> InjectedAgent::set_residence(agent::Residence residence) const {
  return memory_.write(base_ + image_->control + offsetof(Control, residence), residence);
}

}  // namespace sonde::patch
