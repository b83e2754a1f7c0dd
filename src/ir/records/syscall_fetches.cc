#include "ir/records/syscall_fetches.h"

#include <sys/socket.h>
#include <ucontext.h>

#include "ir/library.h"
#include "port/machine.h"
#include "symbols/code/calling_convention.h"
#include "symbols/code/instruction.h"

namespace sonde::ir {
namespace {

using decode::Fetch;

// A fetch is two words. These are the fields of the first; the second is Fetch::mask << 32 | Fetch::choice.
enum Shift {
  kHow = 0,
  kArgument = 4,
  kSource = 7,
  kPointedAt = 10,
  kOnError = 11,
  kChooser = 12,
  kUnit = 16,
  kMost = 32
};

constexpr int64_t kMostBytes = decode::kMostElements * 8;
constexpr int64_t kMostStrings = 1 << 20;

int64_t elements_shown(const RecordOptions& options) {
  return std::min(options.buffer_limit, decode::kMostElements);
}

// Emits the loop's body, which decodes one fetch and carries it out.
class Writer {
 public:
  Writer(Builder& builder, const RecordOptions& options, uint32_t kinds, Int result, Int missed)
      : builder_(builder),
        options_(options),
        kinds_(kinds),
        result_(result),
        missed_(missed),
        next_(builder.label()) {}

  void write(Int word, Int condition, const SyscallFetches::Describe& describe) {
    const auto part = [&](Shift shift, uint32_t bits) { return extend(word >> shift, bits, false); };
    how_ = part(kHow, 4);
    unit_ = part(kUnit, 16);
    builder_.when(result_, Condition::not_below, -decode::kMostErrors,
                  [&] { builder_.branch(part(kOnError, 1), Condition::equal, 0, next_); });
    builder_.when(condition, [&] {
      builder_.branch(argument(part(kChooser, 3)) & condition >> 32, Condition::not_equal,
                      extend(condition, 32, false), next_);
    });
    address_ = argument(part(kArgument, 3));
    count_ = argument(part(kSource, 3));
    builder_.when(part(kPointedAt, 1), [&] { builder_.set(count_, read(count_, 4)); });
    builder_.set(count_, extend(count_, 32, false));

    on({Fetch::bytes, Fetch::elements, Fetch::bit_set}, [&] {
      const Int size = builder_.variable(count_ * unit_);
      builder_.when(how_, Condition::equal, Fetch::bit_set, [&] { builder_.set(size, (size + 7) >> 3); });
      copy(address_, at_most(size, word >> kMost));
    });
    on({Fetch::path}, [&] { copy_string(address_, decode::kLongestPath + 1); });
    on({Fetch::string}, [&] { copy_string(address_, options_.buffer_limit + 1); });
    on({Fetch::descriptor, Fetch::descriptors, Fetch::descriptor_pair, Fetch::descriptor_set},
       [&] { write_descriptors(describe); });
    on({Fetch::iovecs, Fetch::message}, [&] {
      builder_.when(how_, Condition::equal, Fetch::message, [&] { write_message(); });
      write_iovecs();
    });
    on({Fetch::strings}, [&] { write_strings(); });
    on({Fetch::string_count, Fetch::entry_count}, [&] { write_count(); });
    on({Fetch::saved_mask}, [&] {
      const Int frame = builder_.input(Input::machine_register, port::kStackPointer);
      check(frame, next_);
      add_memory(builder_, chunk::kSignalInfo, frame + offsetof(ucontext_t, uc_sigmask), 8, 8);
    });
    builder_.place(next_);
  }

 private:
  // Emits one case of the switch on Fetch::how, unless no fetch in the table needs it.
  void on(std::initializer_list<Fetch::How> hows, const std::function<void()>& body) {
    int64_t set = 0;
    for (const Fetch::How how : hows) set |= 1 << how;
    if ((set & kinds_) == 0) return;
    builder_.when(set >> how_ & 1, [&] {
      body();
      builder_.jump(next_);
    });
  }

