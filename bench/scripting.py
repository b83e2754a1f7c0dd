"""The speed of `sonde run`, beside bpftrace."""

import os
import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measure import ROOT, SONDE, WORKLOADS, Figure, Word, compile_program, medians, peer, run
from probing import per_call, rested, stat, timer

ENTER = "tracepoint:syscalls:sys_enter_getppid /pid == cpid/"
PAIRS = [
    ("A count", "global n probe syscall.getppid { n++ }", ENTER + " { @ = count(); }"),
    ("A keyed histogram", """global h probe syscall.getppid { h[execname()] <<< tid() }
                             probe end { foreach (k in h) print(@hist_log(h[k])) }""",
     ENTER + " { @[comm] = hist(tid); }"),
    ("A printf", r'probe syscall.getppid { printf("%s %d\n", execname(), tid()) }',
     ENTER + r' { printf("%s %d\n", comm, tid); }'),
]


def script(text: str, command: str) -> list[Word]:
    return [SONDE, "run", "-o", os.devnull, "--target-only", "-e", text, "-c", command]


def scripts() -> Iterator[Figure]:
    bpftrace, timed_bpftrace = peer("bpftrace"), timer("bpftrace")
    if os.geteuid() != 0 or bpftrace is None or timed_bpftrace is None:
        yield Figure("Scripts", "needs root and bpftrace")
        return
    _, ours, theirs = PAIRS[0]
    own, other = medians(9, partial(rested, lambda: run(*script(ours, "true")).seconds),
                         partial(rested, partial(timed_bpftrace, "-e", theirs, "-c", "/usr/bin/true")))
    yield Figure("A counting script, from start to exit",
                 f"{own * 1e3:.0f} ms, 1/{other / own:.1f} of bpftrace's {other * 1e3:.0f} ms",
                 "a fifth or less", own <= other / 5)
    command = shlex.join([str(compile_program("syscalls", WORKLOADS / "syscalls.c")), "2000000"])
    for what, ours, theirs in PAIRS:
        own, other = medians(5, partial(per_call, *script(ours, command)),
                             partial(per_call, *bpftrace, "-o", os.devnull, "-e", theirs, "-c", command))
        yield Figure(f"{what}, with its system call", f"{own:.0f} ns, {own / other:.2f} of bpftrace's {other:.0f} ns",
                     "at most 1", own <= other)


def in_hooks(program: Path, arguments: str, *words: Word) -> float:
    return per_call(SONDE, "run", "--engine", "hooks", "-o", os.devnull, *words, "-c", f"{program} {arguments}")


def by_bpftrace(program: Path) -> float | None:
    bpftrace = peer("bpftrace")
    if os.geteuid() != 0 or bpftrace is None:
        return None
    timing = (f"uprobe:{program}:leaf {{ @started[tid] = nsecs; }} "
              f"uretprobe:{program}:leaf {{ @times[probe] = stats(nsecs - @started[tid]); }}")
    return medians(3, partial(per_call, *bpftrace, "-e", timing, "-c", f"{program} 100000"))[0]


def hooked_scripts() -> Iterator[Figure]:
    calls = compile_program("calls", "-g", WORKLOADS / "calls.c")
    threads = compile_program("threads", "-g", "-pthread", WORKLOADS / "threads.c")
    floor_program = compile_program("floor", *sorted((ROOT / "bench/floor").iterdir()), compiler="g++")
    counting: list[Word] = ["-e", 'global n probe process.function("leaf") { n++ }']
    one, two = medians(7, partial(in_hooks, calls, "20000000", *counting),
                       partial(in_hooks, threads, "2 20000000", *counting))
    yield Figure("A script that counts calls", f"{one:.1f} ns; {two:.1f} ns on two threads", "10 ns", one <= 10)
    theirs = by_bpftrace(calls)
    for file in (ROOT / "examples/profile.stp", WORKLOADS / "keyed.stp"):
        floor, one, two = medians(7, partial(per_call, floor_program), partial(in_hooks, calls, "2000000", file, calls),
                                  partial(in_hooks, threads, "2 2000000", file, threads))
        yield Figure(file.name, f"{one:.0f} ns, {one / floor:.1f} times the floor's {floor:.1f} ns",
                     "at most 6 times", one <= 6 * floor)
        if theirs is not None:
            yield Figure("The same beside bpftrace", f"1/{theirs / one:.0f} of its {theirs:.0f} ns",
                         "under 1/50", one < theirs / 50)
        yield Figure("The same on two threads", f"{two:.0f} ns, {two / one:.2f} times",
                     "at most twice", two <= 2 * one)


def hooked_filters() -> Iterator[Figure]:
    for what, source, test, limit in (("a register", "calls", "arg1 > 4096", 5),
                                      ("a field behind a pointer", "fields", "request->size > 4096", 15)):
        program = compile_program(source, "-g", WORKLOADS / f"{source}.c")
        (own,) = medians(7, partial(per_call, *stat("-e", "user:leaf", "--filter", test, program, "50000000")))
        yield Figure(f"A filter on {what}", f"{own:.1f} ns", f"{limit} ns", own <= limit)
