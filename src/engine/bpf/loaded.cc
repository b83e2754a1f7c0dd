#include "engine/bpf/loaded.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/text.h"
#include "ir/prefault.h"

namespace sonde::bpf {
namespace {

std::pair<bpf_prog_type, bpf_attach_type> type_of(Hook hook) {
  switch (hook) {
    case Hook::raw_tracepoint: return {BPF_PROG_TYPE_RAW_TRACEPOINT, {}};
    case Hook::tracepoint:
    case Hook::system_call_entry_event:
    case Hook::system_call_exit_event: return {BPF_PROG_TYPE_TRACEPOINT, {}};
    case Hook::perf_event: return {BPF_PROG_TYPE_PERF_EVENT, {}};
    case Hook::probe: return {BPF_PROG_TYPE_KPROBE, {}};
    case Hook::kprobe_multi: return {BPF_PROG_TYPE_KPROBE, BPF_TRACE_KPROBE_MULTI};
    case Hook::uprobe_multi: return {BPF_PROG_TYPE_KPROBE, kUprobeMultiAttachment};
    case Hook::function_entry: return {BPF_PROG_TYPE_TRACING, BPF_TRACE_FENTRY};
    case Hook::function_exit: return {BPF_PROG_TYPE_TRACING, BPF_TRACE_FEXIT};
    case Hook::system_call: return {BPF_PROG_TYPE_TRACING, BPF_TRACE_RAW_TP};
  }
  return {};
}

Result<Fd> map_constants(const ir::Program& program, const Linkage& linkage) {
  std::vector<int64_t> words = program.constants;
  bool needed = false;
  for (const ir::Instruction& one : program.instructions) {
    needed |= one.op == ir::Op::table_word || one.op == ir::Op::text_pick || one.op == ir::Op::insert;
    if (one.op == ir::Op::insert)
      words.resize(std::max(
          words.size(), program.constants.size() + linkage.tables[static_cast<size_t>(one.a.value)].words));
  }
  if (!needed) return Fd{};
  Fd map = TRY(create_map(BPF_MAP_TYPE_ARRAY, "constants", 4, words.size() * 8, 1));
  const uint32_t index = 0;
  if (bpf_map_update_elem(map.get(), &index, words.data(), BPF_ANY) != 0)
    return os_error(errno, "cannot fill a handler's constants");
  return map;
}

// The kernel lets a program take a function's address, as bpf_loop needs, only if BTF describes its
// functions.
struct FunctionTypes {
  std::unique_ptr<btf, void (*)(btf*)> types{btf__new_empty(), btf__free};
  std::vector<bpf_func_info> functions;

