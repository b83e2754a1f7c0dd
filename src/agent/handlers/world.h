// What a handler sees of the process that it runs in.
#pragma once

#include <linux/prctl.h>
#include <sys/uio.h>

#include "agent/calls/thread.h"
#include "ir/core/interpreter.h"

namespace sonde::agent {

// The interpreter's environment. It has no tables and sends no events. A forbidden system call fails a read.
class World {
 public:
  World(const Registers* registers, const int64_t* words, long tid = 0)
      : registers_(registers), words_(words), tid_(tid) {}

  int64_t input(ir::Input input, int64_t which) {
    if (input == ir::Input::machine_register) return static_cast<int64_t>(registers_->by_dwarf_number(which));
    if (input == ir::Input::word) return words_[which];
    if (input == ir::Input::ids) {
      const Ids ids = present_ids();
      return int64_t{ids.pid} << 32 | ids.tid;
    }
    uint32_t cpu = 0;
    return input == ir::Input::user ? ask(SYS_getuid) : ask(SYS_getcpu, &cpu, 0, 0) + cpu;
  }

  bool read(uint64_t address, void* to, size_t size) { return read_some(address, to, size) == size; }

  bool read_text(uint64_t address, char* to, size_t capacity) {
    const size_t size = read_some(address, to, capacity);
    for (size_t i = 0; i < size; ++i) {
      if (to[i] == '\0') return true;
    }
    return size == capacity;
  }

  static void read_name(char* to) {
    if (sys(SYS_prctl, PR_GET_NAME, to) != kForbidden) return;
    if (const Thread* thread = recording_thread())
      __builtin_memcpy(to, thread->record->name, sizeof thread->record->name);
  }

  static int64_t* find(size_t, const int64_t*, size_t, bool) { return nullptr; }
  static void erase(size_t, const int64_t*, size_t) {}
  static bool emit(const int64_t*, size_t) { return false; }
  int64_t* event_buffer() { return &no_event_buffer_; }

  bool was_denied() const { return denied_; }

 private:
  template <typename... Args>
  long ask(long number, Args... args) {
    const long result = sys(number, args...);
    denied_ |= result == kForbidden;
    return result;
  }

  // A vfork child has its parent's state, and ids of its own.
  static Ids present_ids() {
    const Thread* thread = recording_thread();
    const Ids own = own_ids();
    return thread != nullptr && thread->own_ids == own ? thread->ids : outer_ids(own);
  }

  // Reads through the kernel, since another thread could unmap the memory between any check and a load.
  size_t read_some(uint64_t address, void* to, size_t size) {
    const iovec local{to, size};
    const iovec remote{pointer_to<void>(address), size};
    const long got = ask(SYS_process_vm_readv, tid_ != 0 ? tid_ : own_tid(), &local, 1, &remote, 1, 0);
    return got > 0 ? static_cast<size_t>(got) : 0;
  }

  const Registers* registers_;
  const int64_t* words_;
  int64_t no_event_buffer_ = 0;
  long tid_;
  bool denied_ = false;
};

// Runs the handler, and copies its first `count` variables, or as many as it has, to `outputs`.
template <typename AnyWorld>
void run_handler(const Handler& handler, AnyWorld& world, int64_t* outputs, uint32_t count) {
  auto* frame = static_cast<int64_t*>(__builtin_alloca(handler.frame_words * sizeof(int64_t)));
  for (uint32_t i = 0; i < handler.frame_words; ++i) static_cast<volatile int64_t*>(frame)[i] = 0;
  ir::interpret({reinterpret_cast<const ir::Instruction*>(&handler + 1), handler.instructions,
                 pointer_to<const int64_t>(address_of(&handler) + handler.constants), handler.event_limit},
                frame, world);
  for (uint32_t i = 0; i < count && i < handler.frame_words; ++i) outputs[i] = frame[i];
}

}  // namespace sonde::agent
