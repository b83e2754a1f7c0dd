// Clocks, timers and futexes.
#include <fmt/chrono.h>
#include <linux/futex.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/times.h>

#include "syscall/codes.h"
#include "syscall/kind.h"

namespace sonde::decode {
namespace {

// What is left of a sleep is written only if a signal cut it short.
Kind remaining_time(const Kind& time) {
  return {[&time](Printer& out, uint64_t address) {
            if (address != 0 && !out.call.has_ended) return out.defer();
            const bool is_written = error_name(-out.call.result.value_or(0)) == "ERESTART_RESTARTBLOCK";
            if (!is_written) return out.values.address(address);
            out.from_end([&] { time.print(out, address); });
          },
          {{Fetch::bytes, sizeof(timespec), true, true}}};
}

void put_file_time(Printer& out, const timespec& time) {
  if (time.tv_nsec == UTIME_NOW || time.tv_nsec == UTIME_OMIT)
    return out.put(time.tv_nsec == UTIME_NOW ? "UTIME_NOW" : "UTIME_OMIT");
  out.print("{{tv_sec={}, tv_nsec={}}}", time.tv_sec, time.tv_nsec);
  tm local{};
  if ((time.tv_sec == 0 && time.tv_nsec == 0) || ::localtime_r(&time.tv_sec, &local) == nullptr ||
      local.tm_year > 8000 || local.tm_year < -1900)
    return;
  out.print(" /* {:%FT%T}{}{:%z} */", local, time.tv_nsec != 0 ? fmt::format(".{:09}", time.tv_nsec) : "",
            local);
}

void add_futex_kinds(Kinds& kinds) {
  const Names operations{NAMED(FUTEX_WAIT),           NAMED(FUTEX_WAKE),        NAMED(FUTEX_FD),
                         NAMED(FUTEX_REQUEUE),        NAMED(FUTEX_CMP_REQUEUE), NAMED(FUTEX_WAKE_OP),
                         NAMED(FUTEX_LOCK_PI),        NAMED(FUTEX_UNLOCK_PI),   NAMED(FUTEX_TRYLOCK_PI),
                         NAMED(FUTEX_WAIT_BITSET),    NAMED(FUTEX_WAKE_BITSET), NAMED(FUTEX_WAIT_REQUEUE_PI),
                         NAMED(FUTEX_CMP_REQUEUE_PI), NAMED(FUTEX_LOCK_PI2)};
  constexpr auto kMask = static_cast<uint32_t>(FUTEX_CMD_MASK);
  kinds.add("futex_op", {[operations](Printer& out, uint64_t word) {
                           put_choice(out, operations, word & kMask);
                           if ((word & FUTEX_PRIVATE_FLAG) != 0) out.put("_PRIVATE");
                           if ((word & FUTEX_CLOCK_REALTIME) != 0) out.put("|FUTEX_CLOCK_REALTIME");
                         },
                         {},
                         4});
  kinds.add("futex_bits", {[](Printer& out, uint64_t word) {
              if (static_cast<uint32_t>(word) == FUTEX_BITSET_MATCH_ANY)
                return out.put("FUTEX_BITSET_MATCH_ANY");
              out.values.put_hex(static_cast<uint32_t>(word));
            }});
  kinds.add("futex_value", kinds.by_argument(1, kMask,
                                             {{FUTEX_LOCK_PI, "nothing"},
                                              {FUTEX_LOCK_PI2, "nothing"},
                                              {FUTEX_UNLOCK_PI, "nothing"},
                                              {FUTEX_TRYLOCK_PI, "nothing"}},
                                             "uint"));
  kinds.add("futex_time", kinds.by_argument(1, kMask,
                                            {{FUTEX_WAIT, "timespec"},
                                             {FUTEX_WAIT_BITSET, "timespec"},
                                             {FUTEX_LOCK_PI, "timespec"},
                                             {FUTEX_LOCK_PI2, "timespec"},
                                             {FUTEX_WAIT_REQUEUE_PI, "timespec"},
                                             {FUTEX_REQUEUE, "uint"},
                                             {FUTEX_CMP_REQUEUE, "uint"},
                                             {FUTEX_CMP_REQUEUE_PI, "uint"},
                                             {FUTEX_WAKE_OP, "uint"}},
                                            "nothing"));
  kinds.add("futex_other", kinds.by_argument(1, kMask,
                                             {{FUTEX_REQUEUE, "address"},
                                              {FUTEX_CMP_REQUEUE, "address"},
                                              {FUTEX_CMP_REQUEUE_PI, "address"},
                                              {FUTEX_WAKE_OP, "address"},
                                              {FUTEX_WAIT_REQUEUE_PI, "address"}},
                                             "nothing"));
  kinds.add("futex_last", kinds.by_argument(1, kMask,
                                            {{FUTEX_WAIT_BITSET, "futex_bits"},
                                             {FUTEX_WAKE_BITSET, "futex_bits"},
                                             {FUTEX_CMP_REQUEUE, "uint"},
                                             {FUTEX_CMP_REQUEUE_PI, "uint"},
                                             {FUTEX_WAKE_OP, "bits"}},
                                            "nothing"));
}

}  // namespace

void add_time_kinds(Kinds& kinds) {
  kinds.add("timespec", kinds.structure(sizeof(timespec), {MEMBER(timespec, tv_sec, "long"),
                                                           MEMBER(timespec, tv_nsec, "size")}));
  kinds.add("timeval", kinds.structure(sizeof(timeval),
                                       {MEMBER(timeval, tv_sec, "long"), MEMBER(timeval, tv_usec, "size")}));
  kinds.add("itimerspec", kinds.structure(sizeof(itimerspec), {MEMBER(itimerspec, it_interval, "timespec"),
                                                               MEMBER(itimerspec, it_value, "timespec")}));
  kinds.add("itimerval", kinds.structure(sizeof(itimerval), {MEMBER(itimerval, it_interval, "timeval"),
                                                             MEMBER(itimerval, it_value, "timeval")}));
  kinds.add(
      "rusage",
      kinds.structure(2 * sizeof(timeval),
                      {MEMBER(rusage, ru_utime, "timeval"), MEMBER(rusage, ru_stime, "timeval")}, ", ..."));
  kinds.add("tms",
            kinds.structure(sizeof(tms), {MEMBER(tms, tms_utime, "size"), MEMBER(tms, tms_stime, "size"),
                                          MEMBER(tms, tms_cutime, "size"), MEMBER(tms, tms_cstime, "size")}));
  kinds.add("remaining", remaining_time(kinds.get("timespec")));
  kinds.add("file_time", pointer_to<timespec>(put_file_time));
  kinds.add("file_times", kinds.array(sizeof(timespec), "file_time", 2));
  kinds.add("timevals", kinds.array(sizeof(timeval), "timeval", 2));
  kinds.add("clock",
            choice({NAMED(CLOCK_REALTIME), NAMED(CLOCK_MONOTONIC), NAMED(CLOCK_PROCESS_CPUTIME_ID),
                    NAMED(CLOCK_THREAD_CPUTIME_ID), NAMED(CLOCK_MONOTONIC_RAW), NAMED(CLOCK_REALTIME_COARSE),
                    NAMED(CLOCK_MONOTONIC_COARSE), NAMED(CLOCK_BOOTTIME), NAMED(CLOCK_REALTIME_ALARM),
                    NAMED(CLOCK_BOOTTIME_ALARM), NAMED(CLOCK_TAI)}));
  kinds.add("timer_flags", flags({NAMED(TIMER_ABSTIME)}));
  kinds.add("itimer", choice({NAMED(ITIMER_REAL), NAMED(ITIMER_VIRTUAL), NAMED(ITIMER_PROF)}));
  kinds.add("timerfd_flags", flags({NAMED(TFD_TIMER_ABSTIME), NAMED(TFD_TIMER_CANCEL_ON_SET),
                                    NAMED(TFD_CLOEXEC), NAMED(TFD_NONBLOCK)}));
  kinds.add("resumed_call",
            {[](Printer& out, uint64_t) { out.put("<... resuming interrupted system call ...>"); }});
  add_futex_kinds(kinds);
}

}  // namespace sonde::decode
