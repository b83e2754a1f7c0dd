// Attaches handlers to a program's code, by uprobes.
//
// A function may loop by jumping to its own entry, which must not count as a new call. A probe on each such
// jump puts the task in `looping_tasks_`, and the probe on the entry skips its handlers if it finds the task
// there.
#include <algorithm>

#include "base/text.h"
#include "engine/bpf/calls/call_handlers.h"
#include "engine/bpf/cheap_entries.h"
#include "engine/bpf/kernel_probing.h"
#include "engine/script/probes.h"
#include "port/machine.h"
#include "symbols/code/instruction.h"

namespace sonde::script {

using ir::Condition;
using ir::Input;
using ir::Int;

// The instructions of one object that have the same role, and so can share a BPF program.
struct Probes::ProgramGroup {
  struct Role {
    std::vector<uint32_t> entering, leaving;
    bool is_loop_target = false;  // This is an entry that the function also jumps back to.
    bool loops_to_entry = false;
    bool has_result = false;
    bool is_tail_jump = false;
    uint8_t condition = ProbePoint::kAlways;

    auto operator<=>(const Role&) const = default;  // NOLINT(modernize-use-nullptr): it has no 0.
  };

  std::vector<SiteMap> entering, leaving;
  std::vector<int64_t> addresses;
  std::vector<bpf::ProgramSite> sites;

