"""The cost of hooks that are injected: in running processes, and in static, musl and Go programs."""

import os
import re
import shlex
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from measure import SCRATCH, SONDE, WORKLOADS, Figure, Word, compile_program, medians, peer, run

Process = subprocess.Popen[str]

COUNTED: list[Word] = ["--calls-only", "-e", "user:*leaf"]
TIMED: list[Word] = ["-e", "user:leaf"]
MANY_FUNCTIONS = 20000


def started(*words: Word) -> Process:
    with (SCRATCH / "notes").open("w") as notes:
        return subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=notes, text=True,
                                cwd=SCRATCH)


def answer(process: Process) -> str:
    """Sends it a line, and reads one."""
    assert process.stdin is not None and process.stdout is not None
    print(file=process.stdin, flush=True)
    return process.stdout.readline()


@contextmanager
def joined(pid: int, *options: Word) -> Iterator[Process]:
    """A profile of the process, from when its hooks are in place."""
    with started(SONDE, "profile", *options, "-p", str(pid), "-o", os.devnull, "cat") as tracer:
        if answer(tracer) != "\n":
            raise SystemExit((SCRATCH / "notes").read_text())
        yield tracer


def per_call(*words: Word) -> float:
    return float(re.findall(r"^ns/call ([\d.]+)", run(*words).output, re.MULTILINE)[0])


def launched(options: list[Word], program: Path, count: str) -> float:
    return per_call(SONDE, "profile", "--engine", "hooks", *options, "-o", os.devnull, program, count)


def running(options: list[Word], program: Path, count: str) -> float:
    with started(program, count, "cued") as process, joined(process.pid, "--engine", "hooks", *options):
        return float(answer(process).split()[1])


def under_bpftrace(program: Path, function: str, is_timed: bool) -> float:
    bpftrace = peer("bpftrace")
    if os.geteuid() != 0 or bpftrace is None:
        return float("nan")
    probe = f"{program}:{function}"
    script = (f"uprobe:{probe} {{ @s[tid] = nsecs; }} uretprobe:{probe} {{ @t = sum(nsecs - @s[tid]); }}" if is_timed
              else f"uprobe:{probe} {{ @ = count(); }}")
    return medians(3, partial(per_call, *bpftrace, "-e", script, "-c", shlex.join([str(program), "100000"])))[0]


def against(what: str, ours: float, preloaded: float, theirs: float) -> Iterator[Figure]:
    yield Figure(what, f"{ours:.2f} ns, {ours / preloaded:.2f} times a launched program's {preloaded:.2f} ns",
                 "at most 1.2 times", ours <= 1.2 * preloaded)
    if theirs > 0:
        yield Figure("  against bpftrace", f"1/{theirs / ours:.0f} of its {theirs:.0f} ns", "under 1/100",
                     ours < theirs / 100)


def calls() -> Iterator[Figure]:
    source = WORKLOADS / "calls.c"
    plain = compile_program("calls", source)
    others = {"static": compile_program("static", "-static", source),
              "musl": compile_program("musl", source, compiler="musl-gcc")}
    run("go", "build", "-o", "go", WORKLOADS / "calls.go")
    for kind, options, count in [("counted", COUNTED, "300000000"), ("timed", TIMED, "20000000")]:
        ways = {"joined": partial(running, options, plain, count),
                **{name: partial(launched, options, program, count) for name, program in others.items()}}
        preloaded, *figures = medians(9, partial(launched, options, plain, count), *ways.values())
        theirs = under_bpftrace(plain, "leaf", kind == "timed")
        for name, ours in zip(ways, figures):
            yield from against(f"A {kind} call, {name}", ours, preloaded, theirs)
    preloaded, ours = medians(9, *(partial(launched, COUNTED, program, "300000000")
                                   for program in (plain, SCRATCH / "go")))
    yield from against("A counted call, in Go", ours, preloaded, under_bpftrace(SCRATCH / "go", "main.leaf", False))


