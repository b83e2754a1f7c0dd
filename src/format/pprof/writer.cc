#include <cmath>
#include <protozero/pbf_builder.hpp>

#include "base/files/gzip.h"
#include "base/text.h"
#include "format/json/json.h"
#include "format/pprof/pprof.h"
#include "format/pprof/schema.h"

namespace sonde {
namespace {

using namespace pprof;
template <typename Field>
using Builder = protozero::pbf_builder<Field>;

// Each field of the top-level message is written as it is made; a string precedes its first use.
class PprofWriter {
 public:
  PprofWriter(Sink& out, const Profile& profile) : out_(out), profile_(profile), run_(profile.run) {
    intern("");
  }

  void write() {
    const std::string_view first = run_.stacks && run_.stacks->are_samples ? kSamples : kCalls;
    const std::string_view second = run_.stacks ? run_.stacks->weight : kTime;
    if (run_.has_calls) add_sample_type(first, kCount);
    if (run_.has_times) add_sample_type(second, run_.stacks ? kCount : kNanoseconds);
    add_number(ProfileField::default_sample_type, intern(run_.has_times ? second : first));
    add_number(ProfileField::time_nanos, run_.start_unix_ns);
    add_number(ProfileField::duration_nanos, run_.elapsed_ns);
    add_number(ProfileField::comment, intern(std::string{kFactsComment} + run_facts_to_json(run_)));
    for (const auto& [loss, count] : run_.losses.counts())
      add_number(ProfileField::comment, intern(describe_loss(loss, count)));
    // pprof takes the first mapping for the program, so those with a file come first.
    for (const bool with_file : {true, false}) {
      for (FunctionId id = 0; id < profile_.functions.size(); ++id) {
        if (profile_.functions[id].path.empty() != with_file) add_function(id);
      }
    }
    for (const ThreadProfile& thread : profile_.threads) add_thread(thread);
  }

 private:
  template <typename Field, typename Fill>
  void add_message(ProfileField field, Fill fill) {
    std::string body;
    Builder<Field> message{body};
    fill(message);
    add_bytes(field, body);
  }

  void add_bytes(ProfileField field, std::string_view bytes) {
    std::string encoded;
    Builder<ProfileField>{encoded}.add_bytes(field, bytes.data(), bytes.size());
    out_.write(encoded);
  }

  void add_number(ProfileField field, int64_t number) {
    std::string encoded;
    Builder<ProfileField>{encoded}.add_int64(field, number);
    out_.write(encoded);
  }

  int64_t intern(std::string_view text) {
    const auto [place, added] = strings_.try_emplace(std::string{text}, strings_.size());
    if (added) add_bytes(ProfileField::string_table, printable(text));
    return place->second;
  }

  void add_sample_type(std::string_view type, std::string_view unit) {
    add_message<ValueTypeField>(ProfileField::sample_type, [&](Builder<ValueTypeField>& message) {
      message.add_int64(ValueTypeField::type, intern(type));
      message.add_int64(ValueTypeField::unit, intern(unit));
    });
  }

  uint64_t mapping_for(const Function& function) {
    if (function.object.empty()) return 0;
    const std::string& file = function.path.empty() ? function.object : function.path;
    const auto [place, added] = mappings_.try_emplace(file, mappings_.size() + 1);
    const uint64_t id = place->second;
    if (!added) return id;
    add_message<MappingField>(ProfileField::mapping, [&](Builder<MappingField>& message) {
      message.add_uint64(MappingField::id, id);
      message.add_int64(MappingField::filename, intern(file));
      message.add_bool(MappingField::has_functions, true);
    });
    return id;
  }

  // A function and its one location share a number.
  void add_function(FunctionId id) {
    const Function& function = profile_.functions[id];
    add_message<FunctionField>(ProfileField::function, [&](Builder<FunctionField>& message) {
      message.add_uint64(FunctionField::id, id + 1);
      message.add_int64(FunctionField::name, intern(function.name));
      message.add_int64(FunctionField::system_name, intern(function.symbol));
    });
    add_message<LocationField>(ProfileField::location, [&](Builder<LocationField>& message) {
      message.add_uint64(LocationField::id, id + 1);
      message.add_uint64(LocationField::mapping_id, mapping_for(function));
      message.add_uint64(LocationField::address, function.address);
      Builder<LineField>{message, LocationField::line}.add_uint64(LineField::function_id, id + 1);
    });
  }

