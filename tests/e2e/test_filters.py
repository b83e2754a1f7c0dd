"""Filters and histograms, which must give the same answers in a hook and in the kernel."""

import json
from pathlib import Path
from typing import Callable

import pytest

from harness import FAILURE, USAGE_ERROR, build, needs_bpf, profile_unharmed, sonde

ENGINES = pytest.mark.parametrize("engine", ["hooks", pytest.param("uprobes", marks=needs_bpf)])

# Each with which of filtered.c's calls, by their round, it passes.
FILTERS: dict[str, Callable[[int], bool]] = {
    "size > 4096": lambda i: i < 2 or i > 4,
    "size >= 20K && size != -2": lambda i: 1000 * i >= 20 * 1024,
    "a < -30 || !(b % 10)": lambda i: i > 30 or i % 10 == 0,
    "last / 4 - 1 == 0x2": lambda i: i in (6, 7),
    "(u8)a == 0377": lambda i: i == 1,
    "item && item->weight & 4": lambda i: i < 37 and i & 4 != 0,
    "item && item->tilt < -2": lambda i: i < 37 and i % 8 < 2,
    'item && item->label ~ "*e*.t[wx]?"': lambda i: i < 37 and i % 4 in (0, 2),
    "item != 0 && item->label == 'green' || item && item->label == 'green.c'": lambda i: i < 37 and i % 4 == 1,
    'item && item->label !~ "?*"': lambda i: i < 37 and i % 4 == 3,
    "item && item->next && item->next->label[1] == 97": lambda i: i < 37 and i % 5 == 0,
    "retval < 0": lambda i: i >= 37,
    "(item && item->weight > 30) && retval == 3 * b": lambda i: 30 < i < 37,
    "comm == filtered && pid == tid && pid > 0": lambda i: True,
    'comm ~ "z*"': lambda i: False,
}


def filtered(level: str = "-O2", compiler: str = "gcc") -> Path:
    return build("filtered.c", level, "-g", compiler=compiler)


@ENGINES
@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_each_filter_counts_apart(engine: str, level: str, compiler: str) -> None:
    words = [word for text in FILTERS for word in ("-e", "user:judge", "--filter", text)]
    done = sonde("stat", "--engine", engine, "--format", "json", *words, filtered(level, compiler))
    result = json.loads(done.stderr)
    assert dict(zip(FILTERS, (row["value"] for row in result["counts"]))) == {
        text: sum(map(passes, range(40))) for text, passes in FILTERS.items()}
    assert result["losses"] == {}


@ENGINES
def test_a_bad_pointer_is_counted_and_harms_nobody(engine: str) -> None:
    profiled = profile_unharmed(["--engine", engine, "-e", "judge", "--filter", "item->weight >= 0"], filtered())
    assert (profiled.calls["judge"], profiled.result["losses"]) == (37, {"unreadable_values": 3})


@ENGINES
def test_duration_and_histogram(engine: str) -> None:
    options = ["--engine", engine, "--histogram", "-e", "main", "-e", "pause_for"]
    whole = profile_unharmed(options, filtered()).row("pause_for")
    assert sum(bucket["calls"] for bucket in whole["histogram"]) == whole["calls"] == 10
    # A sleep lasts at least as long as was asked, however busy the machine.
    assert sum(bucket["calls"] for bucket in whole["histogram"] if bucket["to_ns"] > 50e6) >= 3
    assert whole["histogram"][-1]["from_ns"] * 0.99 <= whole["max_ns"] < whole["histogram"][-1]["to_ns"] * 1.01

    slow = profile_unharmed([*options, "--filter", "duration >= 45ms && microseconds"], filtered())
    row = slow.row("pause_for")
    assert sum(bucket["calls"] for bucket in row["histogram"]) == row["calls"] == 3
    assert row["total_ns"] >= 140e6 and slow.row("main")["total_ns"] >= row["total_ns"]


@ENGINES
def test_a_wildcard_keeps_the_functions_that_the_filter_fits(engine: str) -> None:
    profiled = profile_unharmed(["--engine", engine, "-e", "user:filtered:*", "--filter", "size > 0"], filtered())
    assert dict(profiled.calls) == {"judge": 40} and "does not fit" in profiled.notes


@ENGINES
@pytest.mark.parametrize("text, status, message", [
    ("sizee > 1", FAILURE, "did you mean size?\n  sizee > 1\n  ^"),
    ("a > 1 && item->wait", FAILURE, "there are weight, tilt, label, next\n  a > 1 && item->wait\n                 ^"),
    ("size = 1", USAGE_ERROR, "expected == here\n  size = 1\n       ^"),
    ("(size > 1", USAGE_ERROR, "never closed"),
    ("size > 1x", USAGE_ERROR, "expected a whole number"),
    ("arg2 > 1", FAILURE, "is ambiguous"),
    ("unused > 1", FAILURE, "floating-point"),
    ('a == "x"', FAILURE, "'a' is short"),
    ("item->label < 'x'", FAILURE, "strings are compared with"),
    ("(" * 500 + "1" + ")" * 500, USAGE_ERROR, "at most 400"),
])
def test_mistakes_come_before_the_command_runs(engine: str, text: str, status: int, message: str) -> None:
    done = sonde("stat", "--engine", engine, "-e", "user:judge", "--filter", text, filtered())
    assert done.stdout == "" and message in done.stderr, done.stderr
    assert done.returncode == status, done.stderr


def test_without_dwarf_only_registers_have_names() -> None:
    program = build("filtered.c", "-O2")
    assert "build it with -g" in sonde("stat", "-e", "user:judge", "--filter", "size > 1", program).stderr
    assert profile_unharmed(["-e", "judge", "--filter", "arg1 == 0"], program).calls["judge"] == 3
