"""Each workload is nearly always in some delicate state, and is joined and left many times."""

import subprocess
from pathlib import Path

import pytest

from harness import SONDE, build, check
from test_joining import pytestmark as needs_ptrace

pytestmark = needs_ptrace

EVERY_CALL = ["profile", "--every-call", "--duration", "0.05"]


def join_often(program: Path, mode: str, options: list[str], folder: Path, times: int = 40) -> str:
    """Returns the rest of the output of a program that has ended well once the file "enough" existed."""
    with subprocess.Popen([program, mode], cwd=folder, text=True, stdout=subprocess.PIPE) as target:
        try:
            assert target.stdout is not None and target.stdout.readline() == "ready\n"
            for _ in range(times):
                check(SONDE, *options, "--engine", "hooks", "-p", str(target.pid))
            (folder / "enough").touch()
            output = target.stdout.read()
            assert target.wait() == 0, output
            return output
        finally:
            target.kill()


@pytest.mark.parametrize("parent", ["first", "other"])
def test_the_end_of_a_child_interrupts_no_thread(parent: str, tmp_path: Path) -> None:
    options = ["stat", "-e", "user:tiny", "--duration", "0.01"]
    assert join_often(build("busy_parent.c", "-O2"), parent, options, tmp_path).endswith("failures 0\n")


def test_nor_does_it_while_its_parent_is_slow_to_stop(tmp_path: Path) -> None:
    options = ["stat", "-e", "user:tiny", "--duration", "0.15"]
    assert join_often(build("busy_parent.c", "-O2"), "slow", options, tmp_path, times=2) == "failures 0\n"


@pytest.mark.parametrize("where", ["coroutines", "handler", "cancel"])
def test_an_unwinder_at_work_survives_the_leaving(where: str, tmp_path: Path) -> None:
    assert join_often(build("always_unwinding.cc", "-O2", "-std=c++20"), where, EVERY_CALL, tmp_path) == ""


@pytest.mark.parametrize("mode", ["signal-stack", "exec", "relay", "orphans"])
def test_a_process_that_never_holds_still_is_joined(mode: str, tmp_path: Path) -> None:
    assert "failed" not in join_often(build("unsteady.c", "-O2"), mode, EVERY_CALL, tmp_path)