  void add_label(Builder<SampleField>& sample, std::string_view key, std::string_view text) {
    Builder<LabelField> label{sample, SampleField::label};
    label.add_int64(LabelField::key, intern(key));
    label.add_int64(LabelField::text, intern(text));
  }

  void add_label(Builder<SampleField>& sample, std::string_view key, int64_t number) {
    Builder<LabelField> label{sample, SampleField::label};
    label.add_int64(LabelField::key, intern(key));
    label.add_int64(LabelField::number, number);
  }

  void add_errors(Builder<SampleField>& sample, int64_t total_error, int64_t self_error) {
    if (total_error != 0) add_label(sample, kTotalError, total_error);
    if (self_error != 0) add_label(sample, kSelfError, self_error);
  }

  void fill_sample(Builder<SampleField>& sample, const ThreadProfile& thread, const CallTree::Node& node) {
    sample.add_packed_uint32(SampleField::location_id, stack_.rbegin(), stack_.rend());
    if (run_.has_calls) sample.add_uint64(SampleField::value, node.calls);
    if (run_.has_times) sample.add_int64(SampleField::value, node.self_ns);
    add_errors(sample, std::llround(node.total_error_ns), std::llround(node.self_error_ns));
    if (!run_.per_thread) return;
    add_label(sample, kPid, thread.pid);
    add_label(sample, kTid, thread.tid);
    add_label(sample, kThread, thread.name);
  }

  void add_summary(const ThreadProfile& thread, FunctionId id, const FunctionTotals& totals) {
    const Function& function = profile_.functions[id];
    stack_ = {id + 1};
    add_message<SampleField>(ProfileField::sample, [&](Builder<SampleField>& sample) {
      fill_sample(sample, thread, {});
      add_label(sample, kSummary, function.object);
      if (run_.has_times) add_label(sample, kTotal, totals.total_ns);
      if (run_.has_max) add_label(sample, kMax, totals.max_ns);
      if (totals.untimed_calls != 0)
        add_label(sample, kUntimedCalls, static_cast<int64_t>(totals.untimed_calls));
      if (totals.sampled_calls != 0)
        add_label(sample, kSampledCalls, static_cast<int64_t>(totals.sampled_calls));
      add_errors(sample, totals.total_error_ns, totals.self_error_ns);
      if (!function.untimed_reason.empty()) add_label(sample, kUntimedReason, function.untimed_reason);
      if (function.is_lower_bound) add_label(sample, kLowerBound, int64_t{1});
    });
  }

  void add_thread(const ThreadProfile& thread) {
    thread.tree.walk(std::less<>{}, [&](std::span<const NodeId> path) {
      const CallTree::Node& node = thread.tree[path.back()];
      stack_.resize(path.size() - 1);
      stack_.push_back(node.function + 1);
      if (node.calls == 0 && node.self_ns == 0 && node.total_error_ns == 0) return true;
      add_message<SampleField>(ProfileField::sample,
                               [&](Builder<SampleField>& sample) { fill_sample(sample, thread, node); });
      return true;
    });
    for (const auto& [id, totals] : thread.totals) add_summary(thread, id, totals);
  }

  Sink& out_;
  const Profile& profile_;
  const RunFacts& run_;
  absl::flat_hash_map<std::string, int64_t> strings_;
  absl::flat_hash_map<std::string, uint64_t> mappings_;
  std::vector<uint32_t> stack_;  // Outermost first.
};

}  // namespace

Result<void> write_pprof(Sink& out, const Profile& profile) {
  for (const ThreadProfile& thread : profile.threads) {
    std::vector<uint32_t> depths(thread.tree.size());
    for (NodeId id = 1; id < thread.tree.size(); ++id) {
      depths[id] = depths[thread.tree[id].parent] + 1;
      if (depths[id] > pprof::kMostFrames)
        return error("a stack has more than the {} frames that a pprof file may; .folded and .json hold it",
                     grouped(pprof::kMostFrames));
    }
  }
  const std::unique_ptr<Sink> compressed = gzip_sink(out);
  PprofWriter{*compressed, profile}.write();
  return compressed->finish();
}

}  // namespace sonde