  Result<void> load(const Assembled& assembled) {
    const int prototype =
        btf__add_func_proto(types.get(), btf__add_int(types.get(), "long", 8, BTF_INT_SIGNED));
    const int handler = btf__add_func(types.get(), "sonde", BTF_FUNC_STATIC, prototype);
    const int body = btf__add_func(types.get(), "sonde_loop", BTF_FUNC_STATIC, prototype);
    for (const uint32_t start : assembled.functions)
      functions.push_back({start, static_cast<uint32_t>(start == 0 ? handler : body)});
    if (btf__load_into_kernel(types.get()) != 0)
      return explain_bpf_failure(errno, "describe a handler to the kernel");
    return {};
  }
};

RegisterSet registers_read_by(const ir::Program& program) {
  RegisterSet registers;
  for (const ir::Instruction& one : program.instructions) {
    const auto input = static_cast<ir::Input>(one.detail);
    const bool reads_register = one.op == ir::Op::input && (input == ir::Input::machine_register ||
                                                            input == ir::Input::program_register);
    const auto number = static_cast<size_t>(one.a.value);
    if (reads_register && number < registers.size()) registers.set(number);
  }
  return registers;
}

Error report_rejection(int code, const std::string& log) {
  std::error_code ignored;
  std::string path = std::filesystem::temp_directory_path(ignored) / "sonde-verifier-XXXXXX.log";
  const Fd file{::mkostemps(path.data(), 4, O_CLOEXEC)};
  const bool saved = file && write_all(file.get(), log, path);
  std::vector<std::string_view> lines = split(trimmed(log), '\n');
  if (lines.size() > 1 && lines.back().starts_with("processed ")) lines.pop_back();
  return error("the kernel's verifier refused a handler, which is a bug in sonde: {}. Please report it{}",
               describe_os_error(code, lines.back()).message, saved ? ", with the log in " + path : "");
}

}  // namespace

Result<Loaded> Loaded::load(const ir::Program& handler, Hook hook, const Maps& maps, TypedFunction function,
                            const std::optional<ReturnLayout>& returns) {
  Linkage linkage = maps.linkage(hook);
  linkage.returns = returns;
  Loaded loaded = TRY(load_one(handler, std::move(linkage), function));
  if (hook != Hook::probe && hook != Hook::uprobe_multi && hook != Hook::tracepoint) return loaded;
  if (std::optional<Loaded> prefault = load_prefault_program(handler, hook, maps))
    loaded.prefault_ = std::make_unique<Loaded>(*std::move(prefault));
  return loaded;
}

std::optional<Loaded> Loaded::load_prefault_program(const ir::Program& handler, Hook hook, const Maps& maps,
                                                    TypedFunction function) {
  const std::optional<ir::Program> prefault = ir::prefault_program_of(handler);
  if (!prefault) return std::nullopt;
  Linkage linkage = maps.linkage(hook);
  linkage.may_sleep = true;
  Result<Loaded> loaded = load_one(*prefault, std::move(linkage), function);
  return loaded ? std::optional{loaded.take()} : std::nullopt;
}

Result<Loaded> Loaded::load_one(const ir::Program& program, Linkage linkage, TypedFunction function,
                                Integers integers) {
  const Hook hook = linkage.hook;
  const Layout layout = TRY(lay_out(program, integers));
  Loaded loaded;
  const Fd constants = TRY(map_constants(program, linkage));
  loaded.scratch_size_ = layout.scratch_size;
  loaded.slots_ = static_cast<uint32_t>(linkage.slots());
  loaded.has_scratch_per_cpu_ = layout.has_scratch_per_cpu();
  if (layout.scratch_size != 0)
    loaded.scratch_ =
        TRY(loaded.has_scratch_per_cpu_
                ? create_map(BPF_MAP_TYPE_PERCPU_ARRAY, "scratch", 4, layout.scratch_size, loaded.slots_)
                : create_map(BPF_MAP_TYPE_ARRAY, "scratch", 4, layout.scratch_size,
                             loaded.slots_ * possible_cpus()));
  loaded.can_return_ = linkage.returns.has_value();
  loaded.registers_read_ = registers_read_by(program);
  linkage.constants = constants.get();
  linkage.scratch = loaded.scratch_.get();
  const Assembled assembled = TRY(generate(program, layout, linkage));

  const bpf_prog_type type = type_of(hook).first;
  bpf_prog_load_opts options{sizeof options};
  options.expected_attach_type = type_of(hook).second;
  options.prog_flags = linkage.may_sleep ? BPF_F_SLEEPABLE : 0;
  options.attach_btf_id = function.id;
  options.attach_btf_obj_fd = static_cast<uint32_t>(function.module_types);
  FunctionTypes described;
  if (assembled.functions.size() > 1) {
    TRY(described.load(assembled));
    options.prog_btf_fd = static_cast<uint32_t>(btf__fd(described.types.get()));
    options.func_info = described.functions.data();
    options.func_info_cnt = static_cast<uint32_t>(described.functions.size());
    options.func_info_rec_size = sizeof(bpf_func_info);
  }
  const auto try_load = [&] {
    return bpf_prog_load(type, "sonde", "Dual MIT/GPL", assembled.instructions.data(),
                         assembled.instructions.size(), &options);
  };
  const int descriptor = try_load();
  loaded.program_ = Fd{descriptor};
  if (loaded.program_) return loaded;
  if (descriptor == -E2BIG && integers == Integers::in_registers)
    return load_one(program, std::move(linkage), function, Integers::in_scratch);
  if (descriptor == -EMFILE || descriptor == -ENFILE || linkage.may_sleep)
    return explain_bpf_failure(-descriptor, "load a BPF program");
  // If the verifier refused the emulated return, try again without it.
  if (std::exchange(linkage.returns, std::nullopt))
    return load_one(program, std::move(linkage), function, integers);
  if (function.id != 0 && hook != Hook::system_call)
    return os_error(-descriptor, "cannot attach through BTF");

  std::string log(size_t{16} << 20, '\0');
  options.log_level = 1;
  options.log_buf = log.data();
  options.log_size = static_cast<uint32_t>(log.size() - 1);
  const Fd again{try_load()};
  log.resize(log.find('\0'));
  // A kernel in lockdown hides the helpers that read its memory.
  const bool forbidden = log.empty() || log.find("unknown func bpf_probe_read_kernel") != std::string::npos ||
                         log.find("cannot use helper bpf_probe_read_kernel") != std::string::npos;
  return forbidden ? explain_bpf_failure(log.empty() ? -descriptor : EPERM, "load a BPF program")
                   : report_rejection(-descriptor, log);
}

Result<void> Loaded::run(Words words) const {
  bpf_test_run_opts options{sizeof options};
  options.ctx_in = words.empty() ? nullptr : words.data();
  options.ctx_size_in = static_cast<uint32_t>(words.size_bytes());
  if (bpf_prog_test_run_opts(program_.get(), &options) != 0)
    return explain_bpf_failure(errno, "run a BPF program");
  return {};
}

uint64_t Loaded::misses() const {
  bpf_prog_info details{};
  uint32_t size = sizeof details;
  bpf_obj_get_info_by_fd(program_.get(), &details, &size);
  uint64_t total = details.recursion_misses;
  const size_t copies = has_scratch_per_cpu_ ? possible_cpus() : 1;
  std::vector<uint64_t> words(scratch_size_ / 8 * copies);
  for (uint32_t last = slots_ - 1; scratch_ && bpf_map_lookup_elem(scratch_.get(), &last, words.data()) == 0;
       last += slots_) {
    for (size_t at = kScratchMisses.offset / 8; at < words.size(); at += scratch_size_ / 8)
      total += words[at];
  }
  return total;
}

}  // namespace sonde::bpf
