#include "machine.h"

#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cstring>

#include "base/clock.h"
#include "base/process_memory.h"

namespace sonde::ir {

std::vector<int64_t> Machine::run(const Program& program, std::span<const int64_t> words) {
  std::vector<int64_t> frame(program.frame.size());
  words_ = words;
  event_buffer_.resize(program.event_room());
  interpret(program.code(), frame.data(), *this);
  return frame;
}

int64_t Machine::input(Input input, int64_t which) const {
  switch (input) {
    case Input::word: return which < std::ssize(words_) ? words_[static_cast<size_t>(which)] : 0;
    case Input::ids: return int64_t{::getpid()} << 32 | ::gettid();
    case Input::user: return ::getuid();
    case Input::cpu: return ::sched_getcpu();
    case Input::time: return KernelClock::now_ns();
    default: return 0;
  }
}

bool Machine::read(uint64_t address, void* to, size_t size) {
  return read_process(::getpid(), address, to, size) == size;
}

bool Machine::read_text(uint64_t address, char* to, size_t capacity) {
  const size_t size = read_process(::getpid(), address, to, capacity);
  return size == capacity || std::memchr(to, 0, size) != nullptr;
}

void Machine::read_name(char* to) { ::prctl(PR_GET_NAME, to); }

int64_t* Machine::find(size_t table, const int64_t* key, size_t words, bool make) {
  const Table& shape = tables_[table];
  Rows& rows = rows_[table];
  std::vector<int64_t> whole{key, key + words};
  if (const auto found = rows.find(whole); found != rows.end()) return found->second.data();
  const bool may_make = shape.kind == Table::Kind::array ? static_cast<uint64_t>(*key) < shape.capacity
                                                         : make && rows.size() < shape.capacity;
  return may_make ? rows.try_emplace(std::move(whole), shape.words).first->second.data() : nullptr;
}

}  // namespace sonde::ir
