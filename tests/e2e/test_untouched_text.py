"""Text in a page that the program has yet to touch is read, by filters and by scripts."""

import json
from collections import Counter
from pathlib import Path

import pytest

from harness import build, needs_bpf, needs_tracepoints, sonde

ROUNDS = 5


def program(test: str) -> Path:
    """A script's probes are in the file, so each test has a copy of its own."""
    return build("untouched_text.c", "-O2", "-g", f"-DFOR_{test}")


@pytest.mark.parametrize("engine, probe, text", [
    ("hooks", "user:greet", 'name == "stranger-in-town"'),
    pytest.param("uprobes", "user:greet", 'name == "stranger-in-town"', marks=needs_bpf),
    pytest.param("uprobes", "user:greet", "name[9] == 105 && duration >= 0", marks=needs_bpf),
    pytest.param("hooks", "syscall:openat", 'filename ~ "absent*purpose"', marks=needs_bpf),
    pytest.param("hooks", "syscall:openat", 'filename ~ "absent*" && retval == -ENOENT', marks=needs_bpf),
    pytest.param("hooks", "syscall:execve", 'filename == "/proc/self/exe"', marks=needs_bpf),
])
def test_a_filter_counts_the_call(engine: str, probe: str, text: str) -> None:
    done = sonde("stat", "--engine", engine, "--format", "json", "-e", probe, "--filter", text, program(engine))
    result = json.loads(done.stderr)
    assert result["counts"][0]["value"] == ROUNDS and "unreadable_values" not in result["losses"]


@pytest.mark.parametrize("how", [["--ptrace"], pytest.param([], marks=needs_bpf)])
def test_a_filtered_trace_shows_the_call(how: list[str]) -> None:
    done = sonde("trace", *how, "-e", "openat", "--filter", 'filename ~ "absent*"', program("trace"))
    assert done.stderr.count('openat(AT_FDCWD, "absent-on-purpose", O_RDONLY) = -1 ENOENT') == ROUNDS


@pytest.mark.parametrize("engine", ["hooks", pytest.param("uprobes", marks=needs_bpf)])
def test_a_trace_shows_a_functions_argument(engine: str) -> None:
    done = sonde("trace", "--engine", engine, "-e", "user:greet", program("trace_" + engine))
    assert done.stderr.count('"stranger-in-town"') == ROUNDS


@needs_bpf
@needs_tracepoints
def test_a_script_gets_the_text() -> None:
    script = """global seen
        probe syscall.openat { if (filename =~ "absent") { println(filename); println(argstr) } }
        probe syscall.execve { if (pid() != target()) println(filename_unquoted) }
        probe process.function("greet") { if (++seen[pid()] > 0) println(user_string($name)) }"""
    done = sonde("run", "--target-only", "-c", program("script"), "-e", script)
    assert Counter(done.stdout.splitlines()) == {
        '"absent-on-purpose"': ROUNDS, 'AT_FDCWD, "absent-on-purpose", O_RDONLY': ROUNDS, "/proc/self/exe": ROUNDS,
        "stranger-in-town": ROUNDS, f"calls rounds {ROUNDS}": 1}, done.stderr
