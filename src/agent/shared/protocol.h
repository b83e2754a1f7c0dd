// What an agent and sonde say to each other.
//
// The agent keeps no descriptor open, because targets close them. For each exchange it connects to an
// abstract SOCK_SEQPACKET socket; each Request gets one Reply, and either may carry one descriptor.
#pragma once

#include <cstdint>

namespace sonde::agent {

// A program is started with exactly two more variables than it was given, last in its environment:
//   LD_PRELOAD=FIRST:THE PROGRAM'S OWN LIST:/proc/self/./fd/N      (the first two may be empty)
//   SONDE_AGENT=ADDRESS TOKEN N FILTERS      (without the spaces)
// The odd path keeps the loader from mistaking a later dlopen("/proc/self/fd/N") for the agent. FILTERS
// are the seccomp filters that the program inherits: each is a sock_filter whose `k` is its length, and then
// its instructions. Every byte of them is written as two letters, the high half first.
constexpr char kPreloadVariable[] = "LD_PRELOAD=";
constexpr char kAgentVariable[] = "SONDE_AGENT=";
constexpr char kAgentPathPrefix[] = "/proc/self/./fd/";
constexpr char kSocketPrefix[] = "sonde-";

constexpr uint32_t kMostFilterInstructions = 8000;
constexpr char filter_letter(int half_byte) { return static_cast<char>('a' + half_byte); }

// A word in this section of the agent's file is sonde's heartbeat. It changes at least every kHeartbeatMs
// while sonde is able to answer, and is zero if sonde could not start the thread that changes it.
constexpr char kHeartbeatSection[] = ".sonde_heartbeat";
constexpr int kHeartbeatMs = 100;

struct Credentials {
  char address[16];  // Follows kSocketPrefix. Anyone can list it.
  char token[32];    // The secret that only the target's processes know.
};

enum class Ask : uint32_t {
  join,      // A program has started. The reply carries its arena.
  plan,      // Carries a loaded object, or for an injected agent names it by address. The reply has its plan.
  failed,    // The latest plan could not be installed; `value` is an InstallFault. It has no reply.
  exec,      // Carries a program that is about to run. The reply carries the agent, if it may be preloaded.
  follow,    // The thread is about to run a program that an agent must be injected into.
  agent,     // The reply carries the agent's file, for one that was injected.
  thunks,    // The reply carries the code of a block of thunks, likewise.
  ring,      // The reply carries a trace's ring, of `size` bytes.
  tables,    // The reply carries the memory of a script's tables.
  identify,  // Asks for the thread's ids and clock outside its PID and time namespaces, and tells of its
             // process.
  fact,      // Asks for the ir::ProcessFact `value`, outside the process's namespaces.
  end,       // The process is about to exit.
};

enum class InstallFault : uint32_t {
  changed,
  no_memory,
  no_room,
  protected_code,
  shadow_stack,
  // The rest mean that sonde could not be asked.
  unanswered,
  sandboxed,
  unreachable
};

struct Request {
  char token[32];
  Ask ask;
  uint32_t arena;  // From the reply to `join`.
  uint32_t value;  // join, identify, follow: the thread's id as it sees it. plan: 1 for the executable.
  uint32_t is_injected;
  uint64_t address;      // plan: where the object is mapped, if the request carries no file.
  uint64_t base;         // plan: the object's load bias.
  uint32_t latest_load;  // plan: as in the previous reply to this process or to its forebears, or zero.
  char name[256];        // plan, exec: the path as the target spelled it, cut to fit.
};

struct Reply {
  uint32_t
      value;  // join: the arena's number. plan: the number of the object's first function. fact: its value.
  uint32_t plan;  // plan: its number in the arena.
  uint32_t load;  // plan: a number for this load of the object, if a script names addresses.
  uint32_t size;  // The size of the file that the reply carries, or zero.
  // join, identify: sonde's numbers for the thread, and how far its CLOCK_MONOTONIC is ahead of sonde's.
  // plan: only `pid`.
  int32_t pid;
  int32_t tid;
  int64_t clock_offset_ns;
  bool has_clock_offset;
  bool has_other_users;  // join: the process is in another user namespace.
  // exec: the agent cannot be preloaded, so ask to be followed. `pid` is then sonde's, if it is an ancestor.
  bool must_follow;
  // A secret that only sonde and its injected agents know. Those cannot go by sonde's user id, which may have
  // no number in their user namespace.
  uint64_t proof;
  // join: a path by which debuggers can read the agent. exec: a library that must be loaded first, or empty.
  char text[128];
};

}  // namespace sonde::agent
