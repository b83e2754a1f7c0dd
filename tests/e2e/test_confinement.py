"""Programs in sandboxes, under limits and in namespaces live as they do untraced, and their numbers are true."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import (SONDE, TIMEOUT_SECONDS, Profiled, Word, as_nobody, build, check, profile, profile_unharmed, run,
                     sonde, stated_calls)

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
MODES = {"throttled": [], "timed": ["--every-call"], "counted": ["--calls-only"]}
EACH_MODE = pytest.mark.parametrize("options", MODES.values(), ids=MODES.keys())
# Each of these shows the calls of the function that follows it.
COMMANDS = {
    "stat": ["stat", "-x,", "-e"],
    "trace": ["trace", "--format", "jsonl", "-e"],
    "graph": ["graph", "--summary"],
    "callers": ["callers", "--format", "folded"],
}


def calls_shown(command: str, function: str, *program: Word, **options: object) -> tuple[int, int]:
    """What one of COMMANDS shows for a function of a program that must succeed, and what the program states."""
    done = sonde(*COMMANDS[command], f"user:{function}", "--engine", "hooks", "--", *program, **options)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    pattern = {
        "stat": rf"^(\d+),.*{function}",
        "trace": rf'"probe":"[^"]*:{function}"()',
        "graph": rf"^ *([\d,]+) .* {function}$",
        "callers": rf"\b{function} (\d+)$",
    }[command]
    shown = sum(int(number.replace(",", "") or 1) for number in re.findall(pattern, done.stderr, re.MULTILINE))
    return shown, stated_calls(done.stdout)[function]


@EACH_MODE
@pytest.mark.parametrize("policy", ["tight", "growthless", "lax"])
@pytest.mark.parametrize("how", ["prctl", "syscall", "inline", "wrapper", "narrow"])
@pytest.mark.parametrize("compiler, level", [("gcc", "-O2"), ("clang", "-O0")])
def test_counting_goes_on_in_a_sandbox(compiler: str, level: str, how: str, policy: str, options: list[str]) -> None:
    program = build("sandboxed.c", level, compiler=compiler)
    profiled = profile_unharmed([*options, "-e", "confined,descend,left,right"], program, how, policy)
    profiled.assert_stated_calls()
    losses = set(profiled.result["losses"]) - {"folded_deep_calls"}
    assert losses == ({"sandboxed_loads"} if policy == "growthless" else set())


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("how", ["syscall", "inline"])
def test_every_command_works_in_a_tight_sandbox(how: str, command: str) -> None:
    shown, stated = calls_shown(command, "confined", build("sandboxed.c", "-O2", "-s", "-rdynamic"), how, "tight")
    assert shown == stated > 100


@EACH_MODE
def test_filter_that_outlives_an_exec(options: list[str]) -> None:
    program = build("sandboxed.c", "-O2")
    profile_unharmed(options, program, "exec", "lax").assert_stated_calls()
    assert profile_unharmed(options, program, "exec", "growthless").result["losses"] == {"sandboxed_loads": 1}


def test_filter_that_sonde_has_inherited(tmp_path: Path) -> None:
    done = run(build("refuse.c", "-O2"), "tgkill", SONDE, "profile", "-o", tmp_path / "p.json",
               build("threads.c", "-O2"))
    assert done.returncode == 0, done.stderr
    Profiled(done, json.loads((tmp_path / "p.json").read_text())).assert_stated_calls()


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("how", ["strict", "tsc"])
def test_every_command_works_without_the_time_stamp_counter(how: str, command: str) -> None:
    assert calls_shown(command, "after", build("no_clock.c", "-O2"), how) == (15, 15)


def test_times_without_the_time_stamp_counter() -> None:
    program = build("no_clock.c", "-O2")
    strict = profile_unharmed([], program, "strict")
    strict.assert_stated_calls()
    assert strict.result["losses"] == {"clock_denied": 1}
    started = time.monotonic_ns()
    profiled = profile_unharmed([], program, "tsc")
    assert 29_000_000 < profiled.row("naps")["total_ns"] < time.monotonic_ns() - started
    assert profiled.result["losses"] == {}


@needs_root
def test_times_by_the_kernels_clock_where_it_distrusts_the_counter(tmp_path: Path) -> None:
    (tmp_path / "sources").write_text("hpet acpi_pm\n")
    listing = "/sys/devices/system/clocksource/clocksource0/available_clocksource"
    done = run("unshare", "--mount", "sh", "-c", f'mount --bind sources {listing} && exec "$@"', "sh", SONDE, "profile",
               "-o", "p.json", build("durations.cc", "-O2"), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    profiled = Profiled(done, json.loads((tmp_path / "p.json").read_text()))
    names = {line.split()[1] for line in done.stdout.splitlines()}
    assert names
    for name in names:
        bounds = [line.split()[2:] for line in done.stdout.splitlines() if line.split()[1] == name]
        least, most = (sum(int(pair[i]) for pair in bounds) for i in (0, 1))
        assert 0.99 * least <= profiled.row(name)["total_ns"] <= 1.01 * most, name


@EACH_MODE
@pytest.mark.parametrize("sandbox", [[], ["sandboxed"]], ids=["free", "sandboxed"])
@pytest.mark.parametrize("limit", ["space", "data", "locked"])
def test_program_that_limits_its_memory(limit: str, sandbox: list[str], options: list[str]) -> None:
    profiled = profile_unharmed(options, build("limited.c", "-O2"), limit, "100000", *sandbox)
    profiled.assert_stated_calls()
    assert profiled.result["losses"] == {}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("flag", ["-v", "-d"])
def test_every_command_fits_an_inherited_limit(flag: str, command: str) -> None:
    script = f'ulimit {flag} 49152; exec "$0" inherited 20000'
    assert calls_shown(command, "step", "sh", "-c", script, build("limited.c", "-O2")) == (160000, 160000)


@pytest.mark.parametrize("command", ["profile", "stat -e user:step", "trace -c -e user:step", "callers user:step"])
def test_ordinary_users_sonde_fits_the_limit_too(command: str, public_folder: Path) -> None:
    tool, program = (shutil.copy(file, public_folder) for file in (SONDE, build("limited.c", "-O2")))
    done = run("sh", "-c", f'ulimit -v 200000; exec "$0" {command} -- "$1" inherited 10', tool, program, **as_nobody())
    assert done.returncode == 0 and re.search(r"\b80\b", done.stderr), done.stderr


def test_ordinary_user_can_lock_memory(public_folder: Path) -> None:
    def usual_limit() -> None:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (8 << 20, 8 << 20))

    if resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] in range(8 << 20):
        pytest.skip("needs the usual limit of 8 MiB on locked memory")
    tool, program = (shutil.copy(file, public_folder) for file in (SONDE, build("limited.c", "-O2")))
    done = run(tool, "profile", "-o", "p.json", program, "locked", "1000", cwd=public_folder, preexec_fn=usual_limit,
               **as_nobody())
    assert done.returncode == 0, done.stdout + done.stderr
    Profiled(done, json.loads((public_folder / "p.json").read_text())).assert_stated_calls()


@pytest.mark.parametrize("command", ["profile", "stat -e user:step", "trace -c -e user:step", "callers user:step"])
def test_small_stack_is_the_commands_alone(command: str) -> None:
    script = f'ulimit -s 64; exec "$0" {command} -- sh -c \'ulimit -s; exec "$0" inherited 10\' "$1"'
    done = run("sh", "-c", script, SONDE, build("limited.c", "-O2"))
    assert (done.returncode, done.stdout) == (0, "64\ncalls step 80\n"), done.stderr
    assert re.search(r"\b80\b", done.stderr)


def test_command_goes_on_while_sonde_is_stopped(tmp_path: Path) -> None:
    script = 'echo ready; read line; /bin/true; python3 -c "import zlib"; echo went on'
    words: list[Word] = [SONDE, "profile", "-o", tmp_path / "p.json", "sh", "-c", script]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdin is not None and process.stdout is not None and process.stdout.readline() == "ready\n"
        # Without root, a sample that is under way would hold the shell, so it is given time to block.
        time.sleep(0.2)
        process.send_signal(signal.SIGSTOP)
        try:
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "went on\n"
        finally:
            process.send_signal(signal.SIGCONT)
        assert process.wait(TIMEOUT_SECONDS) == 0
    assert json.loads((tmp_path / "p.json").read_text())["losses"]["unanswered_loads"] == 2


def test_command_goes_on_while_the_output_is_blocked(tmp_path: Path) -> None:
    script = '"$0" inherited 100000 >/dev/null; /bin/echo went on'
    words: list[Word] = [SONDE, "trace", "--engine", "hooks", "-e", "user:step", "sh", "-c", script,
                         build("limited.c", "-O2")]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None and process.stdout.readline() == "went on\n"
        assert "sonde was stopped or blocked on its output" in process.communicate(timeout=TIMEOUT_SECONDS)[1]


def test_program_under_valgrind_is_left_alone() -> None:
    program = build("limited.c", "-O2")
    done = sonde("stat", "-e", "user:step", "valgrind", "-q", "--tool=none", program, "inherited", "9")
    assert done.stdout == "calls step 72\n" and "cannot be hooked left out" in done.stderr


def test_program_that_reserves_terabytes() -> None:
    profile_unharmed([], build("limited.c", "-O2"), "reserves", "1000").assert_stated_calls()


@needs_root
def test_ids_and_times_are_those_outside_the_namespaces(tmp_path: Path) -> None:
    check(SONDE, "trace", "--engine", "hooks", "-e", "user:greet", "-o", tmp_path / "t.jsonl",
          build("tenants.c", "-O1", "-g"))
    calls = [event for event in map(json.loads, (tmp_path / "t.jsonl").open()) if event["probe"].endswith(":greet")]
    assert len(calls) == 8 and len({call["tid"] for call in calls}) == 5
    assert all((call["pid"], call["tid"]) == (call["args"]["pid"], call["args"]["tid"]) for call in calls)
    times = [call["time_ns"] for call in calls]
    assert max(times) - min(times) < TIMEOUT_SECONDS * 10**9


@EACH_MODE
def test_constructors_are_counted_beside_a_library_that_comes_first(options: list[str]) -> None:
    first = build("early.c", "-O2", "-shared", "-fPIC", "-Wl,-z,initfirst", name="libfirst.so")
    second = build("early.c", "-O2", "-shared", "-fPIC", name="libsecond.so")
    profiled = profile(options, build("early.c", "-O2", "-DHOST", "-Wl,--no-as-needed", second, first))
    profiled.assert_stated_calls()
    assert profiled.calls["early"] == 2000
