#include "engine/patch/plan/plan_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include "engine/patch/plan/plan_store.h"
#include "port/machine.h"
#include "symbols/elf/debug_file.h"
#include "symbols/elf/elf_pages.h"

namespace sonde::patch {
namespace {

Result<ElfFile> open_object(const Fd& file) {
  constexpr std::string_view kDeleted = " (deleted)";
  std::string path = path_of(file);
  struct stat status {};
  if (path.ends_with(kDeleted) && ::fstat(file.get(), &status) == 0 && status.st_nlink == 0)
    path.resize(path.size() - kDeleted.size());
  ElfFile elf = TRY(reopen(file, path));
  if (!elf.is_native()) return error("it is not {} code", port::kName);
  return elf;
}

Result<void> read_header(CachedPlan& plan) {
  struct stat status {};
  if (::fstat(plan.image.get(), &status) != 0 ||
      ::pread(plan.image.get(), &plan.header, sizeof plan.header, 0) != sizeof plan.header)
    return os_error(errno, "cannot read its plan");
  plan.image_size = static_cast<uint32_t>(status.st_size);
  return {};
}

}  // namespace

Result<CachedPlan> make_plan(Fd object, const PlanRequest& request) {
  ElfFile elf = TRY(open_object(object));
  const ObjectNames names = name_object(elf, request.spelled, request.is_executable);
  std::optional<ElfFile> debug;
  const bool is_probed =
      request.selector.concerns(names) || (request.script && !request.script->places_in(elf.id()).empty());
  if (is_probed && !elf.has_symbol_table()) debug = find_debug_file(elf, request.root);
  const std::optional<PlanStore> store = PlanStore::open(elf, debug, request);

  CachedPlan made;
  made.object = std::move(object);
  if (std::optional<PlanStore::Stored> stored = store ? store->load() : std::nullopt) {
    made.plan = std::move(stored->plan);
    made.image = std::move(stored->image);
  } else {
    std::optional<ElfFile> same_debug;
    if (debug) same_debug = TRY(reopen(*debug));
    std::unique_ptr<ObjectCode> code = ObjectCode::read_with(TRY(reopen(elf)), std::move(same_debug));
    // An object that needs no other holds a C library. The agent must see all of that one's system calls, and
    // know all of its code for compiled code.
    if (request.is_injected && elf.dynamic_strings(DT_NEEDED).empty()) code->guess_missing_units();
    made.plan = plan_object(*code, names, request);
    code.reset();
    const std::string image = std::exchange(made.plan.image, {});
    made.image = TRY(sealed_memory_file("sonde-plan", image));
    if (store) store->store(made.plan, image);
  }
  TRY(read_header(made));
  if (!made.plan.unpatched.empty()) {
    made.code = ObjectCode::read_with(std::move(elf), std::move(debug), made.plan.unpatched_code);
    release_pages(made.code->elf());
  }
  return made;
}

const CachedPlan& PlanCache::add(CachedPlan plan) {
  plan.first_function = function_count_;
  for (const PlannedFunction& function : plan.plan.functions) {
    const uint32_t own = function_count_++;
    plan.counted_as.push_back(
        function.library.empty()
            ? own
            : imports_.try_emplace({function.library, function.symbol}, own).first->second);
  }
  return plans_.emplace_back(std::move(plan));
}

}  // namespace sonde::patch
