"""Code that is not at its path, or not there for long, and tasks that are not the target's first."""

import json
import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Optional

import pytest

from harness import SONDE, TIMEOUT_SECONDS, Completed, Word, build, needs_bpf, profile, sonde, stated_calls

pytestmark = needs_bpf
UPROBES = ["--engine", "uprobes"]
CUE = "echo >go; cat finished"


def library(*flags: str) -> Path:
    return build("lodged.c", "-g", "-shared", "-fPIC", "-Wl,-soname,liblodged.so", *flags, name="liblodged.so")


def program(level: str = "-O1") -> Path:
    return build("lodger.c", level, "-g", library("-O1"), "-Wl,-rpath,$ORIGIN/private")


@pytest.fixture
def home(tmp_path: Path) -> Path:
    """A folder with its own copy of the program, and of the library where only the program's RUNPATH leads."""
    (tmp_path / "private").mkdir()
    shutil.copy(program(), tmp_path)
    shutil.copy(library("-O1"), tmp_path / "private")
    for name in ("go", "finished"):
        os.mkfifo(tmp_path / name)
    return tmp_path


@contextmanager
def waiting(home: Path, *command: Word) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(command, cwd=home, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            assert process.stdout and process.stdout.readline() == "ready\n"
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, 9)


def stated_by(process: "subprocess.Popen[str]") -> Counter[str]:
    stated = stated_calls(process.communicate(timeout=TIMEOUT_SECONDS)[0])
    assert stated
    return stated


def count_in(done: Completed) -> int:
    counts = re.findall(r"^(\d+),", done.stderr, re.MULTILINE)
    assert done.returncode == 0 and len(counts) == 1, done.stderr
    return int(counts[0])


def joined_count(home: Path, pid: int, probe: str, *options: str) -> int:
    """Of a probe, or of a script's point, while the process does its work."""
    if not probe.startswith("process"):
        return count_in(sonde("stat", "-x,", "-p", str(pid), *options, "-e", probe, "sh", "-c", CUE, cwd=home))
    # A timer runs only once the probes are armed.
    script = f"""global n, cued
        probe timer.ms(10) {{ if (!cued++) system("{CUE}") }}
        probe {probe} {{ n++ }}
        probe end {{ println(n) }}"""
    done = sonde("run", "-x", str(pid), *options, "-e", script, cwd=home)
    assert done.returncode == 0, done.stderr
    return int(done.stdout)


FUNCTIONS = [
    ("user:own_work", "own_work"),
    ("user:./lodger:own_work", "own_work"),
    ("lodged_work", "lodged_work"),
    ("user:liblodged:lodged_work", "lodged_work"),
    ("user:private/liblodged.so:lodged_work", "lodged_work"),
    ('process.function("own_work")', "own_work"),
    ('process("./lodger").function("own_work")', "own_work"),
    ('process.library("liblodged.so").function("lodged_work")', "lodged_work"),
    ('process("HOME/private/lib*.so").function("lodged_work")', "lodged_work"),
]


@pytest.mark.parametrize("probe, function", FUNCTIONS)
@pytest.mark.parametrize("fate", ["replaced", "deleted"])
def test_files_that_have_left_their_paths(home: Path, fate: str, probe: str, function: str) -> None:
    with waiting(home, "./lodger", "cued") as process:
        for path, newer in ((home / "lodger", program("-O0")), (home / "private/liblodged.so", library("-O0"))):
            path.unlink()
            if fate == "replaced":
                shutil.copy(newer, path)
        assert joined_count(home, process.pid, probe.replace("HOME", str(home))) == stated_by(process)[function]


@pytest.mark.parametrize("probe, function", FUNCTIONS)
def test_other_files_at_the_same_paths_in_a_mount_namespace(home: Path, probe: str, function: str) -> None:
    shutil.copy(program("-O0"), home / "inner")
    shutil.copy(library("-O0"), home / "inner.so")
    setup = "mount --bind inner lodger && mount --bind inner.so private/liblodged.so && exec ./lodger cued"
    with waiting(home, "unshare", "--mount", "sh", "-c", setup) as process:
        assert joined_count(home, process.pid, probe.replace("HOME", str(home))) == stated_by(process)[function]


@pytest.mark.parametrize("probe, function", [
    ("user:own_work", "own_work"), ("user:libc:getppid", "getppid"),
    ('process.function("own_work")', "own_work"), ('process.library("libc").function("getppid")', "getppid")])
def test_a_process_whose_first_thread_has_ended(home: Path, probe: str, function: str) -> None:
    with waiting(home, "./lodger", "first-thread-ended") as process:
        assert joined_count(home, process.pid, probe) == stated_by(process)[function]


def test_list_finds_a_deleted_library_of_a_process_whose_first_thread_has_ended(home: Path) -> None:
    with waiting(home, "./lodger", "first-thread-ended") as process:
        (home / "private/liblodged.so").unlink()
        assert "lodged_work" in sonde("list", "-p", str(process.pid), "user:liblodged:*").stdout


