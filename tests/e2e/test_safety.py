"""The target behaves as it does untraced, and the counts are those that it states."""

import itertools
import os
import resource
import signal
from pathlib import Path

import pytest
from harness import WORKLOADS, Word, build, check, profile, profile_unharmed

BUILDS = pytest.mark.parametrize("compiler, level", list(itertools.product(["gcc", "clang"], ["-O0", "-O2"])))
EVERYTHING = ["-e", "user:*,user:lib*:*"]
MODES = {
    "throttled": [],
    "timed": ["--every-call"],
    "counted": ["--calls-only"],
    "counted_tree": ["--calls-only", "--tree"],
    "with_runtimes": EVERYTHING,
}
EACH_MODE = pytest.mark.parametrize("options", MODES.values(), ids=MODES.keys())
ENTRIES = WORKLOADS / "entries_x86_64.S"

# The source, its flags, and the only losses that it may cause.
PROGRAMS: dict[str, tuple[str, list[str], set[str]]] = {
    "exceptions": ("exceptions.cc", [], set()),
    "exceptions_static_runtime": ("exceptions.cc", ["-static-libstdc++", "-static-libgcc"], set()),
    "long_jumps": ("long_jumps.c", [], set()),
    "coroutines": ("coroutines.c", [], set()),
    "copied_stacks": ("copied_stacks.c", ["-U_FORTIFY_SOURCE"], {"missed_returns", "truncated_stacks"}),
    "threads": ("threads.c", [], set()),
    "thread_exits": ("thread_exits.cc", [], set()),
    "vfork_exit": ("vfork_exit.c", [], set()),
    "processes": ("processes.c", [], set()),
    "tail_calls": ("tail_calls.c", [], {"folded_deep_calls"}),
    "recursion": ("recursion.c", [], {"folded_deep_calls"}),
    "conventions": ("conventions.c", [], set()),
    "branch_protection": ("conventions.c", ["-fcf-protection=full"], set()),
    "fixed_address": ("conventions.c", ["-fno-pie", "-no-pie"], set()),
    "no_unwind_tables": ("conventions.c", ["-fno-asynchronous-unwind-tables"], {"truncated_stacks"}),
    "generated_code": ("generated_code.c", [], {"untimed_foreign_calls", "truncated_stacks"}),
}


@EACH_MODE
@BUILDS
@pytest.mark.parametrize("program", PROGRAMS)
def test_workload(program: str, compiler: str, level: str, options: list[str]) -> None:
    source, flags, allowed_losses = PROGRAMS[program]
    profiled = profile_unharmed(options, build(source, level, *flags, compiler=compiler))
    profiled.assert_stated_calls()
    assert set(profiled.result["losses"]) <= allowed_losses


@EACH_MODE
@BUILDS
def test_signal_handlers(compiler: str, level: str, options: list[str]) -> None:
    profiled = profile(options, build("signals.c", level, compiler=compiler))
    assert profiled.done.returncode == 0
    profiled.assert_stated_calls()
    assert profiled.result["losses"] == {}


@EACH_MODE
@BUILDS
@pytest.mark.parametrize("placement", [["-pie"], ["-fno-pie", "-no-pie"]], ids=["pie", "fixed"])
def test_awkward_entries(placement: list[str], compiler: str, level: str, options: list[str]) -> None:
    profiled = profile_unharmed(options, build("entries.c", ENTRIES, level, *placement, compiler=compiler))
    profiled.assert_stated_calls()


def test_awkward_entries_one_at_a_time() -> None:
    """With few functions selected, the planner decodes only part of the object."""
    program = build("entries.c", ENTRIES, "-O2")
    stated = [line.split() for line in check(program).splitlines() if line.startswith("calls")]
    assert stated
    for _, name, calls in stated:
        # Its indirect jump ends in a function that reads its return address, which only a hook reveals.
        selection = name + ",return_address" if name == "jumps_by_pointer" else name
        assert profile_unharmed(["-e", selection], program).calls[name] == int(calls)


def test_stripped_blocks_are_not_taken_for_functions() -> None:
    profiled = profile_unharmed([], build("entries.c", ENTRIES, "-O2", "-s"))
    assert any("block of another function" in reason for reason in profiled.skipped.values())


@EACH_MODE
@BUILDS
def test_libraries_that_come_and_go(compiler: str, level: str, options: list[str]) -> None:
    linked, opened = (
        build("plugin.c", level, "-shared", "-fPIC", compiler=compiler, name=name)
        for name in ("liblinked.so", "libopened.so")
    )
    program = build("loading.c", level, linked, f"-Wl,-rpath,{opened.parent}", compiler=compiler)
    profiled = profile_unharmed(options, program)
    profiled.assert_stated_calls()
    assert profiled.result["losses"] == {}


