#include <absl/strings/str_join.h>
#include <unistd.h>

#include "base/text.h"
#include "capture/named/probe_editor.h"
#include "cli/commands.h"
#include "cli/output/destination.h"

namespace sonde {
namespace {

constexpr const char* kProbeExamples = R"(  sonde probe --add 'vfs_write count file->f_flags'
  sonde probe -x libc malloc 'size=arg1'
  sonde probe -x ./app --add 'hot=parser.c:120 token->text:string'
  sonde probe 'vfs_read%return $retval'
  sonde probe --del 'probe:*'

A definition is [[GROUP:]EVENT=]POINT [[NAME=]VALUE[:TYPE]]..., where POINT is
FUNCTION[@FILE][+OFFSET|%return|:LINE] or FILE:LINE. The events stay until they are deleted.
)";

struct ProbeOptions {
  std::vector<std::string> additions;
  std::vector<std::string> deletions;
  std::vector<std::string> shown_definitions;
  std::optional<std::string> list;
  std::optional<std::string> functions;
  std::optional<std::string> lines;
  std::optional<uint64_t> target;
  std::optional<uint64_t> max_probes;
  bool no_inlines = false;
  ProbeSettings settings;

  void add_to(Options& options) {
    options.texts("-a,--add", "DEFINITION", additions, "Add an event");
    options.texts("-d,--del", "[GROUP:]EVENT", deletions, "Delete the matching events");
    options.optional_text("-l,--list", "[PATTERN]", list, "Show the events that exist");
    options.optional_text("-F,--funcs", "[PATTERN]", functions, "Show the functions that can be probed");
    options.text("-L,--line", "RANGE", lines,
                 "Show the lines that can be probed: FUNCTION or FILE, then [:FIRST[-LAST|+COUNT]]");
    options.texts("-D,--definition", "DEFINITION", shown_definitions,
                  "Show what would be written to the kernel");
    options.text("-x,--exec", "OBJECT", settings.program,
                 "Probe this program or library, and not the kernel");
    options.count("--target-ns", target, 1, INT32_MAX,
                  "Find programs and libraries as this process sees them");
    options.text("-k,--vmlinux", "FILE", settings.kernel_files.image,
                 "The running kernel's image, with DWARF");
    options.text("-m,--module", "MODULE", settings.kernel_files.module,
                 "Probe this loaded module, by its name or its file with DWARF");
    options.text("-s,--source", "FOLDER", settings.source_folder,
                 "Where the source is, to show the probed lines");
    options.flag("-f,--force", settings.force, "Add a numbered event if the name is taken");
    options.flag("-n,--dry-run", settings.dry_run, "Say what would be done, and change nothing");
    options.flag("--no-inlines", no_inlines, "Leave out inlined copies");
    options.count("--max-probes", max_probes, 1, 1'000'000,
                  "Refuse a definition with more sites; by default, 1024");
    options.refuse("-V,--vars,--externs,--range",
                   "`sonde list -v` shows a function's parameters, and $vars fetches every variable");
    options.refuse("--filter", "give --funcs or --list a pattern");
    options.refuse(
        "--cache,--symfs,--bootconfig,--demangle,--no-demangle,--demangle-kernel,-q,--quiet,-v,--verbose",
        "sonde probe has no use for it");
  }

  Result<void> check(const std::vector<std::string>& words) {
    if (!words.empty()) {
      std::optional<std::string>& pattern = list ? list : functions;
      if (pattern && pattern->empty() && words.size() == 1) {
        pattern = words.front();
      } else {
        additions.push_back(absl::StrJoin(words, " "));
      }
    }
    const bool changes = !additions.empty() || !deletions.empty();
    const int actions =
        changes + list.has_value() + functions.has_value() + lines.has_value() + !shown_definitions.empty();
    if (actions == 0) return error("nothing to do; try: sonde probe --add vfs_write, or --list");
    if (actions > 1)
      return error(
          "--list, --funcs, --line and --definition each stand alone; only --add and --del go together");
    const named::KernelFiles& kernel = settings.kernel_files;
    if (settings.program && (kernel.image || kernel.module))
      return error("--exec probes a program, and --vmlinux and --module the kernel");
    const bool plans = !additions.empty() || !shown_definitions.empty();
    const std::tuple<const char*, bool, bool> uses[] = {
        {"--exec", settings.program.has_value(), plans || functions || lines},
        {"--target-ns", target.has_value(), plans || functions || lines},
        {"--vmlinux", kernel.image.has_value(), plans || functions || lines},
        {"--module", kernel.module.has_value(), plans || functions || lines},
        {"--source", settings.source_folder.has_value(), !additions.empty() || lines},
        {"--force", settings.force, !additions.empty()},
        {"--dry-run", settings.dry_run, changes},
        {"--no-inlines", no_inlines, plans},
        {"--max-probes", max_probes.has_value(), plans},
    };
    for (const auto& [name, is_given, applies] : uses) {
      if (is_given && !applies) tell_user(fmt::format("Note: {} has no effect here", name));
    }
    if (no_inlines) settings.inlines = named::Inlines::leave;
    settings.most_sites = max_probes.value_or(settings.most_sites);
    if (target) settings.target = static_cast<pid_t>(*target);
    return {};
  }
};

Result<std::vector<named::Definition>> parse_all(const std::vector<std::string>& texts) {
  std::vector<named::Definition> all;
  for (const std::string& text : texts) {
    for (named::Definition& definition : TRY(named::parse_definitions(text)))
      all.push_back(std::move(definition));
  }
  return all;
}

Result<void> act(const ProbeOptions& given, const std::vector<named::Definition>& definitions, Sink& out) {
  ProbeEditor editor{given.settings, out, [&](const std::string& note) {
                       out.flush();
                       tell_user("Warning: " + note);
                     }};
  if (given.list) return editor.list(*given.list);
  if (given.functions) return editor.show_functions(*given.functions);
  if (given.lines) return editor.show_lines(*given.lines);
  // A mistake in any definition comes before any change.
  std::vector<named::Event> events = TRY(editor.plan(definitions));
  if (!given.shown_definitions.empty()) return editor.show_definitions(events);
  for (const std::string& pattern : given.deletions) TRY(editor.remove(pattern));
  return editor.add(std::move(events));
}

}  // namespace

int probe_command(Arguments arguments) {
  Options options{"probe", "[OPTIONS] [DEFINITION]",
                  "Name a function or a line as an event that sonde, perf and ftrace can use.",
                  kProbeExamples, Options::Words::anywhere};
  ProbeOptions given;
  given.add_to(options);
  return with_words(options, arguments, [&](const std::vector<std::string>& words) {
    if (const Result<void> checked = given.check(words); !checked) return fail(checked.error(), kUsageError);
    const auto definitions = parse_all(given.additions.empty() ? given.shown_definitions : given.additions);
    if (!definitions) return fail(definitions.error(), kUsageError);
    const std::unique_ptr<Sink> out = stream_sink(STDOUT_FILENO);
    const Result<void> done = act(given, *definitions, *out);
    const Result<void> written = finish_output(*out);
    return status_of(done ? written : done);
  });
}

}  // namespace sonde
