#include "agent/system/ids.h"

#include <linux/sched.h>

#include "agent/system/connection.h"

namespace sonde::agent {
namespace {

int32_t known_pid;  // For a sandbox that forbids getpid.
bool may_be_in_other_namespace;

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

void learn_ids(Ids own, const Reply& reply) {
  may_be_in_other_namespace = own.pid != reply.pid;
  process.clock_offset_ns = reply.clock_offset_ns;
}

void note_namespaces(uint64_t flags) {
  if ((flags & (CLONE_NEWPID | CLONE_NEWTIME)) != 0) may_be_in_other_namespace = true;
}

}  // namespace sonde::agent
