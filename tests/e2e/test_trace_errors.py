"""What a trace tells of a program's failures."""

import re

import pytest

from harness import build, sonde


@pytest.mark.parametrize("selection", [[], ["-e", "%file"], ["-Z", "-e", "%file"]])
def test_under_ptrace_a_call_comes_before_the_programs_message(selection: list[str]) -> None:
    said = sonde("trace", "--ptrace", *selection, build("refused.c", "-O1")).stderr
    assert re.findall(r'missing\.conf|cannot start(?=\n)', said) == ["missing.conf", "cannot start"] * 20


def test_an_error_in_memory_has_its_name() -> None:
    said = sonde("trace", "-e", "getsockopt,rt_sigqueueinfo", build("refused.c", "-O1")).stderr
    assert "SO_ERROR, [ECONNREFUSED], [4]) = 0" in said and "si_code=SI_QUEUE, si_errno=ENOENT," in said


def test_under_ptrace_a_named_call_is_shown_though_a_filter_denies_it() -> None:
    done = sonde("trace", "--ptrace", "-e", "getppid,write", build("self_confined.c", "-O1"), "denies")
    assert done.returncode == 0
    assert len(re.findall(r"getppid\(\) += -1 EPERM", done.stderr)) == done.stdout.count("denied") == 5
    assert done.stderr.count("write(") == 5


@pytest.mark.parametrize("calls", ["write", "write,prctl"])
def test_under_ptrace_strict_mode_still_confines(calls: str) -> None:
    done = sonde("trace", "--ptrace", "-e", calls, build("self_confined.c", "-O1"), "strict")
    assert done.stdout == "confined\n" and done.stderr.count("write(") == 1 and "killed by" in done.stderr
