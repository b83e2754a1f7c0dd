#include "engine/ptrace/handlers.h"

#include <sys/ptrace.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/process_memory.h"
#include "base/text.h"
#include "engine/ptrace/descriptors.h"
#include "port/machine.h"
#include "symbols/code/calling_convention.h"
#include "symbols/code/instruction.h"

namespace sonde::ptrace {
namespace {

using ir::Input;
using ir::Int;

// A chunk with this key holds a descriptor's number. What that leads to is added as the record is sent.
constexpr int64_t kWantedDescriptor = -1;

struct Platform : ir::SyscallPlatform {
  Platform() {
    threads = {.number = 0, .kind = ir::Table::Kind::hash, .words = kThreadWords};
    tallies = {.number = 1, .words = ir::Ring::kTallyKinds};
  }
  Int write_check(ir::Builder& builder, Int /*is_exec*/) const override { return builder.input(Input::ids); }
  Int write_is_foreign_call(ir::Builder& /*builder*/) const override { return 0; }
  void write_descriptor(ir::Builder& builder, Int number) const override {
    ir::add_chunk(builder, kWantedDescriptor, {number});
  }
  void write_new_program(ir::Builder& /*builder*/) const override {}
};

int64_t now() { return KernelClock::now_ns(); }
int64_t ids_of(const Tracee& tracee) { return int64_t{tracee.pid} << 32 | tracee.tid; }

// A thread that has ended keeps the last name that was read.
void update_name(Tracee& tracee) {
  if (!tracee.name_file) tracee.name_file = Fd{::open((proc_folder(tracee.tid) + "/comm").c_str(), O_RDONLY)};
  std::array<char, ir::kNameCapacity> name{};
  const ssize_t size = ::pread(tracee.name_file.get(), name.data(), name.size(), 0);
  if (size <= 0) return;
  name[static_cast<size_t>(size) - 1] = '\0';
  tracee.name = name;
}

int64_t last_cpu(pid_t tid) {
  constexpr size_t kFieldAfterName = 36;
  const std::string status =
      read_setting(fmt::format("{}/task/{}/stat", proc_folder(tid), tid)).value_or(")");
  const std::vector<std::string_view> fields =
      words_of(std::string_view{status}.substr(status.rfind(')') + 1));
  return fields.size() > kFieldAfterName
             ? static_cast<int64_t>(parse_number(fields[kFieldAfterName]).value_or(0))
             : 0;
}

class World {
 public:
  World(Tracee& tracee, int64_t word, int64_t* tallies, int64_t* event_buffer, const Handlers::Send& send)
      : tracee_(tracee), word_(word), tallies_(tallies), event_buffer_(event_buffer), send_(send) {}

  int64_t input(Input input, int64_t which) const {
    struct stat status {};
    switch (input) {
      case Input::machine_register: return static_cast<int64_t>(saved_register(static_cast<uint64_t>(which)));
      case Input::word: return word_;
      case Input::ids: return ids_of(tracee_);
      case Input::time: return now();
      case Input::user: return ::stat(proc_folder(tracee_.tid).c_str(), &status) == 0 ? status.st_uid : 0;
      case Input::cpu: return last_cpu(tracee_.tid);
      default: return 0;
    }
  }

  // The elements of an array are read one by one, so what follows a small read is kept.
  bool read(uint64_t address, void* to, size_t size) {
    if (size > sizeof(int64_t)) return read_some(address, to, size) == size;
    const auto is_kept = [&] { return size <= kept_size_ && address - kept_at_ <= kept_size_ - size; };
    if (!is_kept()) kept_size_ = read_some(kept_at_ = address, kept_.data(), kept_.size());
    if (!is_kept()) return false;
    std::memcpy(to, kept_.data() + (address - kept_at_), size);
    return true;
  }

