// Handlers on a program's code.
#include <algorithm>

#include "base/text.h"
#include "engine/bpf/calls/call_handlers.h"
#include "engine/bpf/kernel_probing.h"
#include "port/machine.h"
#include "script/kernel/probes.h"
#include "symbols/code/instruction.h"

namespace sonde::script {

using ir::Condition;
using ir::Input;
using ir::Int;

// The instructions of one object at which the same handlers run in the same way.
struct Probes::ProgramGroup {
  struct Manner {
    std::vector<uint32_t> entering, leaving;
    bool is_come_round_to = false;  // A jump leads here, and is no new call.
    bool loops_to_entry = false;
    bool has_result = false;
    bool is_tail_jump = false;
    uint8_t condition = ProbePoint::kAlways;

    auto operator<=>(const Manner&) const = default;  // NOLINT(modernize-use-nullptr): it has no 0.
  };

  std::vector<Share> entering, leaving;
  std::vector<int64_t> addresses;
  std::vector<bpf::ProgramSite> sites;

  void write(Writer& writer, const Manner& manner) const {
    const Probes& probes = writer.probes;
    ir::Builder& builder = writer.builder;
    writer.check_task();
    const Int place = addresses.size() == 1 ? 0 : builder.input(Input::site);
    writer.load_bias = [&] {
      return builder.input(Input::machine_register, port::kProgramCounter) -
             builder.table_word(addresses, place);
    };
    const auto task = [&] { return std::array<ir::Part, 1>{builder.input(Input::task)}; };
    const ir::Label entered = builder.label();
    if (manner.is_come_round_to) {
      const ir::Label is_call = builder.label();
      builder.find(probes.coming_round_, task(), is_call);
      builder.erase(probes.coming_round_, task());
      builder.jump(entered);
      builder.place(is_call);
    }
    for (const Share& share : entering) writer.add(share, place);
    builder.place(entered);
    if (manner.condition != ProbePoint::kAlways)
      builder.branch(
          bpf::is_taken(builder.input(Input::machine_register, port::kFlagsRegister), manner.condition),
          Condition::equal, 0, builder.end());
    if (manner.loops_to_entry) builder.insert(probes.coming_round_, task(), builder.end());
    if (manner.is_tail_jump) {
      const ir::Row control = builder.row(probes.tables_.control);
      builder.increase(control, kTailJumps, builder.load(control, kRunning));
    }
    for (const Share& share : leaving) {
      if (manner.has_result || !probes.program_.handlers[share.handler].uses_result) writer.add(share, place);
    }
  }
};

Result<void> Probes::load_programs(std::span<const Use> uses) {
  std::map<std::pair<const Object*, pid_t>, std::vector<Use>> by_object;
  bool any_comes_round = false;
  for (const Use use : uses) {
    const Site& site = site_of(use);
    by_object[{site.object, site.only_in}].push_back(use);
    any_comes_round |= std::ranges::any_of(site.points.points, &ProbePoint::loops_to_entry);
  }
  if (any_comes_round)
    coming_round_ = TRY(maps_.add(
        {.name = "coming_round", .kind = ir::Table::Kind::hash, .capacity = 1 << 14, .evicts = true}));
  if (attaches_ && !uses.empty())
    placement_ = TRY(bpf::UprobePlacement::create(*gate_, maps_, attachments_, world_.kernel));
  for (const auto& [where, here] : by_object) TRY(load_object(*where.first, where.second, here));
  return {};
}

Result<void> Probes::load_object(const Object& object, pid_t only_in, std::span<const Use> uses) {
  struct Place {
    std::vector<Use> entering, leaving;
    ProgramGroup::Manner manner;
    uint64_t semaphore = 0;
    bool is_plain_return = false;
  };
  std::set<int64_t> looping;
  for (const Use use : uses) {
    if (std::ranges::any_of(site_of(use).points.points, &ProbePoint::loops_to_entry))
      looping.insert(site_of(use).number);
  }
  std::map<uint64_t, Place> places;
  for (const Use use : uses) {
    const Site& site = site_of(use);
    const bool at_return = program_.handlers[use.handler].at_return;
    for (const ProbePoint& point : site.points.points) {
      if (at_return ? !point.leaves : !point.enters && !point.loops_to_entry) continue;
      auto& [entering, leaving, manner, semaphore, is_plain_return] = places[point.address];
      is_plain_return |= point.is_plain_return;
      semaphore |= site.semaphore;
      if (at_return || point.enters) (at_return ? leaving : entering).push_back(use);
      if (at_return || point.loops_to_entry) manner.condition = point.condition;
      manner.is_come_round_to |= !at_return && point.enters && looping.contains(site.number);
      manner.loops_to_entry |= !at_return && point.loops_to_entry;
      manner.has_result |= at_return && point.has_result;
      // Every program has that stub of the C runtime's, however it was built.
      manner.is_tail_jump |= at_return && !point.has_result && site.function != "frame_dummy";
    }
  }
  TRY(check_program_probes(program_sites_ += places.size(), attachments_));

  const ElfFile& elf = object.elf();
  std::map<ProgramGroup::Manner, ProgramGroup> groups;
  for (auto& [address, place] : places) {
    place.manner.entering = handlers_of(place.entering);
    place.manner.leaving = handlers_of(place.leaving);
    ProgramGroup& group = groups[place.manner];
    add_place(group.entering, place.entering);
    add_place(group.leaving, place.leaving);
    group.sites.push_back({elf.file_offset_of(address).value_or(0),
                           place.semaphore != 0 ? elf.file_offset_of(place.semaphore).value_or(0) : 0,
                           group.addresses.size(), place.is_plain_return});
    group.addresses.push_back(static_cast<int64_t>(address));
  }
  const auto skip = [this, &object](const bpf::ProgramSite& site, int /*code*/) {
    const CodeUnit* unit = object.code().unit_at(object.elf().address_of(site.offset).value_or(0));
    skipped_.insert(unit != nullptr ? unit_name(object.program.names, *unit) : object.program.names.label);
  };
  std::vector<bpf::UprobeBatch> batches;
  for (const auto& [manner, group] : groups) {
    Writer writer{*this};
    group.write(writer, manner);
    const bpf::Loaded* handler = TRY(verify(writer, attachments_.hook_for_programs(), {},
                                            attachments_.returns_for(group.sites, world_.kernel)));
    batches.push_back({handler, group.sites, skip});
  }
  if (!attaches_) return {};

  using Reach = bpf::UprobePlacement::Reach;
  const auto file =
      placement_->add_file(elf, std::move(batches), only_in != 0 ? Reach::one_process : Reach::family);
  if (only_in != 0) return placement_->place_in(file, only_in);
  if (world_.target.program.empty()) return placement_->place_everywhere(file);
  files_of_target_.push_back(file);
  return {};
}

Result<void> Probes::set_target(pid_t target) {
  if (world_.target.pid == 0) gate_->admit_at_exec(target);
  if (files_of_target_.empty()) return {};
  const std::vector<pid_t> processes =
      world_.target.pid != 0 ? TRY(processes_to_join(world_.target.scope())) : std::vector{target};
  for (const pid_t pid : processes) placement_->add_process(pid);
  for (const pid_t pid : processes) {
    for (const auto file : files_of_target_) TRY(placement_->place_in(file, pid));
  }
  return {};
}

}  // namespace sonde::script
