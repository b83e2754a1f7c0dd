// The facts about x86-64 that the rest of sonde relies on. This header is freestanding, for the agent.
#pragma once

#include <cpuid.h>

#include <elf.h>
#include <linux/audit.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace sonde::port {

// What the machine is called in messages, by uname, in ELF headers and in seccomp filters.
constexpr std::string_view kName = "x86-64";
constexpr std::string_view kUname = "x86_64";
constexpr uint16_t kElfMachine = EM_X86_64;
constexpr uint32_t kAuditArchitecture = AUDIT_ARCH_X86_64;

// How other software marks its files for this machine.
constexpr std::string_view kGlibcLoaderPrefix = "ld-linux-x86-64";
constexpr uint32_t kLoaderCacheFlags = 0x0303;  // In /etc/ld.so.cache.
constexpr std::string_view kValgrindToolSuffix = "-amd64-linux";

constexpr size_t kPageSize = 4096;
// A function may keep this many bytes beneath the stack pointer.
constexpr int kRedZone = 128;
// A hook overwrites this many bytes with a jump.
constexpr uint64_t kJumpSize = 5;
constexpr std::string_view kSystemCallInstruction = "\x0f\x05";
constexpr uint64_t kSystemCallSize = kSystemCallInstruction.size();
constexpr uint8_t kBreakpoint = 0xcc;

// Registers go by DWARF's numbers throughout sonde.
constexpr uint32_t kResultRegister = 0;
constexpr uint32_t kBaseRegister = 3;  // Some realigned frames are based on rbx.
constexpr uint32_t kFramePointer = 6;
constexpr uint32_t kStackPointer = 7;
constexpr uint32_t kGoroutineRegister = 14;
constexpr uint32_t kAgentMarkRegister = 15;
constexpr uint32_t kProgramCounter = 16;
constexpr uint32_t kFirstVectorRegister = 17;
constexpr uint32_t kFlagsRegister = 49;

// A system call that sonde makes in a target has kAgentMark ^ the stack pointer in kAgentMarkRegister, so
// that probes can leave it out.
constexpr int32_t kAgentMark = 0x50d4e5a7;

// These are xmm0 to xmm15. A floating-point result is in the first.
constexpr bool is_vector_register(uint64_t number) {
  return number >= kFirstVectorRegister && number < kFirstVectorRegister + 16;
}

// The kernel's function for a system call has this before the call's name.
constexpr std::string_view kSyscallFunctionPrefix = "__x64_sys_";

// Newer machines lack these system calls. Their ports give each a negative number of its own.
constexpr long kForkCall = SYS_fork;
constexpr long kVforkCall = SYS_vfork;
constexpr long kPollCall = SYS_poll;
constexpr long kSelectCall = SYS_select;

// The numbers of two system calls in the 32-bit interface, which 64-bit code can use too.
constexpr uint32_t k32BitPrctl = 172;
constexpr uint32_t k32BitSeccomp = 354;

// The counter that hooks read the time from, and the kernel's name for it as a clock source.
inline uint64_t read_cycle_counter() {
  uint32_t low = 0;
  uint32_t high = 0;
  asm volatile("rdtsc" : "=a"(low), "=d"(high) : : "memory");
  return uint64_t{high} << 32 | low;
}
constexpr std::string_view kCycleCounterSource = "tsc";

// Tells the processor that this thread is spinning.
inline void pause() { asm volatile("pause"); }

// Whether the kernel has switched on protection keys. The answer takes a virtual machine microseconds.
inline bool has_protection_keys() {
  unsigned unused = 0;
  unsigned features = 0;
  return __get_cpuid_count(7, 0, &unused, &unused, &features, &unused) != 0 && (features & bit_OSPKE) != 0;
}

// Whether this thread may read pages that have any key but the default one. It needs has_protection_keys().
inline bool may_read_keyed_pages() {
  constexpr uint32_t kAccessDisabled = 0x55555554;
  uint32_t rights = 0;
  asm volatile("rdpkru" : "=a"(rights) : "c"(0) : "rdx");
  return (rights & kAccessDisabled) != kAccessDisabled;
}

// Two words that can be replaced in one atomic step.
struct alignas(16) WordPair {
  uint64_t low;
  uint64_t high;
};

inline bool compare_and_swap(void* pair, WordPair expected, WordPair desired) {
  bool has_swapped = false;
  asm volatile("lock cmpxchg16b %1"
               : "=@ccz"(has_swapped), "+m"(*static_cast<WordPair*>(pair)), "+a"(expected.low),
                 "+d"(expected.high)
               : "b"(desired.low), "c"(desired.high)
               : "memory");
  return has_swapped;
}

// Begins to take a cache line from the other CPUs. The address need not be mapped.
inline void prefetch_for_write(const void* address) { asm volatile("prefetchw (%0)" : : "r"(address)); }

// How many bytes from `start` can belong to the kernel's image, and not to a module or to generated code.
constexpr uint64_t room_of_kernel_image(uint64_t start) {
  constexpr uint64_t kLongestImage = 256 << 20;
  // A randomised image may end just below the modules. They begin lower only if the image is always at the
  // bottom.
  constexpr uint64_t kModules = 0xffff'ffff'c000'0000;
  return std::min(kLongestImage, start < kModules ? kModules - start : ~start);
}

}  // namespace sonde::port