  // Most strings are short, and the next page may cost a fault.
  bool read_text(uint64_t address, char* to, size_t capacity) const {
    for (size_t done = 0, step = 256; done < capacity; step = port::kPageSize) {
      const size_t size = read_some(address + done, to + done, std::min(step, capacity - done));
      if (size == 0 || std::memchr(to + done, 0, size) != nullptr) return size != 0;
      done += size;
    }
    return true;
  }

  void read_name(char* to) const {
    update_name(tracee_);
    std::ranges::copy(tracee_.name, to);
  }

  int64_t* find(size_t table, const int64_t* /*key*/, size_t /*words*/, bool /*make*/) const {
    return table == 0 ? tracee_.row.data() : tallies_;
  }
  static void erase(size_t /*table*/, const int64_t* /*key*/, size_t /*words*/) {}
  int64_t* event_buffer() const { return event_buffer_; }

  bool emit(const int64_t* words, size_t count) const {
    const std::span record{words, count};
    const bool is_start = (words[ir::record::kHead] & ir::record::kKindMask) == ir::record::kSyscall;
    std::vector<int64_t> longer;
    Snapshot chunks{record.subspan(ir::record::kDetail + 1 + (is_start ? kArgumentWords : 0))};
    while (const std::optional<Chunk> one = chunks.take()) {
      if (one->key == kWantedDescriptor) add_descriptor(longer, tracee_.pid, tracee_.tid, one->as<int32_t>());
    }
    if (!longer.empty()) longer.insert(longer.begin(), record.begin(), record.end());
    send_(longer.empty() ? record : longer);
    return true;
  }

 private:
  uint64_t saved_register(uint64_t number) const {
    for (size_t i = 0; i < kArgumentWords; ++i) {
      if (number == syscall_argument_register(i)) return tracee_.arguments[i];
    }
    if (number == kSyscallNumberRegister) return tracee_.number;
    if (number == port::kStackPointer) return tracee_.stack_pointer;
    return static_cast<uint64_t>(
        ::ptrace(PTRACE_PEEKUSER, tracee_.tid, static_cast<long>(saved_register_offset(number)), nullptr));
  }

  size_t read_some(uint64_t address, void* to, size_t size) const {
    return read_process(tracee_.tid, address, to, size);
  }

  Tracee& tracee_;
  int64_t word_;
  int64_t* tallies_;
  int64_t* event_buffer_;
  const Handlers::Send& send_;
  std::array<char, 2048> kept_;
  uint64_t kept_at_ = 0;
  size_t kept_size_ = 0;
};

}  // namespace

Result<Handlers> Handlers::create(const ir::SyscallSelection& selection) {
  Handlers made;
  made.options_ = selection.options;
  for (size_t group = 0; group < selection.groups.size(); ++group) {
    for (const bool at_end : {false, true}) {
      ir::Program program = TRY(ir::syscall_handler(selection, group, Platform{}, at_end));
      made.event_buffer_.resize(std::max<size_t>(made.event_buffer_.size(), program.event_room()));
      std::vector<ir::Program>& programs = at_end ? made.at_end_ : made.at_start_;
      programs.push_back(std::move(program));
    }
  }
  return made;
}

void Handlers::run(Tracee& tracee, std::optional<int64_t> result, int64_t* tallies, const Send& send) {
  World world{tracee, result.value_or(static_cast<int64_t>(tracee.number)), tallies, event_buffer_.data(),
              send};
  for (const ir::Program& program : result ? at_end_ : at_start_) {
    frame_.assign(program.frame.size(), 0);
    ir::interpret(program.code(), frame_.data(), world);
  }
}

void Handlers::send_notice(Tracee& tracee, ir::record::Kind kind, int64_t detail, std::string_view info,
                           const Send& send) {
  std::vector<int64_t> record{kind, ids_of(tracee), now(), detail};
  if (options_.names) update_name(tracee);
  append_chunk(record, chunk::kThreadName, {tracee.name.data(), tracee.name.size()});
  append_chunk(record, chunk::kSignalInfo, info);
  send(record);
}

}  // namespace sonde::ptrace
