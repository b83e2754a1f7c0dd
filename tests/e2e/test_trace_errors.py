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