  // Returns the argument at a run-time index: 0 to 5, decode::kResult for the result, or else the constant 1.
  Int argument(Int index) {
    const Int value = builder_.variable(1);
    const Label found = builder_.label();
    for (size_t i = 0; i <= decode::kResult; ++i) {
      builder_.when(index, Condition::equal, static_cast<int64_t>(i), [&] {
        builder_.set(value, i == decode::kResult
                                ? result_
                                : builder_.input(Input::machine_register,
                                                 static_cast<int64_t>(syscall_argument_register(i))));
        builder_.jump(found);
      });
    }
    builder_.place(found);
    return value;
  }

  Int at_most(Int value, Int most) {
    const Int least = builder_.variable(value);
    builder_.when(least, Condition::above, most, [&] { builder_.set(least, most); });
    return least;
  }

  // A program's pointer must not lead sonde into the kernel.
  void check(Int address, Label bad) {
    builder_.branch(address - chunk::kLowestAddress, Condition::not_below,
                    chunk::kAddressLimit - chunk::kLowestAddress, bad);
  }

  // Emits a read of user memory. It goes to `otherwise` if the address is bad or the page is missing.
  void attempt(Int address, Label otherwise, const std::function<void(Label fault)>& body) {
    const Label fault = builder_.label();
    const Label past = builder_.label();
    check(address, otherwise);
    body(fault);
    builder_.jump(past);
    builder_.place(fault);
    builder_.set(missed_, 1);
    builder_.jump(otherwise);
    builder_.place(past);
  }

  Int read(Int address, size_t size) {
    Int value;
    attempt(address, next_, [&](Label fault) { value = builder_.read(address, size, fault); });
    return value;
  }

  void put_keyed(Int address, const std::function<void(Label fault)>& body) {
    const Label past = builder_.label();
    attempt(address, past, [&](Label fault) {
      builder_.put(address);
      body(fault);
    });
    builder_.place(past);
  }

  void copy(Int address, Int size) {
    const auto most = static_cast<size_t>(
        std::max<int64_t>({kMostBytes, options_.buffer_limit, elements_shown(options_) * 16}));
    put_keyed(address, [&](Label fault) { builder_.put_bytes(address, size, most, fault); });
  }

  void copy_string(Int address, size_t most) {
    put_keyed(address, [&](Label fault) { builder_.put_string(address, most, fault); });
  }

  void write_descriptors(const SyscallFetches::Describe& describe) {
    const Int rounds = builder_.variable(at_most(count_, decode::kMostElements));
    builder_.when(how_, Condition::equal, Fetch::descriptor, [&] { builder_.set(rounds, 1); });
    builder_.when(how_, Condition::equal, Fetch::descriptor_pair, [&] { builder_.set(rounds, 2); });
    builder_.when(how_, Condition::equal, Fetch::descriptors,
                  [&] { builder_.set(rounds, at_most(count_, elements_shown(options_))); });
    builder_.loop(rounds, [&](Int round) {
      const Label skip = builder_.label();
      const Label known = builder_.label();
      const Int number = builder_.variable(address_);
      builder_.branch(how_, Condition::equal, Fetch::descriptor, known);
      builder_.when(how_, Condition::equal, Fetch::descriptor_set, [&] {
        builder_.branch(read(address_ + (round >> 3), 1) >> (round & 7) & 1, Condition::equal, 0, skip);
        builder_.set(number, round);
        builder_.jump(known);
      });
      builder_.set(number, read(address_ + round * unit_, 4));
      builder_.place(known);
      describe(extend(number, 32, true));
      builder_.place(skip);
    });
  }

  // Copies a msghdr with its name and control data, and points address_ and count_ at its iovecs.
  void write_message() {
    const auto field = [&](size_t offset, size_t size = 8) {
      return read(address_ + static_cast<int64_t>(offset), size);
    };
    copy(address_, sizeof(msghdr));
    const Int name_size = at_most(field(offsetof(msghdr, msg_namelen), 4), sizeof(sockaddr_storage));
    copy(field(offsetof(msghdr, msg_name)), name_size);
    const Int control_size = at_most(field(offsetof(msghdr, msg_controllen)), decode::kLongestControl);
    copy(field(offsetof(msghdr, msg_control)), control_size);
    builder_.set(count_, field(offsetof(msghdr, msg_iovlen)));
    builder_.set(address_, field(offsetof(msghdr, msg_iov)));
  }

