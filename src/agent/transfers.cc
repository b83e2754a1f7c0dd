// Finishes a read or write that sonde's sampler has cut short.
//
// To the kernel, ptrace's interrupt is like a signal: a blocking transfer that has moved some of its bytes
// returns that count instead of waiting for the rest. A program that gets no signals need not expect that. So
// sonde sends the thread here, where the same system call moves the rest, and the program sees the sum.
#include <sys/socket.h>
#include <sys/uio.h>

#include "agent/system/system.h"

namespace sonde::agent {
namespace {

constexpr size_t kLargestTransfer = 0x7ffff000;  // The kernel's, for one call.

class Transfer {
 public:
  Transfer(long number, const long* arguments, size_t done) : number_(number), done_(done) {
    for (int i = 0; i < 6; ++i) words_[i] = arguments[i];
  }

  long finish() {
    switch (number_) {
      case SYS_getrandom: move_buffer(0, 1); break;
      case SYS_sendfile: move_between_files(3); break;
      case SYS_copy_file_range: move_between_files(4); break;
      // Only pipes, sockets and devices come here, which take no notice of an offset.
      case SYS_preadv:
      case SYS_preadv2:
      case SYS_pwritev2:
      case SYS_readv:
      case SYS_writev: move_vector(); break;
      case SYS_sendmsg:
      case SYS_recvmsg: move_message(); break;
      default: move_buffer(1, 2);
    }
    return static_cast<long>(done_);
  }

 private:
  // Moves what is left of each part. `aim` puts the next piece in the call's arguments.
  template <typename Aim>
  void move_parts(const iovec* parts, size_t count, Aim aim) {
    size_t before = 0;
    for (size_t i = 0; i < count; before += parts[i++].iov_len) {
      while (done_ - before < parts[i].iov_len) {
        if (done_ >= kLargestTransfer) return;
        const size_t offset = done_ - before;
        piece_ = {static_cast<char*>(parts[i].iov_base) + offset, parts[i].iov_len - offset};
        aim();
        const Transferred moved = sys_transfer(number_, words_);
        if (moved.result <= 0) return;
        done_ += moved.result;
        if (static_cast<size_t>(moved.result) < piece_.iov_len && !moved.was_cut_short) return;
      }
    }
  }

  void move_buffer(int address, int size) {
    const iovec whole{pointer_to<void>(words_[address]), static_cast<size_t>(words_[size])};
    move_parts(&whole, 1, [&] {
      words_[address] = as_word(piece_.iov_base);
      words_[size] = as_word(piece_.iov_len);
    });
  }

  // The kernel has advanced the files' offsets.
  void move_between_files(int size) {
    const iovec whole{nullptr, static_cast<size_t>(words_[size])};
    move_parts(&whole, 1, [&] { words_[size] = as_word(piece_.iov_len); });
  }

  void move_vector() {
    move_parts(pointer_to<const iovec>(words_[1]), words_[2], [&] {
      words_[1] = as_word(&piece_);
      words_[2] = 1;
    });
  }

  // The message's address and control data were transferred with its first bytes.
  void move_message() {
    const msghdr& whole = *pointer_to<const msghdr>(words_[1]);
    msghdr rest{nullptr, 0, &piece_, 1, nullptr, 0, 0};
    move_parts(whole.msg_iov, whole.msg_iovlen, [&] { words_[1] = as_word(&rest); });
  }

  long number_;
  long words_[6];
  size_t done_;
  iovec piece_{};
};

// A datagram is whole however short it is, and descriptors end a stream's message early.
bool may_receive_more(long number, const long* arguments) {
  if (number == SYS_recvmsg && pointer_to<const msghdr>(arguments[1])->msg_controllen != 0) return false;
  int type = 0;
  socklen_t size = sizeof type;
  sys(SYS_getsockopt, arguments[0], SOL_SOCKET, SO_TYPE, &type, &size);
  return type == SOCK_STREAM;
}

}  // namespace

extern "C" long sonde_on_finish_transfer(long number, const long* arguments, long done) {
  if ((number == SYS_recvfrom || number == SYS_recvmsg) && !may_receive_more(number, arguments)) return done;
  return Transfer{number, arguments, static_cast<size_t>(done)}.finish();
}

}  // namespace sonde::agent
