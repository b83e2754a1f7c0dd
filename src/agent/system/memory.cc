#include "agent/system/memory.h"

#include <sys/resource.h>

#include <cerrno>

#include "agent/system/sandbox.h"

namespace sonde::agent {
namespace {

constexpr size_t kGigabyte = size_t{1} << 30;
constexpr int kPrivate = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
constexpr int kShared = MAP_SHARED | MAP_NORESERVE | MAP_FIXED_NOREPLACE;

std::atomic<uintptr_t> lowest_place;  // map_apart() hands out ranges downwards from here.
uintptr_t top_page;
// The limit that was last read, since a sandbox may forbid reading it again.
std::atomic<size_t> known_limit = SIZE_MAX;
std::atomic<size_t> foreseen_limit = SIZE_MAX;
std::atomic<bool> imports_mlockall;

size_t whole_pages(size_t size) { return (size + kPageSize - 1) & -kPageSize; }

long map_at(uintptr_t place, size_t size, const MapSource& source) {
  const long result = sys(SYS_mmap, place, size, source.protection, source.file < 0 ? kPrivate : kShared,
                          source.file, source.offset);
  if (result >= 0 && source.file >= 0) sys(SYS_madvise, place, size, MADV_DONTDUMP);
  return result;
}

// Chooses where the tables go. Sanitizers allow mappings only within half a terabyte of the libraries. The
// kernel puts a reservation that is too large for the gap above as high as it fits, so a page at the top of
// the region keeps such a one out of the first table's way.
void choose_region() {
  const uintptr_t agent = address_of(&lowest_place) & -kPageSize;
  lowest_place = agent > 1024 * kGigabyte ? agent - 256 * kGigabyte : agent + 16384 * kGigabyte;
  if (map_at(lowest_place, kPageSize, {PROT_NONE}) >= 0) top_page = lowest_place;
}

// Asks for an impossible growth: mremap() fails with EFAULT unless the old range lies in one mapping.
bool is_one_mapping(const char* start, size_t size) {
  return sys(SYS_mremap, start, size, size + 1024 * kGigabyte, 0) == -ENOMEM;
}

// A reserve cannot be given back, and the program may limit its memory only after it has entered the sandbox.
// So if the filter allows that, reserves are sized for a limit that the program might well set.
template <typename Allows>
size_t likely_limit(Allows allows, bool may_map) {
  constexpr size_t kSpareLockedMemory = 2 << 20;  // A part of the usual limit of 8 MiB.
  constexpr size_t kSmallAddressSpace = 32 << 20;
  const auto limit = static_cast<long>(address_of(&known_limit));
  const long locking[6] = {MCL_CURRENT | MCL_FUTURE};
  const long setting[6] = {RLIMIT_AS, limit};
  const long setting_own[6] = {0, RLIMIT_AS, limit};
  if (imports_mlockall && allows(SYS_mlockall, locking)) return kSpareLockedMemory;
  const bool may_set_limit = allows(SYS_setrlimit, setting) || allows(SYS_prlimit64, setting_own);
  return may_map && may_set_limit ? kSmallAddressSpace : SIZE_MAX;
}

template <typename Allows>
Permissions permissions(Allows allows) {
  const auto place = static_cast<long>(lowest_place.load());
  const long mapping[6] = {place, kPageSize, PROT_READ | PROT_WRITE, kPrivate, -1, 0};
  const long advice[6] = {place, kPageSize, MADV_WIPEONFORK};
  const long growth[6] = {place, kPageSize, 2 * kPageSize};
  const bool may_map = allows(SYS_mmap, mapping) && allows(SYS_madvise, advice);
  const bool may_grow = may_map && allows(SYS_mremap, growth);
  return {may_map, may_grow, may_grow ? SIZE_MAX : likely_limit(allows, may_map)};
}

size_t reserved_size(size_t size, Reserve reserve) {
  const size_t share = share_of_limit() / reserve.sharers;
  while (size < reserve.size && 2 * size <= share) size *= 2;
  return size;
}

}  // namespace

size_t share_of_limit() {
  constexpr size_t kShares = 32;
  rlimit space{};
  rlimit data{};
  if (sys(SYS_prlimit64, 0, RLIMIT_AS, nullptr, &space) == 0 &&
      sys(SYS_prlimit64, 0, RLIMIT_DATA, nullptr, &data) == 0)
    known_limit = smaller(space.rlim_cur, data.rlim_cur);
  foresee_limit(present_permissions().likely_limit);
  return smaller(known_limit.load(), foreseen_limit.load()) / kShares;
}

void foresee_locking() { imports_mlockall = true; }

void foresee_limit(size_t limit) {
  if (limit < foreseen_limit) foreseen_limit = limit;
}

Permissions permissions_under(const sock_fprog& filter) {
  return permissions([&](long number, const long* words) { return filter_allows(filter, number, words); });
}

Permissions present_permissions() { return permissions(filters_allow); }

char* map_apart(size_t span, size_t size, const MapSource& source) {
  if (lowest_place == 0) choose_region();
  span = whole_pages(span) + 2 * kPageSize;
  for (size_t leap = kGigabyte; leap + span < lowest_place; leap += leap / 2) {
    const uintptr_t place = lowest_place -= span;
    const long result = map_at(place, size, source);
    if (result != -EEXIST) return result >= 0 ? pointer_to<char>(result) : nullptr;
    // The program has reserved a vast range here.
    lowest_place -= whole_pages(leap);
  }
  return nullptr;
}

void close_region() {
  if (top_page != 0) sys(SYS_munmap, top_page, kPageSize);
}

bool GrowingMap::open(MapSizes sizes, const MapSource& source, uintptr_t place) {
  most_ = whole_pages(sizes.most);
  reserve_ = sizes.reserve;
  const size_t size =
      smaller(present_permissions().may_grow ? sizes.first : reserved_size(sizes.first, reserve_), most_);
  if (place != 0) {
    if (map_at(place, size + kPageSize, source) >= 0) start_ = pointer_to<char>(place);
  } else {
    start_ = map_apart(most_, size + kPageSize, source);
    previous_placed_ = latest_placed_;
    latest_placed_ = this;
  }
  if (start_ != nullptr) size_ = size;
  return start_ != nullptr;
}

void GrowingMap::close() const {
  if (start_ != nullptr) sys(SYS_munmap, start_, size() + kPageSize);
}

bool GrowingMap::grow(size_t size, Need need) {
  if (start_ == nullptr || size > most_ || (need == Need::optional && growth_has_failed_)) return false;
  const size_t allowed = need == Need::optional ? share_of_limit() : SIZE_MAX;
  // After mlockall(), the new pages would be made resident and count against RLIMIT_MEMLOCK.
  sys(SYS_munlock, start_, most_ + kPageSize);
  for (size_t had = size_.load(); had < size; had = size_.load()) {
    const size_t next = smaller(2 * had, most_);
    // If mremap() fails, another thread or an interrupted hook may have just taken the same step.
    if (next > allowed || (sys(SYS_mremap, start_, had + kPageSize, next + kPageSize, 0) < 0 &&
                           !is_one_mapping(start_, next + kPageSize))) {
      growth_has_failed_ = true;
      return false;
    }
    size_.compare_exchange_strong(had, next);
  }
  return true;
}

void GrowingMap::take_reserve() {
  if (start_ != nullptr) reach(smaller(reserved_size(size(), reserve_), most_));
}

}  // namespace sonde::agent
