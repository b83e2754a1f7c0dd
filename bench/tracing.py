"""The speed of sonde trace, beside strace, bpftrace and a handler that only fills a ring buffer."""

import os
import shlex
from collections.abc import Iterator
from functools import partial

from measure import ROOT, SCRATCH, SONDE, WORKLOADS, Figure, Word, compile_program, medians, peak_mb, peer
from probing import per_call

MILLION = 1_000_000
TRACE = SCRATCH / "trace.txt"


def trace(*words: Word) -> list[Word]:
    return [SONDE, "trace", "-o", TRACE, *words]


def whole(text: str, calls: int, *words: Word) -> float:
    """The time per call of a run whose file has every call."""
    time = per_call(*words, str(calls))
    with TRACE.open() as lines:
        found = sum(text in line for line in lines)
    TRACE.unlink()
    if found != calls:
        raise SystemExit(f"{shlex.join(map(str, words))} wrote {found:,} of {calls:,} calls")
    return time


def system_calls() -> Iterator[Figure]:
    strace = peer("strace")
    if strace is None:
        yield Figure("System calls traced", "needs strace")
        return
    writes = compile_program("writes", WORKLOADS / "writes.c")
    written = partial(whole, '"payload", 7)')
    stopped, theirs = medians(5, partial(written, 50_000, *trace("--ptrace", writes)),
                              partial(written, 50_000, *strace, "-f", "-o", TRACE, writes))
    yield Figure("A write through ptrace", f"{stopped:.0f} ns, {stopped / theirs:.2f} of strace's {theirs:.0f} ns",
                 "at most 1", stopped <= theirs)
    if os.geteuid() != 0:
        yield Figure("A write through BPF", "needs root")
        return
    floor = compile_program("ring_floor", ROOT / "bench/ring_floor.c", "-lbpf")
    own, least = medians(7, partial(written, MILLION, *trace(writes)), partial(per_call, floor, writes, str(MILLION)))
    yield Figure("A million writes, none lost", f"{own:.0f} ns, 1/{theirs / own:.0f} of strace's",
                 "a twentieth or less", own <= theirs / 20)
    yield Figure("The same beside the floor", f"{own / least:.2f} times its {least:.0f} ns",
                 "at most 1.5 times", own <= 1.5 * least)
    peaks = [peak_mb(*trace(writes, str(calls))) for calls in (MILLION, 10 * MILLION)]
    yield Figure("Ten times the events", f"{peaks[1]:.1f} MB, from {peaks[0]:.1f} MB",
                 "the same", peaks[1] <= 1.05 * peaks[0])


def functions() -> Iterator[Figure]:
    bpftrace = peer("bpftrace")
    if os.geteuid() != 0 or bpftrace is None:
        yield Figure("A function traced", "needs root and bpftrace")
        return
    calls = compile_program("calls", "-g", WORKLOADS / "calls.c")
    script = f'uprobe:{calls}:leaf {{ printf("leaf(x=%ld)\\n", arg0); }}'
    own, theirs = medians(5, partial(whole, "leaf(x=", 2 * MILLION, *trace("-e", "user:leaf", calls)),
                          partial(per_call, *bpftrace, "-o", TRACE, "-e", script, "-c", f"{calls} 200000"))
    yield Figure("A function with its arguments, none lost",
                 f"{own:.0f} ns, 1/{theirs / own:.1f} of bpftrace's {theirs:.0f} ns",
                 "150 ns", own <= 150)