  // At a call's end, only as many bytes as the result are copied: later buffers may never have been touched.
  void write_iovecs() {
    const Int shown = at_most(count_, elements_shown(options_));
    const Int left = builder_.variable(result_.constant() ? -1 : result_);
    copy(address_, shown * sizeof(iovec));
    builder_.loop(shown, [&](Int round) {
      const Int piece = address_ + round * sizeof(iovec);
      const Int size = at_most(read(piece + offsetof(iovec, iov_len), 8), left);
      builder_.set(left, left - size);
      copy(read(piece, 8), at_most(size, options_.buffer_limit));
    });
  }

  void write_strings() {
    builder_.loop(elements_shown(options_), [&](Int round) {
      const Int pointer = read(address_ + round * 8, 8);
      builder_.branch(pointer, Condition::equal, 0, next_);
      add_chunk(builder_, address_ + round * 8, {pointer});
      copy_string(pointer, options_.buffer_limit + 1);
    });
  }

  void write_count() {
    constexpr int64_t kEntryLength = 16;
    const Label counted = builder_.label();
    const Int total = builder_.variable(0);
    const Int offset = builder_.variable(0);
    check(address_, next_);
    builder_.loop(kMostStrings, [&](Int) {
      const Int step = builder_.variable(8);
      builder_.when(how_, Condition::equal, Fetch::string_count,
                    [&] { builder_.branch(read(address_ + offset, 8), Condition::equal, 0, counted); });
      builder_.when(how_, Condition::equal, Fetch::entry_count, [&] {
        builder_.branch(offset, Condition::not_below, count_, counted);
        builder_.set(step, read(address_ + offset + kEntryLength, 2));
        builder_.branch(step, Condition::equal, 0, counted);
      });
      builder_.set(offset, offset + step);
      builder_.set(total, total + 1);
    });
    builder_.place(counted);
    add_chunk(builder_, address_ + chunk::kCount, {total});
  }

  Builder& builder_;
  const RecordOptions& options_;
  uint32_t kinds_;
  Int result_;
  Int missed_;
  Label next_;
  Int how_, unit_, address_, count_;
};

}  // namespace

void SyscallFetches::add(const Fetch& fetch) {
  int64_t most = kMostBytes;
  if (fetch.how == Fetch::elements)
    most = fetch.unit == 1 ? options_.buffer_limit : elements_shown(options_) * fetch.unit;
  words_.push_back(fetch.how << kHow | fetch.argument << kArgument | fetch.count.source << kSource |
                   fetch.count.is_pointed_at << kPointedAt |
                   (fetch.even_on_error || !fetch.at_end) << kOnError | fetch.chooser << kChooser |
                   int64_t{fetch.unit} << kUnit | most << kMost);
  words_.push_back(static_cast<int64_t>(uint64_t{fetch.mask} << 32 | fetch.choice));
  kinds_ |= 1U << fetch.how;
}

size_t SyscallFetches::event_bytes() const {
  return 3 * (decode::kLongestPath + size_t{options_.buffer_limit}) +
         static_cast<size_t>(elements_shown(options_)) * 96 + (options_.descriptors ? 16 << 10 : 0);
}

Int SyscallFetches::write(Builder& builder, Int first, Int count, Int result,
                          const Describe& describe) const {
  const Int missed = builder.variable(0);
  if (words_.empty()) return missed;
  builder.loop(count, [&](Int round) {
    const Int index = (first + round) * 2;
    const Int word = builder.table_word(words_, index);
    Writer{builder, options_, kinds_, result, missed}.write(word, builder.table_word(words_, index + 1),
                                                            describe);
  });
  return missed;
}

}  // namespace sonde::ir
