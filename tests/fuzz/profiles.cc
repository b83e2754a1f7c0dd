// Samples and saved profiles: read, and then shown in every way.
#include "format/folded/folded.h"
#include "format/json/json.h"
#include "format/json/stacks.h"
#include "recording/sample_reader.h"
#include "target.h"
#include "view/text/profile_text.h"
#include "view/text/sample_table_text.h"
#include "view/text/sample_text.h"

namespace sonde::fuzz {
namespace {

void show(Sink& out, const Stacks& stacks, std::string_view input) {
  const SampleOrder order{{SampleKey::comm, SampleKey::dso, SampleKey::symbol}, chooses(input, 0)};
  const auto layout = chooses(input, 1) ? ChainStyle::Layout::flat : ChainStyle::Layout::graph;
  write_sample_tables(out, stacks, {order, {layout}});
  if (chooses(input, 2)) write_stacks_json(out, stacks);
}

void show_samples(const InputFile& file, std::string_view input) {
  constexpr size_t kMostSamples = 200;
  const Fd kallsyms = file_of("ffffffff81000000 T _text\n");
  ReadOptions options{.detail = {chooses(input, 4), chooses(input, 5)}};
  if (has_binary_format(file)) options.kallsyms = proc_path(kallsyms);
  Result<SampleReader> reader = SampleReader::open(file, options, {});
  if (!is_accepted(reader)) return;
  SampleSource& source = reader->source();
  Terminal out;
  SampleText text{out, source.binaries(), {}, false};
  SampleLines lines{out, source.binaries(), {}};
  size_t samples = 0;
  is_accepted(reader->read_all([&](const Sample& sample) {
    if (chooses(input, 3)) {
      lines.write(sample, source.events()[sample.event]);
    } else {
      text.write(sample, source.events());
    }
    return ++samples < kMostSamples;
  }));
  source.description();
  // Stacks take every sample, and a small compressed file may have very many.
  if (samples == kMostSamples) return;
  std::vector<SampleKey> keys;
  const Result<Stacks> stacks = SampleReader::open(file, options, {})->stacks(keys, false);
  if (!is_accepted(stacks)) return;
  show(out, *stacks, input);
  for (const Profile& profile : as_profiles(*stacks)) write_folded(out, profile);
}

void show_totals(const InputFile& file, std::string_view input) {
  Result<SavedTotals> totals = read_totals(file, {});
  if (!is_accepted(totals)) return;
  Terminal out;
  Profile* profile = std::get_if<Profile>(&*totals);
  if (profile == nullptr) return show(out, std::get<Stacks>(*totals), input);
  if (chooses(input, 0)) merge_threads(*profile);
  const Presentation presentation{.tree = chooses(input, 1)};
  write_profile_text(out, *profile, presentation, std::nullopt);
  if (chooses(input, 2)) {
    write_json(out, *profile, presentation);
  } else {
    write_folded(out, *profile);
  }
}

void read_profile(std::string_view input) {
  const Result<InputFile> file = InputFile::recognise("input", file_of(input));
  if (!is_accepted(file)) return;
  if (holds_samples(*file)) {
    show_samples(*file, input);
  } else {
    show_totals(*file, input);
  }
}

// These differ only in their seeds.
const Target kFolded{"folded", [] { return Trial{read_profile}; }};
const Target kPerfData{"perf_data", [] { return Trial{read_profile}; }};
const Target kPerfText{"perf_text", [] { return Trial{read_profile}; }};
const Target kPprof{"pprof", [] { return Trial{read_profile}; }};

}  // namespace
}  // namespace sonde::fuzz
