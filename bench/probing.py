"""The speed of the kernel engine, beside bpftrace and perf."""

import os
import re
import shlex
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Optional

from measure import SCRATCH, SONDE, WORKLOADS, Figure, Word, compile_program, medians, peer, run, seconds_within

FUNCTIONS = 2000


def per_call(*words: Word) -> float:
    return float(re.findall(r"^ns\S* ([\d.]+)", run(*words).output, re.MULTILINE)[0])


def stat(*words: Word) -> list[Word]:
    return [SONDE, "stat", "-o", os.devnull, *words]


def timer(name: str) -> Optional[Callable[..., float]]:
    """Times a peer from within its wrapper, whose own start is no part of the peer's."""
    tool = peer(name)
    if tool is None:
        return None
    return partial(seconds_within, tool[:-1], name)


def rested(measure: Callable[[], float]) -> float:
    """Whoever attaches to a tracepoint waits for the grace period that its last user's detaching began."""
    time.sleep(0.3)
    return measure()


def start_up() -> Iterator[Figure]:
    bpftrace, perf = timer("bpftrace"), timer("perf")
    if os.geteuid() != 0 or bpftrace is None or perf is None:
        yield Figure("Start to exit", "needs root, bpftrace and perf")
        return
    ours = stat("-e", "syscall:write", "true")
    script = "tracepoint:syscalls:sys_enter_write /pid == cpid/ { @ = count(); }"
    own, theirs = medians(9, partial(rested, lambda: run(*ours).seconds),
                          partial(rested, partial(bpftrace, "-e", script, "-c", "/usr/bin/true")))
    yield Figure("Start to exit on true",
                 f"{own * 1e3:.0f} ms, 1/{theirs / own:.1f} of bpftrace's {theirs * 1e3:.0f} ms",
                 "a fifth or less", own <= theirs / 5)
    run("time", "-f", "%M", "-o", "peak", *ours)
    peak = int((SCRATCH / "peak").read_text()) * 1024 / 1e6
    yield Figure("Its memory", f"{peak:.0f} MB", "under 40 MB", peak < 40)
    own, theirs = medians(
        5, partial(rested, lambda: run(*stat("-e", "syscall:*", "true")).seconds),
        partial(rested, partial(perf, "stat", "-o", os.devnull, "-e", "syscalls:sys_enter_*", "true")))
    yield Figure("stat -e 'syscall:*' true", f"{own * 1e3:.0f} ms, 1/{theirs / own:.0f} of perf's {theirs:.2f} s",
                 "a tenth or less", own <= theirs / 10)


def per_hit() -> Iterator[Figure]:
    bpftrace = peer("bpftrace")
    if os.geteuid() != 0 or bpftrace is None:
        yield Figure("Cost per hit", "needs root and bpftrace")
        return
    calls: list[Word] = [compile_program("calls", "-g", WORKLOADS / "calls.c"), "200000"]
    syscalls: list[Word] = [compile_program("syscalls", WORKLOADS / "syscalls.c"), "2000000"]
    enter, leave = (f"tracepoint:syscalls:sys_{end}_getppid /pid == cpid/" for end in ("enter", "exit"))
    begin, end = "{ @s[tid] = nsecs; }", "{ @h = hist(nsecs - @s[tid]); delete(@s, tid); }"
    timed: list[Word] = [SONDE, "profile", "-o", os.devnull, "--histogram", "--engine", "uprobes"]
    pairs = [
        ("A system call counted", stat("-e", "syscall:getppid"), enter + " { @ = count(); }", syscalls),
        ("A system call timed", [*timed, "-e", "syscall:getppid"], f"{enter} {begin} {leave} {end}", syscalls),
        ("A function counted", stat("--engine", "uprobes", "-e", "user:leaf"),
         f"uprobe:{calls[0]}:leaf {{ @ = count(); }}", calls),
        ("A function timed", [*timed, "-e", "user:leaf"],
         f"uprobe:{calls[0]}:leaf {begin} uretprobe:{calls[0]}:leaf {end}", calls),
    ]
    for what, ours, script, command in pairs:
        own, theirs = medians(5, partial(per_call, *ours, *command),
                              partial(per_call, *bpftrace, "-e", script, "-c", shlex.join(map(str, command))))
        yield Figure(what, f"{own:.0f} ns, {own / theirs:.2f} of bpftrace's {theirs:.0f} ns",
                     "at most 1", own <= theirs)
    guarded: list[Word] = [compile_program("guarded", WORKLOADS / "guarded.c"), "200000"]
    own, theirs = medians(5, partial(per_call, *stat("--engine", "uprobes", "-e", "user:guarded"), *guarded),
                          partial(per_call, *bpftrace, "-e", f"uprobe:{guarded[0]}:guarded {{ @ = count(); }}",
                                  "-c", shlex.join(map(str, guarded))))
    yield Figure("A function counted by a uprobe, where its entry block has an emulated instruction",
                 f"{own:.0f} ns, 1/{theirs / own:.1f} of bpftrace's {theirs:.0f} ns on the stepped entry",
                 "a fifth or less", own <= theirs / 5)


def bulk() -> Iterator[Figure]:
    if os.geteuid() != 0:
        yield Figure("Many functions", "needs root")
        return
    (SCRATCH / "many.c").write_text(
        "".join(f"int f{i}(int x) {{ return x * {i} + 1; }}\n" for i in range(FUNCTIONS)) + "int main(void) {}\n")
    program = compile_program("many", "many.c")
    (seconds,) = medians(5, lambda: run(SONDE, "profile", "-o", os.devnull, "--engine", "uprobes", program).seconds)
    yield Figure(f"{FUNCTIONS:,} functions attached and detached", f"{seconds:.2f} s", "under 1 s", seconds < 1)
