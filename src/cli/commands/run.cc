#include <unistd.h>

#include <bit>
#include <filesystem>

#include "base/text.h"
#include "capture/script/script_run.h"
#include "cli/commands.h"
#include "cli/options/script_options.h"
#include "kernel/rights.h"

namespace sonde {
namespace {

constexpr const char* kRunExamples =
    R"(  sonde run /usr/share/doc/sonde/examples/profile.stp /bin/ls -c /bin/ls
  sonde run -e 'probe syscall.openat { println(execname(), " ", filename) }'
  sonde run -e 'global n; probe syscall.* { n[name]++ }' --target-only -c 'ls -l'
  sonde run -L 'kernel.function("vfs_*")'
)";

// A script's own messages have no prefix, as in SystemTap.
void tell_lines(std::string_view message) {
  TextBuffer text;
  text.put_printable_lines(message);
  if (!message.ends_with('\n')) text.put('\n');
  static_cast<void>(write_all(STDERR_FILENO, text.text(), "standard error"));
}

Result<void> print(std::string_view lines) {
  TextBuffer text;
  text.put_printable_lines(lines);
  return write_all(STDOUT_FILENO, text.text(), "standard output");
}

class Passes {
 public:
  explicit Passes(std::array<size_t, 6> verbosity) : verbosity_(verbosity) {}

  void end(size_t pass, std::string_view what) {
    const Clock::duration taken = Clock::now() - std::exchange(start_, Clock::now());
    if (verbosity_[pass] != 0)
      tell_lines(fmt::format("Pass {}: {} in {} ms.", pass, what, taken / std::chrono::milliseconds{1}));
  }
  bool is_verbose(size_t pass, size_t level = 1) const { return verbosity_[pass] >= level; }

