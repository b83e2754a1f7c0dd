#include "agent/run.h"

#include "agent/arena_map.h"
#include "agent/calls/coroutines.h"
#include "agent/calls/hooks.h"
#include "agent/calls/return_sites.h"
#include "agent/handlers/program_memory.h"
#include "agent/handlers/script.h"
#include "agent/handlers/stacks.h"
#include "agent/handlers/tracing.h"
#include "agent/objects.h"
#include "agent/system/ids.h"
#include "agent/system/sandbox.h"

extern "C" const char __ehdr_start[];  // NOLINT: the linker's name for the agent's load address.
extern "C" const char _end[];          // NOLINT: and for its end.

namespace sonde::agent {

constinit Process process{};
constinit Control sonde_control{};

namespace {

bool open_tables(Connection& sonde, const File& thunks, size_t offset) {
  const ArenaHeader& header = process.header();
  process.watches_returns = header.watches_returns != 0;
  process.watches_entries = header.watches_entries != 0;
  process.takes_stacks = header.takes_stacks != 0;
  process.counts_stacks = header.counts_stacks != 0;
  process.script = header.script;
  if (header.traces != 0) process.event_buffer_size = (kEventBufferWords + kStackWords) * sizeof(int64_t);
  if (process.runs_script()) process.event_buffer_size = script_buffer_size();
  if (header.reads_memory != 0) open_readable_pages();
  return open_thunk_area(thunks.get(), offset) &&
         (process.mode == Mode::count || (open_return_sites() && open_parked_frames())) && open_threads() &&
         open_objects() && process.handlers.open(kMaxFunctions) &&
         (!process.takes_stacks || open_unwind_rules()) && (header.traces == 0 || start_tracing(sonde)) &&
         (!process.runs_script() || start_script(sonde));
}

void publish_addresses(uintptr_t vdso) {
  ArenaHeader& header = process.header();
  header.agent = address_of(__ehdr_start);
  header.agent_end = address_of(_end);
  header.thunks = address_of(sonde_thunks);
  header.finish_transfer = address_of(sonde_finish_transfer);
  header.vdso = vdso;
}

}  // namespace

std::optional<InstallFault> join_run(Connection& sonde, const File& thunks, size_t offset, uintptr_t vdso) {
  const Ids ids = own_ids();
  Reply reply{};
  File arena;
  if (!sonde.ask(Ask::join, ids.tid, "", File{}, reply, arena) || !arena) return sonde.fault();
  process.arena_number = reply.value;
  if (!open_arena(arena.get(), reply.size) || !open_tables(sonde, thunks, offset))
    return InstallFault::no_memory;
  TextBuffer{process.agent_path, sizeof process.agent_path}.add(reply.text);
  learn_ids(ids, reply);
  start_clock(vdso);
  publish_addresses(vdso);
  if (is_sandboxed()) refuse_interrupts();
  return std::nullopt;
}

void leave_run() {
  close_plans();
  close_threads();
  close_cells_and_buckets();
  GrowingMap::for_each_placed([](const GrowingMap& map) { map.close(); });
  close_region();
  process.arena = nullptr;
}

}  // namespace sonde::agent
