#include "engine/bpf/record_ring.h"

#include <unistd.h>

#include "base/mapping.h"

namespace sonde::bpf {
namespace {

std::atomic_ref<uint64_t> position_in(const std::shared_ptr<void>& page) {
  return std::atomic_ref{*static_cast<uint64_t*>(page.get())};
}

Result<std::shared_ptr<void>> map_pages(int ring, size_t offset, size_t size, int protection) {
  if (std::shared_ptr<void> pages = map_shared(ring, size, protection, offset)) return pages;
  return os_error(errno, "cannot map the ring of events");
}

}  // namespace

// The kernel maps a page with the reader's position, one with the writers', and then the data twice over, so
// that no record wraps around.
Result<std::unique_ptr<RecordRing>> RecordRing::create(Maps& maps, size_t bytes, const Btf& types,
                                                       const ir::RecordOptions& options) {
  const auto page = static_cast<size_t>(::getpagesize());
  auto made = std::make_unique<RecordRing>();
  made->tallies_ = TRY(maps.add({.name = "tallies", .words = ir::Ring::kTallyKinds}));
  made->counts_ = maps.shared_row(made->tallies_);
  const int ring = TRY(maps.open_records(bytes));
  made->bytes_ = bytes;
  if (options.has_stacks()) made->stacks_ = TRY(StackWriter::create(maps, types, options));
  made->own_page_ = TRY(map_pages(ring, 0, page, PROT_READ | PROT_WRITE));
  made->kernel_pages_ = TRY(map_pages(ring, page, page + 2 * bytes, PROT_READ));
  made->data_ = static_cast<char*>(made->kernel_pages_.get()) + page;
  return made;
}

std::span<const int64_t> RecordRing::next() {
  if (read_ == written_ || read_ - released_ > bytes_ / 16) {
    released_ = read_;
    position_in(own_page_).store(released_, std::memory_order_release);
    written_ = position_in(kernel_pages_).load(std::memory_order_acquire);
  }
  if (read_ == written_) return {};
  char* header = data_ + (read_ & (bytes_ - 1));
  const uint32_t size = std::atomic_ref{*reinterpret_cast<uint32_t*>(header)}.load(std::memory_order_acquire);
  if ((size & BPF_RINGBUF_BUSY_BIT) != 0) return {};
  read_ += BPF_RINGBUF_HDR_SZ + size;
  return {reinterpret_cast<const int64_t*>(header + BPF_RINGBUF_HDR_SZ), size / 8};
}

uint64_t RecordRing::reserved() const { return position_in(kernel_pages_).load(std::memory_order_acquire); }

Losses RecordRing::losses() const {
  return ir::losses_of(
      [&](ir::Ring::Tally which) { return static_cast<uint64_t>(counts_[static_cast<size_t>(which)]); });
}

}  // namespace sonde::bpf