@pytest.mark.parametrize("handler", [["--exclude", "on_step"], []], ids=["plain_handler", "hooked_handler"])
@pytest.mark.parametrize("options", [[], ["--calls-only"], ["--calls-only", "--tree"]], ids=str)
@BUILDS
def test_backtrace_at_every_instruction(compiler: str, level: str, options: list[str], handler: list[str]) -> None:
    program = build("single_step.c", ENTRIES, level, "-fomit-frame-pointer", compiler=compiler)
    profiled = profile_unharmed([*options, *handler], program)
    profiled.assert_stated_calls()
    steps = int(profiled.done.stderr.split()[1])
    assert profiled.calls["on_step"] == (0 if handler else steps)
    assert profiled.result["losses"] == {}


@EACH_MODE
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_exception_from_a_moved_instruction(level: str, options: list[str]) -> None:
    profile_unharmed(options, build("faults.cc", level, "-fnon-call-exceptions")).assert_stated_calls()


@EACH_MODE
def test_clones_count_as_their_function(options: list[str]) -> None:
    program = build("clones.c", "-O2")
    symbols = check("nm", program)
    assert all(suffix in symbols for suffix in ("split.part.", "specialised.constprop.", "has_cold_path.cold"))
    profiled = profile_unharmed(options, program)
    profiled.assert_stated_calls()
    assert not [name for name in profiled.calls if ".part" in name or ".cold" in name or ".constprop" in name]


@pytest.mark.parametrize("compiler, sanitizer", [("gcc", "address"), ("clang", "address"), ("gcc", "undefined")])
@pytest.mark.parametrize("wrapper", [[], ["env"]], ids=["launched", "executed"])
def test_sanitized_program(wrapper: list[str], compiler: str, sanitizer: str) -> None:
    program = build("exceptions.cc", "-O1", f"-fsanitize={sanitizer}", compiler=compiler)
    environment = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0"}
    profile_unharmed([], *wrapper, program, env=environment).assert_stated_calls()


@pytest.mark.parametrize("wrapper", [[], ["env"], ["sh", "-c", '"$0" "$@"; true']], ids=["launched", "env", "sh"])
def test_surroundings_are_unchanged(wrapper: list[str]) -> None:
    def unusual_start() -> None:
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    preloaded = build("plugin.c", "-O2", "-shared", "-fPIC", name="liblinked.so")
    environment = {"PATH": os.environ["PATH"], "LD_PRELOAD": str(preloaded), "LAST": "value"}
    command: list[Word] = [*wrapper, build("surroundings.c", "-O2"), "--limit", "", "-o"]
    profiled = profile_unharmed([], *command, env=environment, preexec_fn=unusual_start)
    assert profiled.calls["main"] == 1 and profiled.calls["plugin_start"] >= 1


def test_deeper_than_the_stack_of_frames() -> None:
    profiled = profile_unharmed(["--every-call"], build("recursion.c", "-O2"), "600000")
    profiled.assert_stated_calls()
    assert profiled.row("direct")["untimed_calls"] == 600000 - (524288 - 1)
    assert profiled.result["losses"]["untimed_deep_calls"] == 2 * (600000 - (524288 - 1))


def test_full_tree_keeps_counts_exact() -> None:
    profiled = profile_unharmed(["--every-call", "--max-nodes", "8", "--tree"], build("exceptions.cc", "-O2"))
    profiled.assert_stated_calls()
    folded = sum(calls for path, calls in profiled.paths().items() if path.startswith("[folded];"))
    assert profiled.result["losses"] == {"folded_new_paths": folded} and folded > 0
    assert "call tree was full" in profiled.done.stderr


def test_frames_skipped_by_a_jump_are_closed() -> None:
    paths = profile_unharmed(["--every-call", "--tree"], build("long_jumps.c", "-O2")).paths()
    assert paths["main;landed"] == 100000 and paths["main;jumps_back"] == 100


def test_code_that_the_loader_rewrites_is_left_alone(tmp_path: Path) -> None:
    library = build("plugin.c", "-O2", "-shared", "-fno-pic", "-mcmodel=large", "-Wl,-z,notext", "-D__thread=")
    profiled = profile_unharmed([], "true", env={**os.environ, "LD_PRELOAD": str(library)}, cwd=tmp_path)
    assert "text relocations" in profiled.skipped["plugin_work"]


@BUILDS
def test_llvm_unwinder(compiler: str, level: str) -> None:
    program = build("exceptions.cc", level, "-Wl,--no-as-needed", "-l:libunwind.so.1", compiler=compiler)
    profile_unharmed([], program).assert_stated_calls()


def test_debugger_keeps_its_program() -> None:
    command: list[Word] = ["gdb", "-nx", "-batch", "-ex", "break leaf", "-ex", "run", "-ex", "continue 99"]
    profiled = profile(["-e", "user:libc:ptrace"], *command, build("shapes.cc", "-O0"))
    assert "exited normally" in profiled.done.stdout and "runs under a debugger" in profiled.notes
