"""sonde in a time namespace, whose clock is ahead of the kernel's or behind it."""

import json
import time
from pathlib import Path

import pytest

from harness import SONDE, Word, build, check, needs_bpf, run

# The clock cannot be set back past zero.
OFFSETS = [100_000, -int(time.monotonic() / 2)]

pytestmark = [needs_bpf, pytest.mark.parametrize("offset", OFFSETS, ids=["ahead", "behind"])]


def shifted(offset: int, *words: Word) -> str:
    within: list[Word] = ["unshare", "--time", f"--monotonic={offset}", "--fork"]
    if run(*within, "true").returncode != 0:
        pytest.skip("needs time namespaces")
    return check(*within, SONDE, *words)


def test_a_call_in_progress_at_the_end(offset: int, tmp_path: Path) -> None:
    # The command ends the run from within its call.
    start = time.monotonic_ns()
    shifted(offset, "profile", "--engine", "uprobes", "-e", "user:interrupt", "-o", tmp_path / "p.json", "--",
            build("interrupter.c"))
    [row] = json.loads((tmp_path / "p.json").read_text())["functions"]
    assert 0 < row["total_ns"] < time.monotonic_ns() - start


@pytest.mark.parametrize("engine", ["uprobes", "hooks"])
def test_a_trace_has_the_time_of_day(offset: int, engine: str, tmp_path: Path) -> None:
    start = time.time_ns()
    shifted(offset, "trace", "--engine", engine, "-e", "user:touch_first", "-e", "syscall:munmap", "-o",
            tmp_path / "calls.jsonl", "--", build("page_toucher.c", "-O2"), "1")
    events = [json.loads(line) for line in (tmp_path / "calls.jsonl").read_text().splitlines()]
    assert {"touch_first", "munmap"} <= {event["probe"].split(":")[-1] for event in events}
    assert all(start <= event["time_ns"] <= time.time_ns() for event in events)


def test_a_script_has_the_time_of_day_in_sonde_and_in_the_kernel(offset: int) -> None:
    start = time.time_ns()
    script = "probe begin, syscall.munmap { println(gettimeofday_ns()) }"
    output = shifted(offset, "run", "--target-only", "-e", script, "-c", f"{build('page_toucher.c', '-O2')} 1")
    times = [int(line) for line in output.splitlines() if line.isdigit()]
    assert len(times) >= 2 and all(start <= one <= time.time_ns() for one in times)
