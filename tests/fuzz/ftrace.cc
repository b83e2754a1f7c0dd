// ftrace's recordings, and their formats and types: read, and then shown in every way.
#include "format/json/log.h"
#include "made_up_machine.h"
#include "model/graph/call_nester.h"
#include "model/graph/graph_profile.h"
#include "recording/log_reader.h"
#include "target.h"
#include "view/text/log_text.h"
#include "view/text/profile_text.h"

namespace sonde::fuzz {
namespace {

void show(LogReader& log, std::string_view input) {
  // A file may list the same pages again and again, and so be long without being wrong.
  constexpr size_t kMostEvents = 500;
  Terminal out;
  LogText text{
      out, log.facts(), {chooses(input, 0), chooses(input, 1), chooses(input, 2), chooses(input, 3)}};
  GraphProfile calls{chooses(input, 0)};
  CallNester nester{calls, true};
  size_t events = 0;
  is_accepted(log.read([&](const LoggedEvent& event) { text.write_gap(event); },
                       [&](const LoggedEvent& event) {
                         text.write(event);
                         if (chooses(input, 4)) write_json_line(out, event);
                         nester.take(event);
                         return ++events < kMostEvents;
                       }));
  text.finish();
  nester.finish();
  Profile profile = calls.take();
  profile.run.losses.add(log.facts().losses);
  profile.run.notes = log.facts().notes;
  write_profile_text(out, profile, {.tree = chooses(input, 1)}, std::nullopt);
}

void read_log(std::string_view input) {
  const Result<InputFile> file = InputFile::recognise("input", file_of(input));
  if (!is_accepted(file)) return;
  Result<std::optional<LogReader>> opened = LogReader::open(*file, {{chooses(input, 5), chooses(input, 6)}});
  if (!is_accepted(opened)) return;
  if (std::optional<LogReader> log = opened.take()) show(*log, input);
}

// A `format` file whose ID is 9. Its own text serves as the record.
void read_event_format(std::string_view input) {
  EventTypes types;
  types.tables().is_compatible = chooses(input, 0);
  types.add_format("system", input);
  const EventType* type = types.find(9);
  if (type == nullptr) return;
  const std::string zeros(64, '\0');
  const std::string ones(64, '\xff');
  for (const std::string_view bytes : {input, std::string_view{zeros}, std::string_view{ones}}) {
    const RawRecord record{as_bytes(bytes), chooses(input, 1)};
    TextBuffer text;
    type->write(text, record, types.tables());
    type->write_fields(text, record, types.tables());
    type->values(record);
    Terminal{}.write(text.text());
  }
}

// Reads the input as a kernel's BTF, and then as a module's.
void read_btf(std::string_view input) {
  constexpr uint64_t kMostTypes = 32;
  const Fd file = file_of(input);
  for (const Btf* base : {static_cast<const Btf*>(nullptr), &made_up_types()}) {
    const Result<std::unique_ptr<Btf>> read = Btf::read(proc_path(file), base);
    if (!is_accepted(read)) continue;
    const Btf& types = **read;
    for (uint64_t id = 0; id < kMostTypes; ++id) {
      declaration({types, id}, "x");
      named_fields({types, id});
    }
    types.enumerator_named("INSIDE");
    types.type_named("struct door");
    TextBuffer text;
    for (const char* function : {"open_door", "knock"}) {
      const CallValues values{&types, function, 8, chooses(input, 0)};
      values.write_arguments(text, {as_bytes(input.substr(0, 48))});
      values.write_result(text, 1);
    }
    Terminal{}.write(text.text());
  }
}

// The first two differ only in their seeds.
const Target kTraceDat{"trace_dat", [] { return Trial{read_log}; }};
const Target kTraceText{"trace_text", [] { return Trial{read_log}; }};
const Target kEventFormat{"event_format", [] { return Trial{read_event_format}; }};
const Target kBtf{"btf", [] { return Trial{read_btf}; }};

}  // namespace
}  // namespace sonde::fuzz