@contextmanager
def redis_server(name: str) -> Iterator[Process]:
    # Debian's tools hold the server too, which goes by its name.
    program = SCRATCH / "redis-server"
    if not program.exists():
        shutil.copy(shutil.which("redis-check-rdb") or "", program)
    with started(program, "--port", "0", "--unixsocket", name, "--save", "", "--logfile", os.devnull) as server:
        try:
            while not (SCRATCH / name).exists():
                time.sleep(0.01)
            yield server
        finally:
            server.terminate()


def throughput(name: str, *options: str) -> float:
    output = run("redis-benchmark", "-s", name, "-t", "set,get", "--csv", *options).output
    return statistics.mean(float(rate) for rate in re.findall(r'^"[SG]ET","([\d.]+)"', output, re.MULTILINE))


def redis() -> Iterator[Figure]:
    with redis_server("traced") as server, redis_server("untouched"):
        def traced(*options: str) -> float:
            with joined(server.pid):
                return throughput("traced", *options)

        # With pipelining the server is the bottleneck, and spends its time in its own functions.
        loads = {"Redis": ["-n", "100000"], "Redis, 16 requests at a time": ["-n", "1000000", "-P", "16"]}
        for what, options in loads.items():
            before, during = medians(7, partial(throughput, "untouched", *options), partial(traced, *options))
            is_target = "-P" not in options
            yield Figure(f"{what}, under profile -p", f"{during / before:.0%} of {before:,.0f} requests a second",
                         "at least 75%" if is_target else "", during >= 0.75 * before if is_target else None)
        before, after = medians(41, *(partial(throughput, name, "-n", "50000") for name in ("untouched", "traced")))
        yield Figure("Redis afterwards", f"{after / before:.1%} of a server that was never joined", "at least 99%",
                     after >= 0.99 * before)


def many_functions() -> Path:
    """Each function has some 250 bytes, as is usual, so that the patches lie in as many pages as a real program's."""
    names = [f"f{i}" for i in range(MANY_FUNCTIONS)]
    bodies = "".join(f".globl {name}; .type {name}, @function; .p2align 4; {name}: .cfi_startproc; lea 1(%rdi), %eax; "
                     f"imul %edi, %eax; ret; .fill 240, 1, 0xcc; .cfi_endproc; .size {name}, . - {name}\n"
                     for name in names)
    (SCRATCH / "many.s").write_text(
        f"{bodies}.data; .globl functions, function_count; functions: .quad {', '.join(names)}\n"
        f'function_count: .long {len(names)}; .section .note.GNU-stack, "", @progbits\n')
    return compile_program("gaps", WORKLOADS / "gaps.c", "many.s")


def pause() -> Iterator[Figure]:
    program = many_functions()
    idle, joining, leaving, unhooking = [], [], [], []
    for _ in range(10):
        with started(program) as process:
            time.sleep(0.1)
            answer(process)
            time.sleep(0.3)
            idle.append(int(answer(process)) / 1e6)
            with joined(process.pid):
                time.sleep(0.01)
                joining.append(int(answer(process)) / 1e6)
                time.sleep(0.1)
                answer(process)
            leaving.append(int(answer(process)) / 1e6)
            with joined(process.pid) as tracer:
                tracer.kill()
                start = time.perf_counter()
                while "sonde-plan" in Path(f"/proc/{process.pid}/maps").read_text():
                    time.sleep(0.001)
                unhooking.append((time.perf_counter() - start) * 1e3)
    for what, pauses in [("joining", joining), ("leaving", leaving)]:
        yield Figure(f"The longest pause in {what}",
                     f"{max(pauses):.1f} ms in ten runs, median {statistics.median(pauses):.1f} ms; untraced "
                     f"{max(idle):.1f} ms", "at most 20 ms", max(pauses) <= 20)
    yield Figure("From SIGKILL until unhooked", f"{max(unhooking):.0f} ms", "under 1 s", max(unhooking) < 1000)
