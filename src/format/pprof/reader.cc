#include <algorithm>
#include <cmath>
#include <protozero/pbf_message.hpp>
#include <tuple>

#include "base/files/gzip.h"
#include "base/text.h"
#include "format/json/json.h"
#include "format/pprof/pprof.h"
#include "format/pprof/schema.h"
#include "model/stacks/stacks.h"

namespace sonde {
namespace {

using namespace pprof;
using protozero::pbf_wire_type;

constexpr size_t kLargestExpansion = size_t{1} << 30;
constexpr size_t kMostEntries = 1 << 25;  // The limit for each table, and for the nodes of all trees.
constexpr size_t kLargestEntry = 1 << 20;
constexpr size_t kLargestString = 64 << 20;

// A small file can stand for a huge profile: by compression, and again by names and frames that are given
// once and used often. This is the limit on each of those two expansions.
size_t most_made_from(size_t size) { return std::max<size_t>(64 << 20, size * 256); }

// One field of a message: a number or some bytes.
struct Field {
  uint32_t tag = 0;
  uint64_t number = 0;
  std::string_view bytes;
  bool has_bytes = false;

  template <typename Tag>
  bool is(Tag wanted) const {
    return tag == static_cast<uint32_t>(wanted);
  }

  // A repeated number comes packed or one at a time.
  void append_to(std::vector<uint64_t>& numbers) const {
    if (!has_bytes) return numbers.push_back(number);
    for (const char *next = bytes.data(), *end = next + bytes.size(); next != end;) {
      numbers.push_back(protozero::decode_varint(&next, end));
    }
  }
};

bool next_field(protozero::pbf_reader& message, Field& field) {
  if (!message.next()) return false;
  field = {message.tag(), 0, {}, message.wire_type() == pbf_wire_type::length_delimited};
  if (field.has_bytes) {
    const protozero::data_view view = message.get_view();
    field.bytes = {view.data(), view.size()};
  } else if (message.wire_type() == pbf_wire_type::varint) {
    field.number = message.get_uint64();
  } else {
    message.skip();
  }
  return true;
}

template <typename Visit>
void for_each_field(std::string_view bytes, Visit visit) {
  protozero::pbf_reader message{bytes.data(), bytes.size()};
  for (Field field; next_field(message, field);) visit(field);
}

template <typename Tag>
uint64_t number_in(std::string_view message, Tag tag) {
  uint64_t number = 0;
  for_each_field(message, [&](const Field& field) {
    if (field.is(tag)) number = field.number;
  });
  return number;
}

struct Label {
  std::string_view text;
  int64_t number = 0;
  bool present = false;
};

using Totals = std::variant<Stacks, Profile>;

// Yields zero if the unit is not one of time.
int64_t nanoseconds_in(std::string_view unit) {
  constexpr std::pair<std::string_view, int64_t> kUnits[] = {
      {kNanoseconds, 1}, {"microseconds", 1000}, {"milliseconds", 1'000'000}, {"seconds", 1'000'000'000}};
  const auto* found = std::ranges::find(kUnits, unit, &std::pair<std::string_view, int64_t>::first);
  return found != std::end(kUnits) ? found->second : 0;
}

class PprofReader {
 public:
  PprofReader(std::string_view bytes, const std::vector<std::string>& wanted)
      : bytes_(bytes), wanted_(wanted), room_(most_made_from(bytes.size())) {}

  // protozero reports damage by throwing.
  Result<Totals> read() try {
    TRY(each_top_field([&](const Field& field) { return read_table_entry(field); }));
    if (strings_.empty() || !strings_.front().empty() || sample_types_.empty())
      return error("it is not a pprof profile");
    TRY(read_facts());
    TRY(choose_values());
    TRY(each_top_field([&](const Field& field) {
      return field.is(ProfileField::sample) ? read_sample(field.bytes) : Result<void>{};
    }));
    if (!set_values_.empty()) return Totals{take_stacks()};
    if (profile_.threads.empty()) profile_.threads.emplace_back();
    for (ThreadProfile& thread : profile_.threads) add_up(thread);
    profile_.run.has_max &= summarised_;
    if (profile_.run.stacks) return Totals{as_stacks(profile_)};
    return Totals{std::move(profile_)};
  } catch (const protozero::exception& fault) {
    return error("it is damaged or no pprof profile: {} in the field at offset {}", fault.what(), offset_);
  }

 private:
  template <typename Visit>
  Result<void> each_top_field(Visit visit) {
    protozero::pbf_reader message{bytes_.data(), bytes_.size()};
    offset_ = 0;
    for (Field field; next_field(message, field); offset_ = bytes_.size() - message.length())
      TRY(visit(field));
    return {};
  }

  Error damaged(std::string_view what) const {
    return error("it is damaged: {} in the field at offset {}", what, offset_);
  }

  Result<std::string_view> string_at(uint64_t index) const {
    if (index >= strings_.size()) return damaged("a string that the table lacks is used");
    return strings_[index];
  }

  Result<void> take_room(size_t bytes) {
    if (bytes > room_) return error("its names and stacks expand beyond the limit of 256 times its size");
    room_ -= bytes;
    return {};
  }

  Result<void> read_table_entry(const Field& field) {
    const size_t largest = field.is(ProfileField::string_table) ? kLargestString : kLargestEntry;
    if (field.bytes.size() > largest)
      return error("the field at offset {} is larger than the limit of {} MiB", offset_, largest >> 20);
    if (field.is(ProfileField::string_table)) strings_.push_back(field.bytes);
    if (field.is(ProfileField::sample_type)) sample_types_.push_back(field.bytes);
    if (field.is(ProfileField::mapping)) mappings_[number_in(field.bytes, MappingField::id)] = field.bytes;
    if (field.is(ProfileField::location)) locations_[number_in(field.bytes, LocationField::id)] = field.bytes;
    if (field.is(ProfileField::function)) functions_[number_in(field.bytes, FunctionField::id)] = field.bytes;
    if (field.is(ProfileField::comment)) field.append_to(comments_);
    if (field.is(ProfileField::default_sample_type)) default_type_ = field.number;
    if (field.is(ProfileField::time_nanos)) profile_.run.start_unix_ns = static_cast<int64_t>(field.number);
    if (field.is(ProfileField::duration_nanos)) profile_.run.elapsed_ns = static_cast<int64_t>(field.number);
    if (std::max({strings_.size(), sample_types_.size(), mappings_.size(), locations_.size(),
                  functions_.size(), comments_.size()}) <= kMostEntries)
      return {};
    return error("one of its tables has more than the limit of {} entries", grouped(kMostEntries));
  }

  Result<void> read_facts() {
    for (const uint64_t index : comments_) {
      const std::string_view comment = TRY(string_at(index));
      if (!comment.starts_with(kFactsComment)) continue;
      Result<RunFacts> facts = run_facts_from_json(comment.substr(kFactsComment.size()));
      if (!facts)
        return error("it is damaged: its description of the run cannot be read: {}", facts.error().message);
      profile_.run = facts.take();
      break;
    }
    return {};
  }

  Result<void> choose_values() {
    constexpr size_t kMostTypes = 256;
    if (sample_types_.size() > kMostTypes)
      return error("it has more than the limit of {} types of value", kMostTypes);
    std::vector<std::string> types;
    std::vector<std::string_view> units;
    for (size_t i = 0; i < sample_types_.size(); ++i) {
      const std::string_view type = TRY(string_at(number_in(sample_types_[i], ValueTypeField::type)));
      const std::string_view unit = TRY(string_at(number_in(sample_types_[i], ValueTypeField::unit)));
      TRY(take_room(type.size() + unit.size()));
      if (profile_.run.stacks ? i == 0 : type == kCalls) calls_index_ = i;
      if (profile_.run.stacks ? i == 1 : nanoseconds_in(unit) != 0) time_index_ = i;
      types.emplace_back(type);
      units.push_back(unit);
    }
    if (time_index_ && !profile_.run.stacks) time_unit_ns_ = nanoseconds_in(units[*time_index_]);
    profile_.run.has_calls = calls_index_.has_value();
    profile_.run.has_max = profile_.run.has_times = time_index_.has_value();
    if (wanted_.empty() && (calls_index_ || time_index_)) return {};
    if (profile_.run.stacks) return error("it holds one event, so --event has nothing to choose");

    for (const std::string& name : wanted_) {
      if (std::ranges::count(types, name) == 0)
        return error("it has no event '{}', only {}", name, listed(types, 20));
    }
    for (size_t i = 0; i < types.size(); ++i) {
      if (wanted_.empty() || std::ranges::count(wanted_, types[i]) > 0) set_values_.push_back(i);
    }
    // As in pprof, the last type is the default unless the file names another.
    const std::string_view usual = default_type_ != 0 ? TRY(string_at(default_type_)) : types.back();
    std::ranges::stable_partition(set_values_, [&](size_t i) { return types[i] == usual; });
    for (const size_t i : set_values_) {
      StackSet& set = stacks_.sets.emplace_back();
      set.event = types[i].empty() ? "[unknown]" : types[i];
      set.weight = units[i].empty() ? kCount : units[i];
    }
    return {};
  }

  Result<FunctionId> function_id(uint64_t id, uint64_t address, std::string_view path) {
    const auto [place, added] =
        function_ids_.try_emplace({id, id == 0 ? address : 0}, profile_.functions.size());
    if (!added) return place->second;
    Function function{{},      std::string{base_name(path)},
                      {},      std::string{path.find('/') != std::string_view::npos ? path : ""},
                      address, {}};
    if (id != 0) {
      const auto found = functions_.find(id);
      if (found == functions_.end()) return damaged("a function that the table lacks is used");
      function.name = TRY(string_at(number_in(found->second, FunctionField::name)));
      function.symbol = TRY(string_at(number_in(found->second, FunctionField::system_name)));
    }
    if (function.name.empty()) function.name = fmt::format("{:#x}", address);
    TRY(take_room(function.name.size() + function.symbol.size() + 2 * path.size()));
    profile_.functions.push_back(std::move(function));
    return place->second;
  }

  // Yields a location's functions, the outermost first. It has several where functions were inlined.
  Result<const std::vector<FunctionId>*> frames_at(uint64_t location) {
    if (const auto known = frames_.find(location); known != frames_.end()) return &known->second;
    const auto found = locations_.find(location);
    if (found == locations_.end()) return damaged("a location that the table lacks is used");
    const auto mapping = mappings_.find(number_in(found->second, LocationField::mapping_id));
    const std::string_view path =
        TRY(string_at(mapping != mappings_.end() ? number_in(mapping->second, MappingField::filename) : 0));
    std::vector<uint64_t> lines;
    for_each_field(found->second, [&](const Field& field) {
      if (field.is(LocationField::line)) lines.push_back(number_in(field.bytes, LineField::function_id));
    });
    if (lines.empty()) lines.push_back(0);
    const uint64_t address = number_in(found->second, LocationField::address);
    std::vector<FunctionId> frames;
    frames.reserve(lines.size());
    std::ranges::reverse(lines);
    for (const uint64_t line : lines) frames.push_back(TRY(function_id(line, address, path)));
    return &frames_.try_emplace(location, std::move(frames)).first->second;
  }

  ThreadProfile& thread_for(std::map<std::string_view, Label>& labels) {
    profile_.run.per_thread |= labels.contains(kTid);
    const auto pid = static_cast<int32_t>(labels[kPid].number);
    const auto tid = static_cast<int32_t>(labels[kTid].number);
    const std::string_view name = labels[kThread].text;
    const auto [place, added] = threads_.try_emplace({pid, tid, name}, profile_.threads.size());
    profile_.run.per_thread |= place->second > 0;
    if (added) profile_.threads.push_back({pid, tid, std::string{name}, {}, {}});
    return profile_.threads[place->second];
  }

  Result<int64_t> checked(int64_t value, int64_t factor = 1) {
    if (value < 0)
      return error(
          "it holds negative values, as a difference between profiles does; `go tool pprof` shows those");
    if (value > (kLargestSum - sum_) / factor) return damaged("an impossibly large value is");
    sum_ += value * factor;
    return value * factor;
  }

  Result<void> read_summary(ThreadProfile& thread, FunctionId id, std::map<std::string_view, Label>& labels) {
    summarised_ = true;
    TRY(take_room(labels[kSummary].text.size() + labels[kUntimedReason].text.size()));
    profile_.functions[id].object = labels[kSummary].text;
    profile_.functions[id].untimed_reason = labels[kUntimedReason].text;
    profile_.functions[id].is_lower_bound = labels[kLowerBound].present;
    FunctionTotals summary;
    summary.untimed_calls = static_cast<uint64_t>(TRY(checked(labels[kUntimedCalls].number)));
    summary.sampled_calls = static_cast<uint64_t>(TRY(checked(labels[kSampledCalls].number)));
    summary.total_ns = TRY(checked(labels[kTotal].number));
    summary.max_ns = TRY(checked(labels[kMax].number));
    summary.total_error_ns = TRY(checked(labels[kTotalError].number));
    summary.self_error_ns = TRY(checked(labels[kSelfError].number));
    thread.totals[id].add(summary);
    if (!labels[kMax].present) profile_.run.has_max = false;
    return {};
  }

  Result<void> read_sample(std::string_view sample) {
    std::vector<uint64_t> locations;
    std::vector<uint64_t> values;
    std::vector<std::string_view> encoded_labels;
    for_each_field(sample, [&](const Field& field) {
      if (field.is(SampleField::location_id)) field.append_to(locations);
      if (field.is(SampleField::value)) field.append_to(values);
      if (field.is(SampleField::label)) encoded_labels.push_back(field.bytes);
    });
    if (values.size() != sample_types_.size()) return damaged("a sample with the wrong number of values is");
    std::map<std::string_view, Label> labels;
    for (const std::string_view label : encoded_labels) {
      labels[TRY(string_at(number_in(label, LabelField::key)))] = {
          TRY(string_at(number_in(label, LabelField::text))),
          static_cast<int64_t>(number_in(label, LabelField::number)), true};
    }
    if (locations.empty()) {
      locations.push_back(0);
      frames_.try_emplace(0, std::vector{TRY(function_id(0, 0, ""))});
    }
    if (!set_values_.empty()) return add_stack(locations, values);
    TRY(take_room(labels[kThread].text.size()));
    ThreadProfile& thread = thread_for(labels);
    if (labels.contains(kSummary))
      return read_summary(thread, TRY(frames_at(locations.front()))->back(), labels);

    // Neighbouring samples share most of their path, which spares a look-up for each frame.
    std::ranges::reverse(locations);
    if (&thread - profile_.threads.data() != last_thread_) last_locations_.clear();
    last_thread_ = &thread - profile_.threads.data();
    last_nodes_.resize(std::ranges::mismatch(locations, last_locations_).in1 - locations.begin());
    while (last_nodes_.size() < locations.size()) {
      auto [node, depth] = last_nodes_.empty() ? std::pair{CallTree::kRoot, size_t{0}} : last_nodes_.back();
      const std::vector<FunctionId>& frames = *TRY(frames_at(locations[last_nodes_.size()]));
      depth += frames.size();
      if (depth > kMostFrames)
        return error("one of its stacks has more than the limit of {} frames", grouped(kMostFrames));
      paths_ -= thread.tree.size();
      for (const FunctionId function : frames) node = thread.tree.child(node, function);
      paths_ += thread.tree.size();
      if (paths_ > kMostEntries)
        return error("it has more than the limit of {} call paths", grouped(kMostEntries));
      last_nodes_.emplace_back(node, depth);
    }
    last_locations_ = std::move(locations);
    TRY(take_room(last_nodes_.back().second * sizeof(CallTree::Node)));
    CallTree::Node& node = thread.tree[last_nodes_.back().first];
    if (calls_index_) node.calls += TRY(checked(static_cast<int64_t>(values[*calls_index_])));
    if (time_index_) node.self_ns += TRY(checked(static_cast<int64_t>(values[*time_index_]), time_unit_ns_));
    node.total_error_ns =
        std::hypot(node.total_error_ns, static_cast<float>(TRY(checked(labels[kTotalError].number))));
    node.self_error_ns =
        std::hypot(node.self_error_ns, static_cast<float>(TRY(checked(labels[kSelfError].number))));
    return {};
  }

  Result<void> add_stack(std::span<const uint64_t> locations, std::span<const uint64_t> values) {
    std::vector<FrameId> stack;
    for (const uint64_t location : locations) {
      const std::vector<FunctionId>& frames = *TRY(frames_at(location));
      if (stack.size() + frames.size() > kMostFrames)
        return error("one of its stacks has more than the limit of {} frames", grouped(kMostFrames));
      for (size_t i = frames.size(); i-- > 0;) stack.push_back(frame_of(frames[i]));
    }
    for (size_t set = 0; set < set_values_.size(); ++set) {
      const auto value = static_cast<uint64_t>(TRY(checked(static_cast<int64_t>(values[set_values_[set]]))));
      if (value == 0) continue;
      TRY(take_room(stack.size() * sizeof(CallTree::Node)));
      stacks_.sets[set].add(0, stack, {1, value});
    }
    return {};
  }

  FrameId frame_of(FunctionId id) {
    while (frame_ids_.size() <= id) {
      const Function& function = profile_.functions[frame_ids_.size()];
      frame_ids_.push_back(
          stacks_.frames.number_of({function.name, function.object.empty() ? "[unknown]" : function.object,
                                    function.path, 0, is_kernel_object(function.object)}));
    }
    return frame_ids_[id];
  }

  Stacks take_stacks() {
    stacks_.run.start_unix_ns = profile_.run.start_unix_ns;
    stacks_.run.elapsed_ns = profile_.run.elapsed_ns;
    stacks_.origins.number_of({});
    if (std::ranges::all_of(stacks_.sets, [](const StackSet& set) { return set.stacks().empty(); }))
      stacks_.run.notes.emplace_back("the profile has no samples");
    return std::move(stacks_);
  }

  // Without summaries, a function's total is that of its outermost nodes.
  void add_up(ThreadProfile& thread) const {
    const CallTree& tree = thread.tree;
    const auto is_function = [&](NodeId id) {
      return !is_marker(profile_.functions[tree[id].function].name);
    };
    for (NodeId id = 1; id < tree.size(); ++id) {
      if (is_function(id)) thread.totals[tree[id].function].add({tree[id].calls, 0, 0, tree[id].self_ns});
    }
    if (summarised_) return;
    const std::vector<int64_t> inclusive = tree.inclusive_ns();
    for (const NodeId id : tree.outermost_nodes()) {
      if (is_function(id)) thread.totals[tree[id].function].add({0, 0, inclusive[id]});
    }
  }

  std::string_view bytes_;
  const std::vector<std::string>& wanted_;
  size_t room_;
  size_t offset_ = 0;
  Profile profile_;
  std::vector<std::string_view> strings_;
  std::vector<std::string_view> sample_types_;
  std::vector<uint64_t> comments_;
  absl::flat_hash_map<uint64_t, std::string_view> mappings_;
  absl::flat_hash_map<uint64_t, std::string_view> locations_;
  absl::flat_hash_map<uint64_t, std::string_view> functions_;
  absl::flat_hash_map<uint64_t, std::vector<FunctionId>> frames_;
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, FunctionId> function_ids_;
  std::map<std::tuple<int32_t, int32_t, std::string_view>, size_t> threads_;
  std::optional<size_t> calls_index_;
  std::optional<size_t> time_index_;
  int64_t time_unit_ns_ = 1;
  uint64_t default_type_ = 0;
  Stacks stacks_{{}, true};         // The result instead of `profile_`, if there are `set_values_`.
  std::vector<size_t> set_values_;  // For each set, its place among a sample's values.
  std::vector<FrameId> frame_ids_;  // By FunctionId.
  std::vector<uint64_t> last_locations_;
  std::vector<std::pair<NodeId, size_t>> last_nodes_;  // The previous sample's nodes, and their depths.
  size_t paths_ = 0;
  ptrdiff_t last_thread_ = 0;
  int64_t sum_ = 0;
  bool summarised_ = false;
};

}  // namespace

Result<std::variant<Stacks, Profile>> read_pprof(std::string_view bytes,
                                                 const std::vector<std::string>& wanted) {
  if (!is_gzip(bytes)) return PprofReader{bytes, wanted}.read();
  const std::string expanded = TRY(gunzip(bytes, std::min(kLargestExpansion, most_made_from(bytes.size()))));
  return PprofReader{expanded, wanted}.read();
}

}  // namespace sonde
