// Samples and saved profiles: read, and then shown in every way.
#include "format/folded/folded.h"
#include "format/folded/reader.h"
#include "format/json/json.h"
#include "format/json/stacks.h"
#include "format/perf/reader.h"
#include "format/perftext/reader.h"
#include "format/pprof/pprof.h"
#include "target.h"
#include "view/text/profile_text.h"
#include "view/text/sample_table_text.h"
#include "view/text/sample_text.h"

namespace sonde::fuzz {
namespace {

void show(Sink& out, const Stacks& stacks, std::string_view input) {
  const SampleOrder order{{SampleKey::comm, SampleKey::dso, SampleKey::symbol}, chooses(input, 0)};
  const auto shape = chooses(input, 1) ? ChainStyle::Shape::flat : ChainStyle::Shape::graph;
  write_sample_tables(out, stacks, {order, {shape}});
  if (chooses(input, 2)) write_stacks_json(out, stacks);
}

void show_samples(SampleSource& reader, std::string_view input) {
  constexpr size_t kMostSamples = 200;
  Terminal out;
  SampleText text{out, reader.binaries(), {}, false};
  SampleLines lines{out, reader.binaries(), {}};
  Stacks stacks{{}, true};
  FrameNames names{reader.binaries(), stacks.frames, {}};
  StackSet& set = stacks.sets.emplace_back();
  size_t samples = 0;
  is_accepted(reader.read([&](const Sample& sample) {
    chooses(input, 3) ? lines.write(sample, reader.events()[sample.event])
                      : text.write(sample, reader.events());
    std::vector<FrameId> frames;
    names.name_all(sample, frames);
    set.add(stacks.origins.number_of({std::string{sample.comm}}), frames,
            {1, sample.period % (kLargestSum / kMostSamples)});
    return ++samples < kMostSamples;
  }));
  reader.description();
  stacks.run = reader.facts();
  show(out, stacks, input);
  write_folded(out, as_profile(stacks, set));
}

void read_perf_data(std::string_view input) {
  Result<Mapping> mapping = Mapping::create(file_of(input), input.size(), "it");
  if (!mapping) return;
  const auto opened = perf_data::Reader::open(mapping.take(), {"", "ffffffff81000000 T _text\n"});
  if (is_accepted(opened)) show_samples(**opened, input);
}

void read_perf_text(std::string_view input) {
  Result<Mapping> mapping = Mapping::create(file_of(input), input.size(), "it");
  if (!mapping || !perf_text::is_perf_script(input)) return;
  const auto opened = perf_text::open_samples(mapping.take(), {chooses(input, 4), chooses(input, 5)});
  if (is_accepted(opened)) show_samples(**opened, input);
}

void read_profile(std::string_view input) {
  Result<std::variant<Stacks, Profile>> totals = read_pprof(input);
  if (!is_accepted(totals)) return;
  Terminal out;
  Profile* profile = std::get_if<Profile>(&*totals);
  if (profile == nullptr) return show(out, std::get<Stacks>(*totals), input);
  if (chooses(input, 0)) merge_threads(*profile);
  const Presentation presentation{.tree = chooses(input, 1)};
  write_profile_text(out, *profile, presentation, std::nullopt);
  chooses(input, 2) ? write_json(out, *profile, presentation) : write_folded(out, *profile);
}

void read_folded_stacks(std::string_view input) {
  Result<std::optional<Stacks>> read = read_folded(input);
  if (!is_accepted(read)) return;
  Terminal out;
  if (const std::optional<Stacks> stacks = read.take()) show(out, *stacks, input);
}

const Target kFolded{"folded", [] { return Trial{read_folded_stacks}; }};
const Target kPerfData{"perf_data", [] { return Trial{read_perf_data}; }};
const Target kPerfText{"perf_text", [] { return Trial{read_perf_text}; }};
const Target kPprof{"pprof", [] { return Trial{read_profile}; }};

}  // namespace
}  // namespace sonde::fuzz
