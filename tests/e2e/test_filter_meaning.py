"""A filter means the same wherever it runs. $SONDE_FILTER_SEED tries other filters."""

import json
import os
import random
import re
from pathlib import Path

import pytest

from filter_model import Term, random_events, random_filter
from harness import build, needs_bpf, needs_tracepoints, sonde

SEED = int(os.environ.get("SONDE_FILTER_SEED", 1))
EVENTS = random_events(random.Random(SEED), 56)
FIELDS = {"syscalls:sys_enter_lseek": ["fd", "offset", "whence"],
          "syscalls:sys_enter_readahead": ["fd", "offset", "count"], "task:task_rename": ["newcomm"]}
TRACEPOINTS = pytest.mark.parametrize("event", FIELDS)


@pytest.fixture
def command(tmp_path: Path) -> list[Path]:
    rows = tmp_path / "rows"
    rows.write_text("".join(" ".join(map(str, event.values())) + "\n" for event in EVENTS))
    return [build("awkward_values.c", "-O2", "-g"), rows]


def filters(purpose: str, names: list[str], count: int) -> list[Term]:
    rng = random.Random(f"{SEED} {purpose} {names}")
    return [random_filter(rng, names, is_plain=i % 2 == 0) for i in range(count)]


def passing(term: Term) -> int:
    return sum(bool(term.value(event)) for event in EVENTS)


def text_of(term: Term) -> str:
    """Some engines also see the exec, which renames the command."""
    return f'({term.text}) && newcomm != "awkward_values"' if "newcomm" in term.text else term.text


def check_counts(probe: str, terms: list[Term], command: list[Path], *options: str) -> None:
    words = [word for term in terms for word in ("-e", probe, "--filter", text_of(term))]
    done = sonde("stat", *options, "--format", "json", *words, *command)
    assert done.returncode == 0, done.stderr
    counts = [row["value"] for row in json.loads(done.stderr)["counts"]]
    assert dict(zip((term.text for term in terms), counts)) == {term.text: passing(term) for term in terms}


@pytest.mark.parametrize("engine", ["hooks", pytest.param("uprobes", marks=needs_bpf)])
def test_at_a_function(engine: str, command: list[Path]) -> None:
    terms = filters(engine, ["fd", "offset", "count", "whence"], 12) + filters(engine, ["newcomm"], 4)
    # A hook has room for only so much.
    for first in range(0, len(terms), 2):
        check_counts("user:judge", terms[first:first + 2], command, "--engine", engine)


@needs_bpf
@needs_tracepoints
@pytest.mark.parametrize("call", ["lseek", "readahead"])
def test_at_a_system_call(call: str, command: list[Path]) -> None:
    check_counts(f"syscall:{call}", filters("call", FIELDS[f"syscalls:sys_enter_{call}"], 30), command)


@needs_bpf
@needs_tracepoints
@TRACEPOINTS
def test_in_stat(event: str, command: list[Path]) -> None:
    check_counts(event, filters("stat", FIELDS[event], 40), command)


def test_under_ptrace(command: list[Path]) -> None:
    for term in filters("ptrace", ["fd", "offset", "count"], 6):
        done = sonde("trace", "--ptrace", "-e", "readahead", "--filter", term.text, *command)
        assert done.stderr.count("readahead(") == passing(term), term.text


@needs_bpf
@needs_tracepoints
@TRACEPOINTS
def test_in_trace_and_record(event: str, command: list[Path], tmp_path: Path) -> None:
    for term in filters("trace", FIELDS[event], 2):
        traced = sonde("trace", "-e", event, "--filter", text_of(term), *command).stderr
        assert traced.count(event + "(") == passing(term), term.text
        done = sonde("record", "-e", event, "--filter", text_of(term), *command, cwd=tmp_path)
        assert re.findall(r"(\d+) samples?\b", done.stderr)[-1] == str(passing(term)), term.text


def count_reported(event: str, *words: str, cwd: Path) -> int:
    done = sonde("report", *words, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done.stdout.count(f" {event.partition(':')[2]}:")


@needs_tracepoints
def test_in_ftrace(command: list[Path], tmp_path: Path) -> None:
    for terms in zip(*(filters("ftrace", names, 4) for names in FIELDS.values())):
        words = [word for event, term in zip(FIELDS, terms) for word in ("-e", event, "-f", text_of(term))]
        done = sonde("ftrace", *words, "-T", "-F", *command, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        for event, term in zip(FIELDS, terms):
            assert count_reported(event, "trace.dat", cwd=tmp_path) == passing(term), term.text
        assert count_reported(":kernel_stack", "trace.dat", cwd=tmp_path) == sum(map(passing, terms))


@needs_tracepoints
def test_in_report(command: list[Path], tmp_path: Path) -> None:
    assert sonde("ftrace", "-e", ",".join(FIELDS), "-F", *command, cwd=tmp_path).returncode == 0
    (tmp_path / "saved.txt").write_text(sonde("report", "trace.dat", cwd=tmp_path).stdout)
    for event, names in FIELDS.items():
        for i, term in enumerate(filters("report", names, 30)):
            file = "saved.txt" if i % 3 == 0 else "trace.dat"
            words = [file, "-e", event, "--filter", text_of(term)]
            assert count_reported(event, *words, cwd=tmp_path) == passing(term), (file, term.text)


@pytest.mark.parametrize("engine", ["hooks", pytest.param("uprobes", marks=needs_bpf)])
def test_a_value_that_the_return_does_not_need_may_be_unreadable(engine: str) -> None:
    done = sonde("stat", "--engine", engine, "--format", "json", "-e", "user:judge", "--filter",
                 "retval < 0 || item->weight >= 0", build("filtered.c", "-O2", "-g"))
    result = json.loads(done.stderr)
    assert (result["counts"][0]["value"], result["losses"]) == (40, {})


@needs_bpf
@needs_tracepoints
@pytest.mark.parametrize("text", ["retval == -EBADF", "retval + EBADF == 0"])
def test_errors_have_names(text: str, command: list[Path], tmp_path: Path) -> None:
    event = "syscalls:sys_exit_lseek"
    every = Term(text, lambda _: True)
    check_counts(event, [every], command)
    check_counts("syscall:lseek", [every], command)
    assert sonde("ftrace", "-e", event, "-f", text, "-F", *command, cwd=tmp_path).returncode == 0
    assert count_reported(event, "trace.dat", "--filter", text, cwd=tmp_path) == len(EVENTS)
