#include "agent/system/ids.h"

#include <linux/sched.h>

#include <iterator>

#include "agent/system/connection.h"

namespace sonde::agent {
namespace {

int32_t known_pid;               // For a sandbox that forbids getpid.
bool may_be_in_other_namespace;  // For process ids, or for time.
bool may_have_other_users;

// The system calls that yield the first of the ir::ProcessFacts.
constexpr long kFactCalls[] = {SYS_getppid, SYS_getpgid, SYS_getsid, SYS_getuid,
                               SYS_geteuid, SYS_getgid,  SYS_getegid};
// For each of those, the complement of its latest value as the process sees it, above sonde's for that.
std::atomic<uint64_t> translations[std::size(kFactCalls)];

}  // namespace

int32_t own_tid() {
  const long asked = sys(SYS_gettid);
  if (asked > 0) return static_cast<int32_t>(asked);
  // Only a preloaded agent can be sure that the C library is glibc.
  return process.is_injected ? -1 : id_in_control_block();
}

Ids own_ids(Ids earlier) {
  const int32_t tid = own_tid();
  const long asked_pid = sys(SYS_getpid);
  if (asked_pid > 0) {
    known_pid = static_cast<int32_t>(asked_pid);
    return {static_cast<int32_t>(asked_pid), tid};
  }
  if (earlier.tid != 0 && earlier.tid != tid) known_pid = tid;
  return {known_pid, tid};
}

Ids outer_ids(Ids own) {
  const bool is_news = process.script.reports_processes != 0 && own.tid == own.pid;
  if (!is_news && (!may_be_in_other_namespace || process.header().needs_ids == 0)) return own;
  Reply reply{};
  File none;
  if (!Connection{}.ask(Ask::identify, own.tid, "", File{}, reply, none)) return own;
  if (reply.has_clock_offset) process.clock_offset_ns = reply.clock_offset_ns;
  return {reply.pid, reply.tid};
}

long process_fact(ir::ProcessFact fact) {
  const auto index = static_cast<uint32_t>(fact);
  if (index >= std::size(kFactCalls)) return process.script.known_facts[fact];
  const long own = sys(kFactCalls[index], 0);
  if (own < 0 || !(fact < ir::ProcessFact::user ? may_be_in_other_namespace : may_have_other_users))
    return own;
  const uint64_t key = ~static_cast<uint32_t>(own);
  if (const uint64_t known = translations[index].load(); known >> 32 == key)
    return static_cast<uint32_t>(known);
  Reply reply{};
  File none;
  if (!Connection{}.ask(Ask::fact, index, "", File{}, reply, none)) reply.value = static_cast<uint32_t>(own);
  translations[index].store(key << 32 | reply.value);
  return reply.value;
}

void remember_process_facts() {
  for (size_t index = 0; process.runs_script() && index < std::size(kFactCalls); ++index) {
    if (const long value = process_fact(static_cast<ir::ProcessFact>(index)); value >= 0)
      process.script.known_facts.values[index] = value;
  }
}

void learn_ids(Ids own, const Reply& reply) {
  may_have_other_users = reply.has_other_users;
  may_be_in_other_namespace = own.pid != reply.pid;
  process.clock_offset_ns = reply.clock_offset_ns;
}

void note_namespaces(uint64_t flags) {
  if ((flags & (CLONE_NEWPID | CLONE_NEWTIME)) != 0) may_be_in_other_namespace = true;
  if ((flags & CLONE_NEWUSER) != 0) may_have_other_users = true;
  if ((flags & (CLONE_NEWPID | CLONE_NEWUSER)) == 0) return;
  for (std::atomic<uint64_t>& translation : translations) translation.store(0);
}

}  // namespace sonde::agent
