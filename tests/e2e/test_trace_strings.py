"""Strings that are no `char *`: those of Go and Rust, and those that only a cast makes one."""

import json
import re
from pathlib import Path

import pytest

from harness import SONDE, WORKLOADS, Completed, build, check, needs_bpf, sonde
from test_trace_functions import ENGINES, without_durations


def stated_lines(done: Completed) -> list[str]:
    lines = re.findall(r"^line (.*)$", done.stdout, re.MULTILINE)
    assert lines, done.stderr
    return lines


def stated_keys(done: Completed) -> list[list[str]]:
    """Each key and result of named_things.c, as a trace shows them."""
    return [[json.dumps(text) for text in line.split(",")] for line in done.stdout.splitlines()] + [["NULL", "NULL"]]


@needs_bpf
@pytest.mark.parametrize("flags", ["", "-N -l"])
def test_gos_strings(flags: str, tmp_path: Path) -> None:
    check("go", "build", f"-gcflags={flags}", "-o", tmp_path / "strings", WORKLOADS / "strings.go")
    done = sonde("trace", "-e", "user:main.shown*", "-e", "user:main.sent", "--show", "p->to", tmp_path / "strings")
    *lines, sent = without_durations(done.stderr)
    assert lines == stated_lines(done) and re.fullmatch(r'main.sent\(p=0x\w+, p->to="Oslo"\)', sent)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("level", ["0", "3"])
def test_rusts_strings(engine: str, level: str) -> None:
    program = build("strings.rs", "-g", f"-Copt-level={level}", compiler="rustc")
    done = sonde("trace", "--engine", engine, "-e", "user:strings::shown_*", "-e", "user:strings::half_used", program)
    *lines, half_used = without_durations(done.stderr)
    assert lines == stated_lines(done)
    assert re.fullmatch(r'strings::half_used\(_unused=("first"|\?), used=("second"|\?)\).*', half_used)


def test_a_string_is_text_in_json(tmp_path: Path) -> None:
    program = build("strings.rs", "-g", "-Copt-level=0", compiler="rustc")
    check(SONDE, "trace", "-e", "user:strings::shown_borrowed", "-o", tmp_path / "calls.jsonl", program)
    call = json.loads((tmp_path / "calls.jsonl").read_text().splitlines()[0])
    assert call["args"] == {"name": "borrowed", "boxed": "box"}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("flags", [[], ["-g"]], ids=["untyped", "typed"])
def test_a_cast_shows_an_argument_and_a_result_as_strings(engine: str, flags: list[str]) -> None:
    done = sonde("trace", "--engine", engine, "-e", "user:look_up", "--show", "(char*)arg2",
                 "--show", "(const char *) retval", build("named_things.c", "-O2", *flags))
    shown = re.findall(r"\(char\*\)arg2=(.*)\) = .* \[\(const char \*\) retval=(.*)\]", done.stderr)
    assert [list(pair) for pair in shown] == stated_keys(done)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_cast_shows_a_markers_argument_as_a_string(engine: str) -> None:
    program = build("named_things.c", "-O2")
    done = sonde("trace", "--engine", engine, "-e", f"usdt:{program}:table:looked_up", "--show", "(char*)arg2", program)
    assert re.findall(r"\(char\*\)arg2=(.*)\)$", done.stderr, re.MULTILINE) == [key for key, _ in stated_keys(done)]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_cast_takes_a_sum_and_serves_in_a_filter(engine: str) -> None:
    done = sonde("trace", "--engine", engine, "-s", "3", "-e", "user:look_up",
                 "--filter", 'arg1 < 2 && (char*)arg2 ~ "app*"',
                 "--show", "(char*)(arg2 + 1)", "--show", "(char*)(arg1 + 8)", build("named_things.c", "-O2", "-g"))
    calls = [line for line in done.stderr.splitlines() if line.startswith("look_up")]
    assert len(calls) == 1 and '(char*)(arg2 + 1)="ppl"..., (char*)(arg1 + 8)=0x8)' in calls[0]


@pytest.mark.parametrize("function, show, message", [
    ("main", "(char*)retval", "this is int, which is no address"),
    ("look_up", "(char*)(retval + 1)", "--show takes only retval and its fields"),
    ("look_up", "(char*)kee", "did you mean key")])
def test_a_cast_of_what_is_no_address_is_refused(function: str, show: str, message: str) -> None:
    done = sonde("trace", "-e", f"user:{function}", "--show", show, build("named_things.c", "-O2", "-g"))
    assert done.returncode != 0 and message in done.stderr