def test_a_library_is_named_without_its_hash_or_version(home: Path) -> None:
    names = {"libpart-c0ffee42.so": True, "libpart-2.0.so.0": True, "libpart-extra.so": False}
    for name, is_meant in names.items():
        shutil.copy(build("lodged.c", "-O1", "-shared", "-fPIC"), home / name)
        done = sonde("stat", "-x,", "-e", "user:libpart:call_back", "./lodger", "visits", home / name, cwd=home)
        if is_meant:
            assert count_in(done) == stated_calls(done.stdout)["call_back"]
        else:
            assert "no program of the run has loaded libpart" in done.stderr


@pytest.mark.parametrize("engine", ["hooks", "uprobes"])
def test_a_bare_name_is_the_function_in_the_commands_own_library(home: Path, engine: str) -> None:
    done = sonde("stat", "-x,", "--engine", engine, "-e", "vfs_write", "./lodger", "plain", cwd=home)
    assert count_in(done) == stated_calls(done.stdout)["vfs_write"] and "Warning" not in done.stderr


def test_a_script_finds_the_commands_own_library(home: Path) -> None:
    script = """global n
        probe process.library("liblodged").function("lodged_work") { n++ }
        probe end { println("n ", n) }"""
    done = sonde("run", "-c", "./lodger plain", "-e", script, cwd=home)
    assert f"n {stated_calls(done.stdout)['lodged_work']}\n" in done.stdout, done.stderr


@pytest.fixture
def plugin(home: Path) -> Path:
    return Path(shutil.copy(build("lodged.c", "-O1", "-shared", "-fPIC"), home / "plugin.so"))


def test_every_call_in_a_brief_library_is_counted_or_owned_up_to(home: Path, plugin: Path) -> None:
    profiled = profile([*UPROBES, "-e", "user:call_back"], home / "lodger", "visits", plugin)
    missed = stated_calls(profiled.done.stdout)["call_back"] - profiled.calls["call_back"]
    # Each load makes one call.
    assert 0 <= missed <= profiled.result["losses"]["late_objects"] <= 20
    assert "plugin.so was loaded during the run" in profiled.notes


def test_a_library_stays_probed_once_it_has_been_seen(home: Path, plugin: Path) -> None:
    profiled = profile([*UPROBES, "-e", "user:call_back"], home / "lodger", "visits-once-probed", plugin)
    profiled.assert_stated_calls()


def test_a_library_that_is_named_is_probed_beforehand(home: Path, plugin: Path) -> None:
    plugin = plugin.rename(home / "private/libplugin.so")
    profiled = profile([*UPROBES, "-e", "user:libplugin:call_back"], home / "lodger", "visits", plugin.name)
    profiled.assert_stated_calls()
    assert profiled.result["losses"] == {}


def test_probes_leave_a_file_that_is_overwritten(home: Path, plugin: Path) -> None:
    other = build("lodged.c", "-O0", "-shared", "-fPIC")
    profiled = profile([*UPROBES, "-e", "user:call_back"], home / "lodger", "visits-a-copy", plugin, other)
    assert "plugin.so was overwritten" in profiled.notes


def test_probes_follow_an_exec_from_another_thread(home: Path) -> None:
    command: list[Word] = [home / "lodger", "thread-execs", "once-probed"]
    profiled = profile([*UPROBES, "-e", "own_work,user:libc:getppid"], *command)
    stated = stated_calls(profiled.done.stdout)
    assert profiled.calls["own_work"] == stated["own_work"]
    # A breakpoint is in place a moment before its handler is.
    assert profiled.calls["getppid"] <= stated["getppid"] and profiled.result["losses"]["late_objects"] == 1


@pytest.mark.parametrize("options, function", [
    (["-e", "user:own_work"], "own_work"), (["-e", "syscall:getppid"], "getppid")])
def test_counts_go_on_after_an_exec_from_another_thread(home: Path, options: list[str], function: str) -> None:
    done = sonde("stat", "-x,", *options, home / "lodger", "thread-execs", "plain")
    assert count_in(done) == stated_calls(done.stdout)[function]


@pytest.mark.parametrize("probe, function", [
    ("user:own_work", "own_work"), ("user:libc:getppid", "getppid"), ("syscall:getppid", "getppid"),
    ('process.library("libc").function("getppid")', "getppid")])
def test_descendants_that_were_there_before(home: Path, probe: str, function: str) -> None:
    with waiting(home, "./lodger", "has-worker") as process:
        assert joined_count(home, process.pid, probe, "--descendants") == stated_by(process)[function]


