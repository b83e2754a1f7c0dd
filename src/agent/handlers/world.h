// What a handler sees of the process that it runs in.
#pragma once

#include "agent/calls/thread.h"
#include "ir/core/native.h"

namespace sonde::agent {

extern const ir::Routines kHookRoutines;

// The world of ir/core/native.h, in a hook. A system call that a seccomp filter forbids makes a read fail.
class World : public ir::NativeContext {
 public:
  // `saved` is null at the end of a call that did not return. `inputs` are what ir::Input::word yields.
  // Without a `thread`, which must have a record, the world finds it if the handler needs it.
  World(const Handler& handler, const Registers* saved, const int64_t* inputs, Thread* thread = nullptr,
        int64_t* event_buffer = nullptr)
      : NativeContext{&kHookRoutines, saved, inputs, handler.schema, event_buffer},
        handler_(&handler),
        thread_(thread) {}

  void move_to(const Handler& handler, const Registers& saved) {
    handler_ = &handler;
    registers = &saved;
  }

  // Runs a part of the Handler, with a frame of at least its size.
  void run(HandlerCode code, int64_t* frame) {
    event_size_ = 0;
    was_denied_ = false;
    reinterpret_cast<ir::NativeHandler>(address_of(handler_) + code.entry)(this, frame);
  }

  // The words in the event buffer that the latest run wants sent. It is for the caller to send them.
  size_t event_size() const { return event_size_; }
  // Whether a sandbox has kept something from the latest run.
  bool was_denied() const { return was_denied_; }

  // A trace takes the thread's name from its record, which saves a system call at each event.
  void take_name_from(const ThreadRecord& record) { name_ = record.name; }

  int64_t input(ir::Input input, int64_t which);
  int64_t now_ns();
  bool read(uint64_t address, void* to, size_t bytes);
  int64_t read_string(uint64_t address, char* to, size_t most);
  void read_name(char* to);
  size_t read_stack(int64_t* to, size_t most);
  bool emit(const int64_t* /*event*/, size_t count) {
    event_size_ = count;
    return true;
  }

 private:
  int64_t special_register(int64_t number) const;
  Thread* thread() { return thread_ != nullptr ? thread_ : thread_ = recording_thread(); }
  int64_t fact(ir::ProcessFact which);

  const Handler* handler_;
  Thread* thread_;
  const char* name_ = nullptr;
  size_t event_size_ = 0;
  bool was_denied_ = false;
};

}  // namespace sonde::agent