  void write(Writer& writer, const Role& role) const {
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
    if (role.is_loop_target) {
      const ir::Label is_call = builder.label();
      builder.find(probes.looping_tasks_, task(), is_call);
      builder.erase(probes.looping_tasks_, task());
      builder.jump(entered);
      builder.place(is_call);
    }
    for (const SiteMap& site_map : entering) writer.add(site_map, place);
    builder.place(entered);
    if (role.condition != ProbePoint::kAlways)
      builder.branch(
          bpf::is_taken(builder.input(Input::machine_register, port::kFlagsRegister), role.condition),
          Condition::equal, 0, builder.end());
    if (role.loops_to_entry) builder.insert(probes.looping_tasks_, task(), builder.end());
    if (role.is_tail_jump) {
      const ir::Row control = builder.row(probes.state_.control_table);
      builder.increase(control, kTailJumps, builder.load(control, kRunning));
    }
    for (const SiteMap& site_map : leaving) {
      if (role.has_result || !probes.program_.handlers[site_map.handler].uses_result)
        writer.add(site_map, place);
    }
  }
};

Result<void> Probes::load_programs(std::span<const HandlerSite> uses) {
  std::map<std::pair<const Object*, pid_t>, std::vector<HandlerSite>> by_object;
  bool any_loops = false;
  for (const HandlerSite use : uses) {
    const Site& site = site_of(use);
    for (const Node* node : program_.handlers[use.handler].nodes) {
      if (node != nullptr && node->is_vector_register())
        return error_at(node->at,
                        "at {}, this is in a vector register, which the kernel's probes cannot read",
                        site.point);
    }
    by_object[{site.object, site.only_in}].push_back(use);
    any_loops |= std::ranges::any_of(site.points.points, &ProbePoint::loops_to_entry);
  }
  if (any_loops)
    looping_tasks_ = TRY(backend_.maps.add(
        {.name = "looping_tasks", .kind = ir::Table::Kind::hash, .capacity = 1 << 14, .evicts = true}));
  if (attaches_ && !uses.empty())
    placement_ = TRY(bpf::UprobePlacement::create(*gate_, backend_.maps, attachments_, env_.kernel));
  for (const auto& [where, here] : by_object) TRY(load_object(*where.first, where.second, here));
  return {};
}

Result<void> Probes::load_object(const Object& object, pid_t only_in, std::span<const HandlerSite> uses) {
  struct Place {
    std::vector<HandlerSite> entering, leaving;
    ProgramGroup::Role role;
    uint64_t semaphore = 0;
    bool is_plain_return = false;
    bool is_plain_entry = true;
  };
  std::set<int64_t> looping;
  for (const HandlerSite use : uses) {
    if (std::ranges::any_of(site_of(use).points.points, &ProbePoint::loops_to_entry))
      looping.insert(site_of(use).number);
  }
  std::map<uint64_t, Place> places;
  for (const HandlerSite use : uses) {
    const Site& site = site_of(use);
    const bool at_return = program_.handlers[use.handler].at_return;
    for (const ProbePoint& point : site.points.points) {
      if (at_return ? !point.leaves : !point.enters && !point.loops_to_entry) continue;
      auto& [entering, leaving, role, semaphore, is_plain_return, is_plain_entry] = places[point.address];
      is_plain_return |= point.is_plain_return;
      is_plain_entry &= point.is_plain_entry();
      semaphore |= site.semaphore;
      if (at_return) {
        leaving.push_back(use);
      } else if (point.enters) {
        entering.push_back(use);
      }
      if (at_return || point.loops_to_entry) role.condition = point.condition;
      role.is_loop_target |= !at_return && point.enters && looping.contains(site.number);
      role.loops_to_entry |= !at_return && point.loops_to_entry;
      role.has_result |= at_return && point.has_result;
      // frame_dummy is a stub of the C runtime that ends in a tail call however the program was built.
      role.is_tail_jump |= at_return && !point.has_result && site.function != "frame_dummy";
    }
  }
  program_sites_ += places.size();
  TRY(check_program_probes(program_sites_, attachments_));

  const ElfFile& elf = object.elf();
  std::map<ProgramGroup::Role, ProgramGroup> groups;
  for (auto& [address, place] : places) {
    place.role.entering = handlers_of(place.entering);
    place.role.leaving = handlers_of(place.leaving);
    ProgramGroup& group = groups[place.role];
    add_place(group.entering, place.entering);
    add_place(group.leaving, place.leaving);
    group.sites.push_back({elf.file_offset_of(address).value_or(0),
                           place.semaphore != 0 ? elf.file_offset_of(place.semaphore).value_or(0) : 0,
                           group.addresses.size(), place.is_plain_return, place.is_plain_entry});
    group.addresses.push_back(static_cast<int64_t>(address));
  }
  const auto skip = [this, &object](const bpf::ProgramSite& site, int /*code*/) {
    const CodeUnit* unit = object.code().unit_at(object.elf().address_of(site.offset).value_or(0));
    skipped_.insert(unit != nullptr ? unit_name(object.program.names, *unit) : object.program.names.label);
  };
  std::vector<bpf::UprobeBatch> batches;
  for (const auto& [role, group] : groups) {
    Writer writer{*this};
    group.write(writer, role);
    const bpf::Loaded* handler = TRY(verify(writer, attachments_.hook_for_programs(), {},
                                            attachments_.returns_for(group.sites, env_.kernel)));
    batches.push_back({handler, group.sites, skip});
  }
  if (!attaches_) return {};
  bpf::move_entries_to_emulated_instructions(object.code(), batches);

  using Reach = bpf::UprobePlacement::Reach;
  const auto file =
      placement_->add_file(elf, std::move(batches), only_in != 0 ? Reach::one_process : Reach::family);
  if (only_in != 0) return placement_->place_in(file, only_in);
  if (env_.target.program.empty()) return placement_->place_everywhere(file);
  files_of_target_.push_back(file);
  return {};
}

Result<void> Probes::set_target(pid_t target) {
  if (env_.target.pid == 0) gate_->admit_at_exec(target);
  if (files_of_target_.empty()) return {};
  const std::vector<pid_t> processes =
      env_.target.pid != 0 ? TRY(processes_to_join(env_.target.scope())) : std::vector{target};
  for (const pid_t pid : processes) placement_->add_process(pid);
  for (const pid_t pid : processes) {
    for (const auto file : files_of_target_) TRY(placement_->place_in(file, pid));
  }
  return {};
}

}  // namespace sonde::script
