"""Stacks that are hard to follow. Most samples are page faults or system calls, so that their number is known."""

import json
import os
import re
from collections import Counter
from pathlib import Path

import pytest
from harness import SONDE, WORKLOADS, Word, build, check, needs_bpf, needs_tracepoints, sonde

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
EACH_FAULT = ["-e", "page-faults:u", "-c", "1"]
TURNS = {"left": 7, "right": 3}


def far_callers(*flags: str) -> Path:
    return build("far_callers.c", "-O2", "-fno-stack-clash-protection", *flags)


def folded(folder: Path, *words: Word) -> tuple[Counter[str], str]:
    """The number of samples with each stack, and what record and report had to say."""
    recorded = sonde("record", "-N", *words, cwd=folder)
    assert recorded.returncode == 0, recorded.stderr
    reported = sonde("report", "--no-inline", "-o", "stacks.json", cwd=folder)
    return stacks_in(folder / "stacks.json"), recorded.stderr + reported.stderr


def stacks_in(file: Path) -> Counter[str]:
    document = json.loads(file.read_text())
    found: Counter[str] = Counter()
    for stack in document["events"][0]["stacks"]:
        names = (document["frames"][frame]["function"] or "?" for frame in reversed(stack["frames"]))
        found[";".join(names) + ";"] += stack["count"]
    return found


def whole_turns(stacks: Counter[str], leaf: str = "probed") -> dict[str, int]:
    return {turn: sum(count for stack, count in stacks.items()
                      if re.search(f";take_turns;{turn};(.*;)?{leaf};", stack) and "[truncated]" not in stack)
            for turn in TURNS}


def at_least_the_turns(found: dict[str, int]) -> bool:
    """The first call may fault on its code or its stack as well."""
    return TURNS["left"] <= found["left"] <= TURNS["left"] + 3 and found["right"] == TURNS["right"]


@needs_bpf
@pytest.mark.parametrize("shape", ["untouched 0", "filled 100000", "filled 2000000", "vast 0", "deep 900",
                                   "untouched 0 thread", "vast 0 thread", "deep 900 thread", "untouched 0 coroutine"])
def test_callers_beyond_the_kernels_copy(shape: str, tmp_path: Path) -> None:
    stacks, _ = folded(tmp_path, "-g", *EACH_FAULT, "-m", "64M", far_callers(), *shape.split())
    assert at_least_the_turns(whole_turns(stacks)), stacks


@needs_bpf
@needs_tracepoints
def test_a_tracepoints_stacks_are_extended_too(tmp_path: Path) -> None:
    stacks, _ = folded(tmp_path, "-g", "-e", "syscalls:sys_enter_getsid", far_callers(), "vast", "0")
    assert whole_turns(stacks) == TURNS


@needs_bpf
@pytest.mark.parametrize("shape", ["vast 0", "filled 2000000", "bare 0", "untouched 0 coroutine"])
def test_callers_gets_them_from_the_first_call(shape: str, tmp_path: Path) -> None:
    check(SONDE, "callers", "syscall:getsid", "-o", tmp_path / "stacks.json", "--", far_callers(), *shape.split())
    assert whole_turns(stacks_in(tmp_path / "stacks.json")) == TURNS


@needs_bpf
@pytest.mark.parametrize("inner", ["probed vast doubled", "by_red_zone zoned"])
def test_pages_at_neither_end_are_learnt(inner: str, tmp_path: Path) -> None:
    leaf, shape = inner.split()[0], inner.split()[-1]
    check(SONDE, "record", "-N", "-g", *EACH_FAULT, far_callers(), shape, "0", "perf.data", cwd=tmp_path)
    lines = check(SONDE, "report", "--format", "jsonl", cwd=tmp_path).splitlines()
    samples = [" ".join(frame["function"] or "?" for frame in json.loads(line)["stack"]) for line in lines]
    last = [sample for sample in samples if sample.startswith(leaf)][-1]
    assert last.startswith(f"{inner} left take_turns main ") and last.endswith(" _start")


@pytest.mark.parametrize("shape, leaf", [("bare", "probed"), ("annotated", "by_register")])
def test_assembly(shape: str, leaf: str, tmp_path: Path) -> None:
    stacks, _ = folded(tmp_path, "-g", *EACH_FAULT, far_callers(), shape, "0")
    assert at_least_the_turns(whole_turns(stacks, leaf)), stacks


def test_frame_pointers_lead_past_a_short_copy(tmp_path: Path) -> None:
    program = far_callers("-fno-omit-frame-pointer")
    stacks, _ = folded(tmp_path, "--call-graph", "dwarf,256", *EACH_FAULT, program, "vast", "0")
    assert sum(count for stack, count in stacks.items() if ";main;take_turns;right;vast;probed;" in stack) == 3


@needs_bpf
@pytest.mark.parametrize("event", ["page-faults", "context-switches"])
def test_short_processes(event: str, tmp_path: Path) -> None:
    """They fault in _init, the loader and exec, and the shell sleeps in vfork."""
    stacks, said = folded(tmp_path, "-g", "-e", event, "-c", "1", "-m", "64M", "sh", "-c", "/bin/true; ls /; true")
    assert stacks and "truncated" not in said, [stack for stack in stacks if "truncated" in stack]


def test_go(tmp_path: Path) -> None:
    check("go", "build", "-o", tmp_path / "app", WORKLOADS / "hashing.go")
    stacks, _ = folded(tmp_path, "-g", "-e", "cpu-clock:u", "-m", "64M", tmp_path / "app", "40")

    def share(inner: str, outer: str) -> float:
        within = [(stack, count) for stack, count in stacks.items() if inner in stack]
        return sum(count for stack, count in within if stack.startswith(outer)) / sum(count for _, count in within)

    # The runtime preempts with signals, whose few samples begin at the handler.
    assert share("sha256.block", "runtime.goexit.abi0;runtime.main;main.main;main.hashBody;") > 0.95
    assert share("main.leaf;", "runtime.goexit.abi0;runtime.main;main.main;main.aboveLeaf;main.leaf;") > 0.95


def test_go_on_its_system_stack(tmp_path: Path) -> None:
    check("go", "build", "-o", tmp_path / "app", WORKLOADS / "hashing.go")
    stacks, _ = folded(tmp_path, "-g", *EACH_FAULT, "-m", "256M", tmp_path / "app", "1")
    large = [stack for stack in stacks if "(*mheap).alloc.func1" in stack and "allocLarge" in stack]
    assert large and all(";runtime.(*mheap).alloc;runtime.systemstack" in stack for stack in large)
    assert any(stack.startswith("runtime.goexit.abi0;runtime.main;main.main;") for stack in large)


@pytest.mark.parametrize("options, words, cause", [
    ("--call-graph dwarf,8192", "filled 100000", "past the part that was copied"),
    ("--call-graph dwarf,32768", "untouched 0", "a page that was untouched"),
    pytest.param("-g", "deep 1030 thread", "the limit of 1,024 frames", marks=needs_bpf)])
def test_the_cause_is_named_by_record_and_by_report(options: str, words: str, cause: str, tmp_path: Path) -> None:
    _, said = folded(tmp_path, *options.split(), *EACH_FAULT, "-m", "64M", far_callers(), *words.split())
    assert said.count(cause) == 2


@needs_bpf
@pytest.mark.parametrize("command", ["callers syscall:getsid", "trace -k -e getsid", "callers user:probed"])
def test_the_cause_is_named_for_calls(command: str) -> None:
    said = sonde(*command.split(), "--", far_callers("-DDESCENT=8"), "deep", "1030").stderr
    assert "10 stacks truncated at the limit of 1,024 frames" in said
