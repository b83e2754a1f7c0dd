"""Go's functions under hooks: counted exactly, timed by samples, and never seen by the runtime."""

import os
from pathlib import Path

import pytest

from harness import FAILURE, WORKLOADS, check, needs_bpf, profile_unharmed, sonde
from residents import assert_left_alone, resident
from test_joining import pytestmark as needs_ptrace

BUILDS: dict[str, list[str]] = {"plain": [], "stripped": ["-ldflags=-s -w"], "pie": ["-buildmode=pie"],
                                "cgo": ["-ldflags=-linkmode=external"]}
EVERYTHING = ["-e", "user:*", "-e", "user:runtime.*"]
RUNS: list[list[str]] = [["--calls-only"], [], EVERYTHING]

pytestmark = needs_ptrace


def service(folder: Path, kind: str = "plain") -> Path:
    check(os.environ.get("GO", "go"), "build", *BUILDS[kind], "-o", folder / "service", WORKLOADS / "service.go")
    return folder / "service"


@pytest.mark.parametrize("options", RUNS, ids=" ".join)
@pytest.mark.parametrize("kind", BUILDS)
def test_counts_are_exact_as_stacks_grow(kind: str, options: list[str], tmp_path: Path) -> None:
    profiled = profile_unharmed(options, service(tmp_path, kind), "churn", "work", "exec", "exit")
    profiled.assert_stated_calls()
    assert "may fault" in profiled.skipped["main.valueOf"]


@pytest.mark.parametrize("kind", BUILDS)
def test_a_running_service_is_joined_again_and_again(kind: str, tmp_path: Path) -> None:
    with resident(service(tmp_path, kind), tmp_path, "churn") as target:
        for options in RUNS:
            assert target.assert_counts(options, "work", "exec").calls["main.churn"] > 0


def test_times_come_from_samples(tmp_path: Path) -> None:
    with resident(service(tmp_path), tmp_path) as target:
        profiled = target.profile(["-e", "user:main.heavy,user:main.light"], "spend")
        heavy, light = profiled.row("main.heavy"), profiled.row("main.light")
        assert (heavy["calls"], light["calls"]) == (2, 1)
        assert heavy["total_ns"] > light["total_ns"] > light["self_ns"]
        assert_left_alone(target.pid)


@needs_bpf
def test_root_counts_inlined_copies(tmp_path: Path) -> None:
    options = ["--engine", "auto", "--calls-only", "-e", "user:main.add"]
    profile_unharmed(options, service(tmp_path), "add", "exit").assert_stated_calls()
    with resident(tmp_path / "service", tmp_path) as target:
        target.assert_counts(options, "add")


def test_arguments_need_a_uprobe(tmp_path: Path) -> None:
    done = sonde("trace", "--engine", "hooks", "-e", "user:main.mix", service(tmp_path), "exit")
    assert done.returncode == FAILURE and "needs a uprobe" in done.stderr
