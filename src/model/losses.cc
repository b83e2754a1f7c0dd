#include "model/losses.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/text.h"

namespace sonde {
namespace {

struct LossText {
  Loss loss;
  std::string_view key;
  std::string_view noun;
  std::string_view text;  // This follows the count and the noun, as in "3 calls".
};

constexpr std::array kTexts = {
    LossText{Loss::uncounted_calls, "uncounted_calls", "call",
             "not counted for lack of memory. Raise --max-nodes or the memory limit, or drop --per-thread."},
    LossText{
        Loss::folded_deep_calls, "folded_deep_calls", "call",
        "deeper than 512 frames folded under [folded] in the call tree. Each function's figures are exact."},
    LossText{Loss::folded_new_paths, "folded_new_paths", "call",
             "folded under [folded] because the call tree was full. Each function's figures are exact; raise "
             "--max-nodes or the memory limit for the paths."},
    LossText{Loss::untimed_deep_calls, "untimed_deep_calls", "call",
             "deeper than 524,288 frames, or than a memory limit or a sandbox leaves room for, counted but "
             "not timed. The time is in the caller's."},
    LossText{Loss::untimed_foreign_calls, "untimed_foreign_calls", "call",
             "from generated or managed code, or first on a coroutine's stack, counted but not timed, since "
             "such runtimes read return "
             "addresses. The time is in the nearest timed caller's."},
    LossText{Loss::untimed_call_sites, "untimed_call_sites", "call",
             "counted but not timed, because the program calls from too many places for its memory. Select "
             "fewer functions "
             "with -e."},
    LossText{
        Loss::missed_returns, "missed_returns", "call",
        "returned after a stack switch that sonde could not follow. Counts are exact, but the time after the "
        "switch went to whoever resumed the call."},
    LossText{Loss::unfinished_threads, "unfinished_threads", "thread",
             "ended at an unknown moment. The calls then in progress are timed up to the last hooked call."},
    LossText{Loss::shared_tls_threads, "shared_tls_threads", "thread",
             "made by clone() without thread-local storage of its own. Its calls mix with its creator's, and "
             "some may "
             "be missed."},
    LossText{
        Loss::clock_denied, "clock_denied", "program",
        "turned off its time-stamp counter and forbade asking for the time. Counts are exact, but times are "
        "only good to the kernel's tick of some milliseconds."},
    LossText{
        Loss::sandboxed_loads, "sandboxed_loads", "load",
        "of a program or library not followed, because a seccomp filter forbade the process to ask sonde. "
        "Turn off its sandbox to see those functions."},
    LossText{
        Loss::unanswered_loads, "unanswered_loads", "load",
        "of a program or library not followed, because sonde was stopped or blocked on its output for over "
        "a second. The command went on without it."},
    LossText{Loss::unreachable_loads, "unreachable_loads", "load",
             "of a program or library not followed. The process needs /proc, free descriptors and memory, "
             "sonde's network namespace, equal real and effective ids and under 65,536 variables, and must "
             "not be under a second sonde."},
    LossText{Loss::unhooked_programs, "unhooked_programs", "run",
             "of a program that cannot be hooked left out, with any children. The notes name each."},
    LossText{Loss::unhooked_objects, "unhooked_objects", "load",
             "of an object left unhooked. The notes name each."},
    LossText{Loss::inlined_copies, "inlined_copies", "place",
             "where a selected function was inlined, so that calls there go uncounted. Rebuild it with "
             "noinline to count them."},
    LossText{
        Loss::damaged_records, "damaged_records", "record",
        "in shared memory made no sense and left out. The program may have written over sonde's memory."},
    LossText{Loss::missed_hits, "missed_hits", "hit",
             "of a kernel probe skipped, on the whole system, because it came during another probe's or "
             "while too many calls awaited their return."},
    LossText{Loss::table_full, "table_full", "update",
             "dropped because a table in the kernel was full. Select fewer functions, or drop --per-thread."},
    LossText{Loss::untimed_crowded_calls, "untimed_crowded_calls", "call",
             "not followed to their return, because the kernel's tables hold 16,384 threads, 32,768 calls in "
             "progress and --max-nodes paths."},
    LossText{Loss::unseen_returns, "unseen_returns", "call",
             "not seen to return, because of an exception, a jump or a switch of stacks. Such a call passes "
             "no filter on its return, and a uprobe times it only up to its thread's last hit."},
    LossText{Loss::unreadable_values, "unreadable_values", "call",
             "left out because a filter could not read a value: a bad or paged-out pointer, a string of over "
             "254 bytes, the result of a function that ends in a jump, or memory that a sandbox keeps hooks "
             "from reading (--engine uprobes can)."},
    LossText{Loss::tail_jumps, "tail_jumps", "call",
             "ended by jumping to another function, where a uprobe's time stops and there is no result yet. "
             "Hooks follow such a jump; so does building with -fno-optimize-sibling-calls."},
    LossText{Loss::late_processes, "late_processes", "fork",
             "probed only once the child was running, so its calls may be missing, in a file that other "
             "processes use too. --comm, --cgroup and -a are exact, and slow those as well."},
    LossText{Loss::late_objects, "late_objects", "load",
             "of a program or library probed only after it began, or too late, so calls may be missing. "
             "Naming it, as in user:PATH:*, has it probed beforehand."},
    LossText{Loss::removed_probes, "removed_probes", "function",
             "no longer probed once a wildcard's uprobes took over a tenth of the target's time. Later calls "
             "are missing, so the figures are lower bounds. Name a function to keep its probes; `profile "
             "--every-call` keeps all."},
    LossText{Loss::lost_events, "lost_events", "event",
             "lost, because the trace was not written as fast as it was made. Write to a file, select fewer "
             "events, or raise --buffer."},
    LossText{Loss::lost_ends, "lost_ends", "call",
             "without a result, because its end was lost in the same way."},
    LossText{Loss::waits_for_output, "waits_for_output", "wait",
             "of a hook for the trace to be written, which lengthened the calls around it. Select fewer "
             "functions, or raise --buffer."},
    LossText{
        Loss::unread_arguments, "unread_arguments", "argument",
        "shown as an address or cut short, because its memory could not be read or the event was too large."},
    LossText{Loss::foreign_syscalls, "foreign_syscalls", "system call", "or more of 32-bit code left out."},
    LossText{Loss::truncated_stacks, "truncated_stacks", "stack", "truncated before the outermost caller."},
    LossText{Loss::lost_samples, "lost_samples", "sample", "lost while recording. Lower -F, or raise -m."},
    LossText{Loss::unknown_samples, "unknown_samples", "sample",
             "of no event that the file describes left out."},
    LossText{Loss::cut_recording, "cut_recording", "recording",
             "cut short, as by SIGKILL or a full disk, and read up to the cut."},
    LossText{Loss::lost_mappings, "lost_mappings", "notice",
             "of a fork or of new code lost, so some frames may have no name or a wrong one."},
    LossText{Loss::dropped_events, "dropped_events", "event",
             "dropped by the kernel, whose buffer was full. Select less, or record with a larger buffer."},
    LossText{Loss::uncounted_drops, "uncounted_drops", "gap",
             "where the kernel dropped events and did not say how many."},
    LossText{Loss::unknown_events, "unknown_events", "event", "of a kind whose format the file lacks."},
    LossText{Loss::unreadable_lines, "unreadable_lines", "line",
             "left out, as no event of any layout that sonde knows."},
    LossText{Loss::unfinished_calls, "unfinished_calls", "call",
             "not seen to return, and so timed only up to when that showed, or to the end of the trace."},
    LossText{
        Loss::unsampled_threads, "unsampled_threads", "thread",
        "out of the sampler's reach, as under a debugger, in a new PID namespace, or by ptrace while its "
        "children may end. The time of counted calls stays with the timed calls around them; --every-call "
        "times them all."},
    LossText{Loss::skipped_handlers, "skipped_handlers", "handler",
             "skipped in a hook. Signal handlers had nested eight deep within handlers, the process was out "
             "of memory, "
             "or one handler used too many rows. --engine uprobes has none of these limits."},
};

const LossText& text_of(Loss loss) { return *std::ranges::find(kTexts, loss, &LossText::loss); }

}  // namespace

std::string_view loss_key(Loss loss) { return text_of(loss).key; }

std::optional<Loss> loss_from_key(std::string_view key) {
  const auto* found = std::ranges::find(kTexts, key, &LossText::key);
  return found != kTexts.end() ? std::optional{found->loss} : std::nullopt;
}

std::string describe_loss(Loss loss, uint64_t count) {
  return fmt::format("{} {}", counted(count, text_of(loss).noun), text_of(loss).text);
}

}  // namespace sonde