 private:
  std::array<size_t, 6> verbosity_;
  Clock::time_point start_ = Clock::now();
};

Result<void> check(const ScriptOptions& given, bool has_words) {
  const int sources =
      given.text.has_value() + given.listed.has_value() + given.listed_with_variables.has_value();
  if (sources > 1) return error("-e, -l and -L exclude each other");
  if (sources == 0 && !has_words)
    return error("no script; try: sonde run -e 'probe oneshot {{ println(\"hello\") }}'");
  if (given.command && given.pid) return error("-c and -x exclude each other");
  if (given.only_target && !given.command && !given.pid) return error("--target-only needs -c or -x");
  if (given.descendants && !given.command && !given.pid) return error("--descendants needs -c or -x");
  if (given.last_pass == 3)
    return error("there is no C to show; -p2 shows what runs where, and -p4 compiles it");
  return {};
}

size_t ring_bytes_for(const ScriptOptions& given) {
  return std::bit_ceil(given.megabytes.value_or(16)) << 20;
}

Result<int> execute(CompiledScript& script, const ScriptOptions& given, Launch launch, Passes& passes) {
  const bool follows_target =
      given.only_target || std::ranges::any_of(script.program->handlers, [](const script::Handler& one) {
        return one.site().only_target;
      });
  if (follows_target && !given.hides_warnings) tell_of_present_children(script.env->target.scope());
  StopSignals signals = TRY(StopSignals::install());
  ScriptRequest request{std::move(launch)};
  request.launch.keep_output = true;
  request.launch.will_repeat = true;
  if (given.duration) request.duration = Seconds{*given.duration};
  request.ring_bytes = ring_bytes_for(given);
  request.only_target = given.only_target;
  request.output = given.output != "-" ? given.output.value_or("") : "";
  request.metrics = given.metrics.value_or("");
  request.tell = tell_lines;
  request.when_ready = [&] {
    passes.end(4, "loaded and attached");
    if (passes.is_verbose(5)) tell_lines("Pass 5: starting run.");
  };
  Result<ScriptRun> outcome = run_script(script, std::move(request), signals);
  if (!outcome && !script.why_no_hooks.empty() && !may_use_bpf())
    return error("{}\nHooks need no privilege, but cannot be used here, because {}", outcome.error().message,
                 script.why_no_hooks);
  ScriptRun run = TRY(std::move(outcome));
  for (const std::string& shortfall : run.shortfalls) tell_lines("WARNING: " + shortfall);
  passes.end(5, "run completed");
  const int status = status_after(run.ending, signals, 0);
  return run.has_failed ? kFailure : status;
}

Result<int> compile_and_run(const ScriptOptions& given, std::vector<std::string> words,
                            const script::Settings& settings, Launch launch, Passes passes) {
  const std::optional<std::string>& listed = given.listed ? given.listed : given.listed_with_variables;
  script::Source source{"<input>", listed ? fmt::format("probe {} {{}}", *listed) : given.text.value_or("")};
  if (!listed && !given.text) {
    for (const std::optional<std::string>& path : {given.output, given.metrics}) {
      if (std::error_code missing; path && std::filesystem::equivalent(*path, words.front(), missing))
        return fail(error("the output would replace {}, which is the script", *path), kUsageError);
    }
    source = TRY(script::read_source(words.front()));
    words.erase(words.begin());
  }
  const ScriptInput input{[&] { return script::Script::read(source, words, given.folders); }, settings,
                          given.engine.choice(), ring_bytes_for(given)};
  RunningKernel kernel;
  CompiledScript script{TRY(input.read())};
  passes.end(1, "parsed user script and library");
  if (given.last_pass == 1) return status_of(print(text_of(script.text->main())));

  script::Target target{launch.path, static_cast<pid_t>(given.pid.value_or(0)), given.descendants};
  if (target.pid != 0) {
    TRY(join_process(target.pid));
    target.program = proc_folder(target.pid) + "/exe";
  }
  script.env = std::make_unique<script::Environment>(*script.text, kernel, target);
  if (listed) {
    std::string lines;
    for (const std::string& line : TRY(list_points(*script.env, !given.listed))) lines += line + '\n';
    return status_of(print(lines));
  }
  TRY(compile_for_best_engine(script, input, launch));
  const script::Program* program = script.program.get();
  script::Environment& env = *script.env;
  const bool has_metrics = std::ranges::any_of(program->handlers, [](const script::Handler& one) {
    return one.site().kind == script::Site::Kind::metrics;
  });
  if (given.metrics && !has_metrics) return error("--metrics needs a script with a prometheus probe");
  if (!given.metrics && has_metrics) env.notes.emplace_back("prometheus probes run only with --metrics FILE");
  constexpr size_t kMostWarnings = 20;
  for (size_t i = 0; !given.hides_warnings && i < env.notes.size() && i <= kMostWarnings; ++i)
    tell_lines("WARNING: " +
               (i < kMostWarnings ? env.notes[i] : fmt::format("and {} more", env.notes.size() - i)));
  passes.end(2, fmt::format("analyzed script: {}, {}, {}", counted(program->probes, "probe"),
                            counted(program->function_names.size(), "function"),
                            counted(program->global_names.size(), "global")));
  if (given.last_pass == 2) return status_of(print(script.describe()));
  if (passes.is_verbose(2, 2)) tell_lines(script.describe());
  if (given.last_pass != 4) return execute(script, given, std::move(launch), passes);
  TRY(verify_script(script));
  passes.end(4, "verified");
  return 0;
}

int run(const ScriptOptions& given, const std::vector<std::string>& words) {
  if (const Result<void> checked = check(given, !words.empty()); !checked)
    return fail(checked.error(), kUsageError);
  const Result<script::Settings> settings = given.settings();
  if (!settings) return fail(settings.error(), kUsageError);
  const Result<std::array<size_t, 6>> verbosity = given.verbosity_by_pass();
  if (!verbosity) return fail(verbosity.error(), kUsageError);
  Result<std::vector<std::string>> command = given.command_words();
  if (!command) return fail(command.error(), kUsageError);
  Launch launch;
  if (const Result<void> set = given.user.set_command(launch, *command); !set)
    return fail(set.error(), kUsageError);
  return with_command(launch,
                      [&] { return compile_and_run(given, words, *settings, launch, Passes{*verbosity}); });
}

}  // namespace

int run_command(Arguments arguments) {
  ScriptOptions given;
  Options options{"run", "[OPTIONS] FILE|-|-e SCRIPT [ARGUMENTS]",
                  "Run a SystemTap script, with no compiler, headers or kernel module.", kRunExamples,
                  Options::Words::anywhere};
  given.add_to(options);
  return with_words(options, arguments,
                    [&](const std::vector<std::string>& words) { return run(given, words); });
}

}  // namespace sonde
