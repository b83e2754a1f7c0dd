#include "ir/native/local_handler.h"

#include <sched.h>

#include <cstring>

#include "base/clock.h"
#include "base/process_memory.h"

namespace sonde::ir {
namespace {

// The handler's world, and the effect of its transaction: the events that it has sent.
class LocalWorld : public NativeContext {
 public:
  LocalWorld(const LocalEvent& given, Ring* ring)
      : NativeContext{&kRoutinesOf<LocalWorld>, nullptr, given.words.data(), given.site},
        given_(given),
        ring_(ring) {}

  int64_t input(Input input, int64_t which) const {
    switch (input) {
      case Input::ids: return int64_t{given_.process} << 32 | given_.process;
      case Input::task: return given_.process;
      case Input::user: return given_.facts[ProcessFact::user];
      case Input::process_fact: return given_.facts[static_cast<ProcessFact>(which)];
      case Input::cpu: return ::sched_getcpu();
      default: return 0;
    }
  }

  static int64_t now_ns() { return KernelClock::now_ns(); }

  bool read(uint64_t address, void* to, size_t bytes) const {
    return read_process(given_.process, address, to, bytes) == bytes;
  }

  int64_t read_string(uint64_t address, char* to, size_t most) const {
    const size_t size = read_process(given_.process, address, to, most);
    const size_t length = ::strnlen(to, size);
    return length < size || size == most ? static_cast<int64_t>(length) : -1;
  }

  void read_name(char* to) const { given_.name.copy(to, kNameCapacity - 1); }

  static size_t read_stack(int64_t* /*to*/, size_t /*most*/) { return 0; }

  bool emit(const int64_t* first, size_t count) {
    events_.emplace_back(first, first + count);
    return true;
  }

  void begin_attempt(Transaction& attempt) {
    transaction = &attempt;
    events_.clear();
  }

  // Without room, the handler is not run again. The transaction then commits with nothing in it.
  bool prepare() {
    for (size_t i = 0; ring_ != nullptr && !lacks_room_ && i < events_.size(); ++i) {
      const Ring::Draft draft = ring_->draft(events_[i].data(), events_[i].size());
      lacks_room_ = draft.length == 0;
      if (lacks_room_) return false;
      drafts_.push_back(draft);
    }
    return true;
  }

  void conclude(bool has_committed) {
    for (const Ring::Draft draft : std::exchange(drafts_, {})) {
      if (has_committed) {
        ring_->publish(draft);
      } else {
        ring_->withdraw(draft);
      }
    }
  }

  bool lacks_room() const { return lacks_room_; }

 private:
  const LocalEvent& given_;
  Ring* ring_;
  std::vector<std::vector<int64_t>> events_;
  std::vector<Ring::Draft> drafts_;
  bool lacks_room_ = false;
};

// The sanitizer would look for its own mark before the function.
__attribute__((no_sanitize("undefined"))) void call_handler(void* code, NativeContext& context,
                                                            int64_t* frame) {
  reinterpret_cast<NativeHandler>(code)(&context, frame);
}

}  // namespace

Result<LocalHandler> LocalHandler::create(const Program& program, SharedTables& tables) {
  const NativeCode code = compile_to_machine_code(program, tables.layouts());
  const Fd file = TRY(sealed_memory_file("sonde-handler", code.bytes));
  const size_t size = code.bytes.size();
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_EXEC, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) return os_error(errno, "cannot map a handler's code");
  LocalHandler made;
  made.tables_ = &tables;
  made.code_.reset(start, [size](void* memory) { ::munmap(memory, size); });
  made.entry_ = code.entry;
  made.frame_words_ = code.frame_words;
  made.event_room_ = program.event_room();
  return made;
}

Result<bool> LocalHandler::run(const LocalEvent& event, Ring* ring) const {
  // The frame begins as rubbish in a hook. Here it does too, so that tests would show a variable left
  // uncleared.
  std::vector<int64_t> frame(frame_words_, -1);
  std::vector<int64_t> event_buffer(event_room_);
  LocalWorld world{event, ring};
  world.event = event_buffer.data();
  const auto attempt = [&](Transaction& transaction) {
    world.begin_attempt(transaction);
    if (!world.lacks_room()) call_handler(static_cast<char*>(code_.get()) + entry_, world, frame.data());
  };
  TRY(tables_->transact(attempt, world));
  return !world.lacks_room();
}

}  // namespace sonde::ir