@pytest.mark.parametrize("command", ["stat -e task-clock", "record", "trace", "profile"])
def test_children_that_were_there_before_are_told_of(home: Path, command: str) -> None:
    with waiting(home, "./lodger", "has-worker") as process:
        worker = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().strip()
        done = sonde(*command.split(), "-p", str(process.pid), "true", cwd=home)
    assert f"1 child process ({worker})" in done.stderr and "--descendants" in done.stderr


def test_descendants_needs_a_process() -> None:
    done = sonde("stat", "--descendants", "-a", "true")
    assert done.returncode == 2 and "--descendants needs -p" in done.stderr


def run_leaving_child(home: Path, words: Sequence[Word], child_input: Optional[int]) -> str:
    """Yields all that sonde and the program say. With a pipe for input, the child is still there at the end."""
    command: list[Word] = ["-c", "./lodger leaves-child"] if words[0] == "run" else ["--", "./lodger", "leaves-child"]
    with (home / "said").open("a") as said, subprocess.Popen(
            [SONDE, *words, *command], cwd=home, stdin=child_input, stdout=said, stderr=said) as process:
        assert process.wait(TIMEOUT_SECONDS) == 0
    return (home / "said").read_text()


# Each has a pattern for the number of calls in its result.
COMMANDS = {
    "stat-hooks": (["stat", "-e", "user:own_work"], r"(\d+) +user:own_work"),
    "stat-bpf": (["stat", "-e", "syscall:getppid"], r"(\d+) +syscall:getppid"),
    "stat-perf": (["stat", "-e", "task-clock"], None),
    "profile": (["profile", *UPROBES, "-e", "own_work"], r"(\d+) .* own_work"),
    "graph": (["graph", "user:own_work", "--summary"], r"(\d+) calls of"),
    "trace": (["trace", "-c", "-e", "getppid"], r"(\d+) +getppid"),
    "trace-ptrace": (["trace", "--ptrace", "-c", "-e", "getppid"], r"(\d+) +getppid"),
    "callers": (["callers", "syscall:getppid", "--format", "folded"], None),
    "record": (["record"], None),
    "run": (["run", "-e", 'global n probe process.function("own_work") { n++ } probe end { println("n ", n) }'],
            r"\bn (\d+)"),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_child_that_outlives_the_command_is_told_of(home: Path, name: str) -> None:
    assert run_leaving_child(home, COMMANDS[name][0], subprocess.PIPE).count("still running") == 1


@pytest.mark.parametrize("name", COMMANDS)
def test_descendants_waits_for_a_child_that_outlives_the_command(home: Path, name: str) -> None:
    words, pattern = COMMANDS[name]
    said = run_leaving_child(home, [*words, "--descendants"], subprocess.DEVNULL)
    assert "still running" not in said and stated_calls(said)["own_work"] == 5 + 7
    assert pattern is None or re.findall(pattern, said)[-1:] == ["12"], said


@pytest.mark.parametrize("command", ["./lodger plain", "sh -c './lodger plain; true'"], ids=["target", "child"])
def test_a_script_names_addresses_after_their_process_has_ended(home: Path, command: str) -> None:
    script = """global stacks, places
        probe process("./lodger").function("own_work") { stacks[ubacktrace()]++; places[uaddr()]++ }
        probe end { foreach (s in stacks) print_ustack(s); foreach (a in places) println("in ", usymname(a)) }"""
    done = sonde("run", "-c", command, "-e", script, cwd=home)
    assert re.findall(r" (\w+)\+0x", done.stdout)[:3] == ["own_work", "work", "main"], done.stdout + done.stderr
    assert "in own_work\n" in done.stdout


@pytest.mark.parametrize("probe", [["syscall:getppid"], ["user:own_work"], ["user:own_work", *UPROBES]],
                         ids=["syscall", "hooks", "uprobes"])
def test_libraries_that_take_turns_at_one_address_keep_their_own_stacks(home: Path, probe: list[str]) -> None:
    # Without a build ID, nothing in their memory tells them apart.
    flags = ["-O1", "-shared", "-fPIC", "-Wl,--build-id=none"]
    plugins = [build("lodged.c", *flags, f"-DNAME={name}") for name in ("first", "second")]
    done = sonde("callers", *probe, "-o", home / "out.folded", "--", home / "lodger", "swaps", *plugins, "5")
    found: Counter[str] = Counter()
    for line in (home / "out.folded").read_text().splitlines():
        found["".join(re.findall(r";(first|second);", line))] += int(line.split()[-1])
    assert found == stated_calls(done.stdout), done.stderr


def test_a_graph_says_nothing_of_a_wrappers_functions(home: Path) -> None:
    def graph(*command: Word) -> tuple[object, object]:
        done = sonde("graph", "user:work", "--summary", "-o", home / "out.json", "--", *command)
        assert done.returncode == 0, done.stderr
        result = json.loads((home / "out.json").read_text())
        return result["skipped"], result["notes"]

    assert graph("bash", "-c", f"{home}/lodger plain; true") == graph(home / "lodger", "plain")
