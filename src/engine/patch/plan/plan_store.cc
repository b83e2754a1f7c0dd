#include "engine/patch/plan/plan_store.h"

#include <sys/stat.h>

#include <ctime>

#include "base/text.h"
#include "engine/patch/plan/hazards.h"

namespace sonde::patch {
namespace {

constexpr uint64_t kMostStoredBytes = uint64_t{1} << 30;
constexpr size_t kSmallestStoredObject = 64 << 10;  // A smaller one is planned as quickly as it is found.

// Returns nothing for a file so recently changed that it could change again without a new timestamp.
std::optional<std::string> identity_of(const ElfFile& file) {
  struct stat status {};
  if (::fstat(file.descriptor().get(), &status) != 0 || std::abs(std::time(nullptr) - status.st_ctime) < 2)
    return std::nullopt;
  // Two images of a container may give different files the same numbers and times, but not the same build ID.
  return fmt::format("{} {} {} {}.{} {}\n", status.st_dev, status.st_ino, status.st_size,
                     status.st_ctim.tv_sec, status.st_ctim.tv_nsec, file.build_id());
}

const std::optional<std::string>& own_identity() {
  static const std::optional<std::string> identity = [] {
    const Result<ElfFile> sonde = ElfFile::open("/proc/self/exe");
    return sonde ? identity_of(*sonde) : std::nullopt;
  }();
  return identity;
}

// Only this build of sonde reads what it has written, so the layout is free to change.
class PlanWriter {
 public:
  template <typename Value>
  void plain(const Value& value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void text(std::string_view value) {
    plain(static_cast<uint32_t>(value.size()));
    bytes += value;
  }
  void untimed_reason(std::string_view reason) { text(reason); }
  template <typename Item, typename Each>
  void list(const std::vector<Item>& items, Each each) {
    plain(static_cast<uint32_t>(items.size()));
    for (const Item& item : items) each(item);
  }

  std::string bytes;
};

class PlanReader {
 public:
  template <typename Value>
  void plain(Value& value) {
    value = in.read<Value>();
  }
  void text(std::string& value) { value = read_text(); }
  void untimed_reason(std::string_view& reason) { reason = known_untimed_reason(read_text()); }
  template <typename Item, typename Each>
  void list(std::vector<Item>& items, Each each) {
    const auto count = in.read<uint32_t>();
    items.resize(std::min<size_t>(count, in.remaining()));
    for (Item& item : items) each(item);
  }

  Cursor in;

 private:
  std::string_view read_text() { return as_text(in.bytes(in.read<uint32_t>())); }
};

// Writes or reads all of a plan but its image.
template <typename Archive, typename Plan>
void transfer_plan(Archive& archive, Plan& plan) {
  const auto plain = [&](auto& value) { archive.plain(value); };
  const auto text = [&](auto& value) { archive.text(value); };
  for (auto* value : {&plan.label, &plan.path, &plan.refusal, &plan.unwatched}) text(*value);
  archive.list(plan.functions, [&](auto& function) {
    text(function.symbol);
    plain(function.address);
    text(function.library);
    archive.untimed_reason(function.untimed_reason);
    archive.list(function.probes, plain);
    plain(function.piece);
    plain(function.is_overloaded);
    plain(function.is_marker);
  });
  archive.list(plan.skipped, [&](auto& function) {
    for (auto* value : {&function.name, &function.object, &function.reason}) text(*value);
  });
  archive.list(plan.unpatched, [&](auto& function) {
    plain(function.address);
    text(function.symbol);
    archive.list(function.probes, plain);
    plain(function.skip);
    plain(function.is_marker);
  });
  archive.list(plan.unpatched_code, plain);
  archive.list(plan.patched, plain);
  archive.list(plan.findings.probes, [&](auto& probe) {
    for (auto* value : {&probe.object_seen, &probe.matched, &probe.inlined}) plain(*value);
    archive.list(probe.near, text);
    archive.list(probe.markers, text);
    archive.list(probe.stripped, text);
  });
  archive.list(plan.findings.inlined, [&](auto& function) {
    text(function.first);
    plain(function.second);
  });
}

}  // namespace

std::optional<PlanStore> PlanStore::open(const ElfFile& object, const std::optional<ElfFile>& debug,
                                         const PlanRequest& request) {
  const bool has_places = request.script && !request.script->places_in(object.id()).empty();
  // A plan with handlers is not stored, because they belong to one run.
  if (!request.may_be_stored || request.with_predicates || has_places || !request.changed_code.empty() ||
      object.contents().size() < kSmallestStoredObject)
    return std::nullopt;
  std::optional<CacheFolder> folder = CacheFolder::open("plans", kMostStoredBytes);
  if (!own_identity() || !folder) return std::nullopt;
  std::string key = fmt::format("{} {} {} {} {} {}\n", static_cast<int>(request.mode),
                                static_cast<int>(request.kernel_probes), request.is_executable,
                                request.is_injected, request.reads_memory, request.has_script_with_stacks());
  key += *own_identity();
  for (const ElfFile* file : {&object, debug ? &*debug : &object}) {
    const std::optional<std::string> identity = identity_of(*file);
    if (!identity) return std::nullopt;
    key += *identity;
  }
  for (const std::string_view part : {std::string_view{object.path()}, base_name(request.spelled)})
    key += std::string{part} + '\0';
  return PlanStore{*std::move(folder), key + request.selector.fingerprint()};
}

// The agent gets a sealed copy, so that nothing done to the cache can reach a running program.
std::optional<PlanStore::Stored> PlanStore::load() const {
  const std::optional<CacheFolder::Entry> entry = folder_.find(key_);
  if (!entry) return std::nullopt;
  Stored stored;
  PlanReader reader{{entry->contents, "a stored plan"}};
  transfer_plan(reader, stored.plan);
  Result<Fd> image = sealed_memory_file("sonde-plan", as_text(reader.in.bytes(reader.in.remaining())));
  if (!reader.in.ok() || !image) return std::nullopt;
  stored.image = image.take();
  return stored;
}

void PlanStore::store(const ObjectPlan& plan, std::string_view image) const {
  PlanWriter writer;
  // Reserved room takes no memory until it is used, whereas growing would double the peak.
  writer.bytes.reserve(image.size());
  transfer_plan(writer, plan);
  folder_.store(key_, {writer.bytes, image});
}

}  // namespace sonde::patch
