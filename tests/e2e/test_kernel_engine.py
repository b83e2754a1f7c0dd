"""BPF on the tests' own processes: system calls, markers, and programs that are running or cannot be hooked."""

import json
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from harness import SONDE, WORKLOADS, Profiled, build, check, needs_bpf, profile_unharmed, run, sonde, stated_calls

pytestmark = needs_bpf
UPROBES = ["--engine", "uprobes"]
AUTOMATIC = ["--engine", "auto"]
ENTRIES = WORKLOADS / "entries_x86_64.S"


@pytest.mark.parametrize("options", [[], ["--calls-only"]], ids=["timed", "counted"])
@pytest.mark.parametrize("compiler, level", [("gcc", "-O0"), ("gcc", "-O2"), ("clang", "-O2")])
@pytest.mark.parametrize("source, arguments", [
    ("exceptions.cc", []), ("recursion.c", ["1000"]), ("conventions.c", []),
    ("coroutines.c", []), ("processes.c", [])])
def test_counts_are_exact(source: str, arguments: list[str], compiler: str, level: str, options: list[str]) -> None:
    if source == "processes.c":  # It makes enough calls to use up a wildcard's budget.
        options = [*options, "--every-call"]
    profile_unharmed([*UPROBES, *options], build(source, level, compiler=compiler), *arguments).assert_stated_calls()


@pytest.mark.parametrize("options", [[], ["--calls-only"]], ids=["timed", "counted"])
def test_a_call_through_clones_and_parts_counts_once(options: list[str]) -> None:
    profile_unharmed([*UPROBES, *options], build("clones.c", "-O2")).assert_stated_calls()


def test_threads_with_neighbouring_numbers_keep_their_own_calls() -> None:
    program = build("events.c", "-O0")
    options = [*UPROBES, "--per-thread", "--tree", "-e", "call_getppid,family,syscall:getppid"]
    threads = profile_unharmed(options, program, "family", "10").result["threads"]
    assert [{row["name"]: row["calls"] for row in thread["functions"]}.get("getppid") for thread in threads] == [10] * 3
    assert all(node["name"] != "getppid" or node["parent"] for thread in threads for node in thread["tree"])


def test_time_that_stops_at_a_jump_is_owned_up_to() -> None:
    options = [*UPROBES, "-e", "frame_dummy"]  # The C runtime's, which ends by jumping.
    assert profile_unharmed(options, build("probed.c", "-O2", "-g")).result["losses"] == {"tail_jumps": 1}


def test_recursion_is_timed_to_the_bottom() -> None:
    profiled = profile_unharmed([*UPROBES, "--tree", "-e", "run,direct"], build("recursion.c", "-O2"), "1000")
    assert profiled.result["losses"] == {} and profiled.paths()["run" + ";direct" * 1000] == 1
    assert profiled.row("direct")["total_ns"] == profiled.row("direct")["max_ns"] <= profiled.row("run")["total_ns"]


RETURNING = [*UPROBES, "-e", "user:prefixed,user:*popping,user:returns_to_*,user:sets_trap_flag"]


def test_returns_are_the_processors() -> None:
    profiled = profile_unharmed(RETURNING, build("returns_x86_64.c", "-O2"))
    profiled.assert_stated_calls()
    assert profiled.result["losses"] == {}


def test_two_runs_both_see_each_return(tmp_path: Path) -> None:
    program = build("recursion.c", "-O2")
    options = [*UPROBES, "-e", f"user:{program}:direct", "--tree"]
    outer = profile_unharmed(options, SONDE, "profile", *options, "-o", tmp_path / "out.json", program, "100")
    for profiled in (outer, Profiled(outer.done, json.loads((tmp_path / "out.json").read_text()))):
        assert profiled.calls["direct"] == stated_calls(outer.done.stdout)["direct"]
        assert profiled.result["losses"] == {}


@pytest.mark.parametrize("linking", ["-static", "-static-pie"])
@pytest.mark.parametrize("wrapper", [[], ["env"]], ids=["command", "child"])
def test_static_programs(linking: str, wrapper: list[str]) -> None:
    program = build("throwing.cc", "-O2", linking)
    profile_unharmed(AUTOMATIC, *wrapper, program).assert_stated_calls()


def test_go(tmp_path: Path) -> None:
    check("go", "build", "-o", tmp_path / "app", WORKLOADS / "goroutines.go")
    profiled = profile_unharmed([*AUTOMATIC, "--every-call", "-e", "user:main.*"], tmp_path / "app")
    stated = stated_calls(profiled.done.stdout)
    shallow = stated.pop("shallow")
    assert {name: profiled.calls[name] for name in stated} == stated
    assert profiled.row("main.nap")["total_ns"] >= 4 * 20e6 and profiled.row("main.descend")["untimed_calls"] == 0
    for name in ("depth", "arg1"):
        options = [*AUTOMATIC, "-e", "user:main.descend", "--filter", f"{name} <= 10"]
        assert profile_unharmed(options, tmp_path / "app").calls["main.descend"] == shallow


def test_probes_count_what_cannot_be_hooked() -> None:
    program = build("entries.c", ENTRIES, "-O2")
    everything = profile_unharmed([*UPROBES, "--calls-only"], program).calls
    mixed = profile_unharmed([*AUTOMATIC, "--calls-only"], program)
    timed = profile_unharmed([*AUTOMATIC, "-e", "user:*", "-e", "short_unpadded"], program)
    # A probe's cost would be in its callers' times, so a wildcard alone does not ask for one.
    assert timed.calls["short_unpadded"] == everything["short_unpadded"] and "calls_too_soon" in timed.skipped
    stated = stated_calls(mixed.done.stdout)
    assert {name: mixed.calls[name] for name in stated} == stated
    for name in ("short_unpadded", "calls_too_soon"):
        breaks = check("gdb", "-batch", "-ex", f"break *{name}", "-ex", "ignore 1 99999", "-ex", "run",
                       "-ex", "info breakpoints", program)
        assert [str(mixed.calls[name])] == [str(everything[name])] == re.findall(r"already hit (\d+)", breaks)
        assert name not in mixed.skipped


def test_system_calls_are_straces(tmp_path: Path) -> None:
    command = ["ls", "-lR", str(WORKLOADS)]
    lines = run("strace", "-f", *command).stderr.splitlines()[1:]  # The first is the command's own execve.
    theirs = Counter(match[1] for line in lines if (match := re.match(r"(\w+)\(", line)))
    counts = json.loads(sonde("stat", "--format", "json", "-e", "syscall:*", *command).stderr)["counts"]
    assert {row["event"].removeprefix("syscall:"): row["value"] for row in counts} == theirs
    assert profile_unharmed(["-e", "syscall:*"], *command).calls == theirs


def test_filters_on_system_calls_and_tracepoints(tmp_path: Path) -> None:
    filters = [
        ("syscall:write", "marked", 'count == 777 && buf ~ "mark*"'),
        ("syscall:write", "marked_appends", "retval == 5 && retval == count"),
        ("syscalls:sys_enter_write", "marked", "count - 7 == 770 && pid == tid"),
    ]
    words = [word for probe, _, text in filters for word in ("-e", probe, "--filter", text)]
    done = sonde("stat", "--format", "json", *words, build("events.c", "-O2"), "writes", "8", cwd=tmp_path)
    stated = stated_calls(done.stdout)
    assert [row["value"] for row in json.loads(done.stderr)["counts"]] == [stated[name] for _, name, _ in filters]


@pytest.mark.parametrize("engine", ["hooks", "uprobes"])
def test_a_marker_and_its_semaphore(engine: str) -> None:
    program = build("probed.c", "-O2", "-g")
    marker = f"usdt:{program}:shop:*"
    done = sonde("stat", "--format", "json", "--engine", engine, "-e", marker, "-e", marker, "--filter", "arg1 < 0",
                 program)
    stated = stated_calls(done.stdout)
    assert [(row["event"], row["value"]) for row in json.loads(done.stderr)["counts"]] == [
        ("usdt:probed:shop:sold", stated[name]) for name in ("handle", "negative_rebates")]


def test_a_running_process_and_not_its_neighbour(tmp_path: Path) -> None:
    program = build("events.c", "-O0")
    folders = [tmp_path / "ours", tmp_path / "neighbour"]
    for folder in folders:
        folder.mkdir()
        stated = stated_calls(check(program, "cued", cwd=folder))
    cue = "; ".join(f"echo >{folder}/go; cat {folder}/finished" for folder in folders)
    done = sonde("profile", "-p", (folders[0] / "pid").read_text(), "-e", "call_getppid,syscall:getppid", "--tree",
                 *UPROBES, "-o", tmp_path / "out.json", "sh", "-c", cue)
    paths = Profiled(done, json.loads((tmp_path / "out.json").read_text())).paths()
    assert paths == {"call_getppid": 3, "call_getppid;getppid": stated["getppid"]}


def test_a_process_that_another_sonde_has_hooked_is_left_alone() -> None:
    with subprocess.Popen([SONDE, "profile", "-e", "user:libc:read", "sh", "-c", "echo $$; read line"], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as hooking:
        assert hooking.stdout
        done = sonde("stat", "-p", hooking.stdout.readline(), "-e", "user:libc:read", "true")
    assert done.returncode == 1 and "is hooked by another sonde" in done.stderr
