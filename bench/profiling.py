"""The speed and accuracy of `sonde profile`."""

import os
import re
import shlex
import shutil
import statistics
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from measure import (ROOT, SCRATCH, SONDE, WORKLOADS, Figure, Word, compile_program, medians, peak_mb, peer, profile,
                     run)

SCRIPT = WORKLOADS / "interpreter.py"


def per_call(*words: Word) -> float:
    return float(run(*words).output.split()[1])


def hooked(*words: Word) -> float:
    return per_call(SONDE, "profile", "-o", os.devnull, *words)


def cpython() -> Path:
    """The binary behind python3. The figures need one that has its symbols."""
    return Path(run("python3", "-c", "import sys; print(sys.executable)").output.strip())


def is_cpython(row: dict[str, str]) -> bool:
    return row["object"].startswith(("libpython", "python"))


def calls() -> Iterator[Figure]:
    program = compile_program("calls", WORKLOADS / "calls.c")
    floor_program = compile_program("floor", *sorted((ROOT / "bench/floor").iterdir()), compiler="g++")
    plain, floor, timed, counted, throttled = medians(
        7,
        lambda: per_call(program, "200000000"),
        lambda: per_call(floor_program),
        lambda: hooked("-e", "leaf", program, "50000000"),
        lambda: hooked("--calls-only", program, "200000000"),
        lambda: hooked(program, "200000000"),
    )
    yield Figure("A short call", f"{throttled - plain:.1f} ns added to {plain:.1f} ns", "at most 5 ns",
                 throttled - plain <= 5)
    yield Figure("A timed call", f"{timed:.1f} ns, {timed / floor:.2f} times the floor's {floor:.1f} ns",
                 "at most 1.5 times", timed <= 1.5 * floor)
    yield Figure("With --calls-only", f"{counted - plain:.1f} ns added to {plain:.1f} ns", "at most 5 ns",
                 counted - plain <= 5)
    uftrace = peer("uftrace")
    if uftrace is None:
        yield Figure("Against uftrace", "uftrace is not installed")
        return
    record = [*uftrace, "record", "--no-libcall", "-P", "leaf", program, "10000000"]
    theirs, ours = medians(5, lambda: per_call(*record), lambda: hooked("-e", "leaf", program, "10000000"))
    yield Figure("Against uftrace", f"{ours:.1f} ns, 1/{theirs / ours:.1f} of its {theirs:.0f} ns", "a fifth or less",
                 ours <= theirs / 5)


def interpreter() -> Iterator[Figure]:
    python = cpython()
    runs = [run(SONDE, "profile", python, SCRIPT) for _ in range(5)]
    ours = statistics.median(done.seconds for done in runs)
    # The larger of the two processes is all that wait4 reports, so twice that bounds their sum.
    peak = max(done.peak_mb for done in runs)
    yield Figure("CPython's memory", f"at most {peak:.0f} MB in each of 2 processes", "under 200 MB", 2 * peak < 200)
    uftrace = peer("uftrace")
    if uftrace is None:
        yield Figure("CPython, start to table", f"{ours:.2f} s; uftrace is not installed")
        return
    script = shutil.copy(SCRIPT, SCRATCH)  # The peer may see no other folder.
    entering = run(*uftrace, "--version").seconds
    record = run(*uftrace, "record", "--force", "--no-libcall", "-P", ".@libpython3", "-P", ".", python, script)
    if "_PyEval_EvalFrameDefault" not in (report := run(*uftrace, "report")).output:
        raise SystemExit("uftrace did not trace CPython's functions")
    theirs = record.seconds + report.seconds - 2 * entering
    yield Figure("CPython, start to table", f"{ours:.2f} s, 1/{theirs / ours:.1f} of uftrace's {theirs:.1f} s",
                 "an eighth or less", ours <= theirs / 8)


def callgrind_calls(*words: Word) -> Counter[str]:
    run("valgrind", "-q", "--tool=callgrind", "--compress-strings=no", "--callgrind-out-file=callgrind.out", *words)
    counts: Counter[str] = Counter()
    for name, count in re.findall(r"^cfn=(.*)\ncalls=(\d+)", (SCRATCH / "callgrind.out").read_text(), re.MULTILINE):
        counts[name.split("'")[0]] += int(count)
    return counts


def breakpoint_hits(function: str, python: Path) -> int:
    # CPython does a little more at start-up if something has already written to its standard error.
    commands = ["set breakpoint pending on", "break Py_BytesMain", f"run -S {shlex.quote(str(SCRIPT))} 2>/dev/null",
                f"break *{function}", "ignore 2 50000", "continue", "info breakpoints 2"]
    output = run("gdb", "-nx", "-batch", *(f"--ex={command}" for command in commands), python).output
    hits = re.search(r"already hit (\d+) time", output)
    return int(hits[1]) if hits else 0


def coverage() -> Iterator[Figure]:
    python = cpython()
    result = profile("-e", "user:*python3*:*", python, "-S", "-c", "")[1]
    skipped, patched = len(result["skipped"]), result["hooked_functions"]
    yield Figure("CPython's functions patched", f"{patched:,} of {patched + skipped:,}", "at least 99.5%",
                 patched >= 0.995 * (patched + skipped))

    # Addresses decide how tables collide and arenas fill. A function is deterministic if its count is
    # the same under several layouts.
    os.environ["PYTHONHASHSEED"] = "0"
    # The interpreter converts each variable, so give it those that valgrind adds.
    environment = run("valgrind", "--tool=callgrind", "env", "-0").output.split("\0")[:-1]
    command: list[Word] = ["env", "-i", *environment, python, "-S", SCRIPT]
    ours: list[Counter[str]] = []
    for _ in range(6):
        ours.append(Counter())
        for row in filter(is_cpython, profile("--calls-only", *command)[1]["functions"]):
            ours[-1][row["name"]] += row["calls"]
    theirs = callgrind_calls(python, "-S", SCRIPT)
    # callgrind counts a function's clones apart, and sonde counts them as one.
    cloned = {name.split(".")[0] for name in theirs if "." in name}
    steady = [name for name in ours[0] if name in theirs and name not in cloned and len({c[name] for c in ours}) == 1]
    differing = [name for name in steady if ours[0][name] != theirs[name]]
    agreed = f"{len(steady) - len(differing):,} of {len(steady):,} functions"
    # valgrind's addresses are small numbers, which CPython compares by other paths. A debugger's are not.
    natively = {name: breakpoint_hits(name, python) for name in differing[:10]}
    del os.environ["PYTHONHASHSEED"]
    details = "".join(f"; {name} {ours[0][name]} (callgrind {theirs[name]}, gdb {natively[name]})"
                      for name in differing[:10])
    yield Figure("Counts equal to callgrind's", agreed + details, "all that do not depend on addresses",
                 all(natively.get(name) == ours[0][name] for name in differing))


def accuracy() -> Iterator[Figure]:
    program = compile_program("accuracy", WORKLOADS / "accuracy.c")
    steps = run(program).output.strip()
    errors: dict[str, list[float]] = {}
    for _ in range(7):
        totals = {row["name"]: row["total_ns"] for row in profile("-e", "hooked_*", program, steps)[1]["functions"]}
        for name, truth in map(str.split, run(program, steps).output.splitlines()):
            errors.setdefault(name, []).append(totals[name] / float(truth) - 1)
    for name, what in [("hooked_flat", "A function of 10 us"), ("hooked_nested", "The same, made of 200 ns calls")]:
        error = statistics.median(errors[name])
        yield Figure(what, f"{error:+.1%}", "within 5%", abs(error) <= 0.05)

    python = cpython()

    def reported() -> float:
        rows = profile("--every-call", python, SCRIPT)[1]["functions"]
        return max(float(row["total_ns"] or 0) for row in rows) / 1e9

    untraced, total = medians(9, lambda: run(python, SCRIPT).seconds, reported)
    yield Figure("CPython's total with --every-call",
                 f"{total:.2f} s for {untraced:.2f} s, {total / untraced - 1:+.0%}", "within 50%",
                 abs(total / untraced - 1) <= 0.5)


def forget_plans() -> None:
    shutil.rmtree(Path(os.environ["XDG_CACHE_HOME"], "sonde"), ignore_errors=True)


def first_run(*command: Word) -> float:
    forget_plans()
    return run(SONDE, "profile", *command).seconds


def start_up() -> Iterator[Figure]:
    functions = range(5000)
    (SCRATCH / "many.c").write_text(
        "volatile int sink;\n"
        + "".join(f"__attribute__((noinline)) void f{i}(int n) {{ while (n--) sink = sink * {i} + n; }}\n"
                  for i in functions)
        + "int main(int n, char** v) {" + "".join(f"f{i}(n);" for i in functions) + "}\n"
    )
    commands: dict[str, list[Word]] = {
        "Start-up, 5,000 small functions": [compile_program("many", "many.c")],
        "Start-up, CPython": [cpython(), "-V"],
    }
    for what, command in commands.items():
        plain, first, again = medians(11, lambda: run(*command).seconds, lambda: first_run(*command),
                                      lambda: run(SONDE, "profile", *command).seconds)
        yield Figure(what, f"{(first - plain) * 1000:.0f} ms, and then {(again - plain) * 1000:.0f} ms",
                     "at most 150 ms", first - plain <= 0.150)

    rustc: list[Word] = [Path(run("rustc", "--print", "sysroot").output.strip(), "bin/rustc"), "-V"]
    first, again = medians(3, lambda: first_run(*rustc), lambda: run(SONDE, "profile", *rustc).seconds)
    forget_plans()
    peak = peak_mb(SONDE, "profile", "-o", "profile.json", *rustc)
    count = profile(*rustc)[1]["hooked_functions"]
    yield Figure(f"rustc -V, {count:,} functions",
                 f"{first:.1f} s and {peak:.0f} MB, and then {again:.2f} s")


def scaling() -> Iterator[Figure]:
    program = compile_program("threads", WORKLOADS / "threads.c")

    def two_processes() -> float:
        both = run("sh", "-c", '"$@" & "$@"; wait', "sh", SONDE, "profile", "-o", os.devnull, program, "1", "20000000")
        return max(map(float, both.output.split()[1::2]))

    one, two, apart = medians(
        7, lambda: hooked(program, "1", "20000000"), lambda: hooked(program, "2", "20000000"), two_processes
    )
    yield Figure("Two busy threads", f"{two:.1f} ns a call; one thread {one:.1f} ns, two separate runs {apart:.1f} ns",
                 "the same cost", two <= 1.1 * max(one, apart))
    few, many = (float(run("time", "-f", "%M", "-o", "/dev/stdout", SONDE, "profile", program, "1", count)
                       .output.split()[-1]) for count in ("10000000", "100000000"))
    yield Figure("Ten times the calls", f"{many / 1000:.1f} MB, from {few / 1000:.1f} MB", "the same memory",
                 many <= 1.05 * few)

    crowd = compile_program("crowd", WORKLOADS / "crowd.c")
    plain_few, plain_many, few, many = medians(
        7, lambda: run(crowd, "2500").seconds, lambda: run(crowd, "10000").seconds,
        lambda: run(SONDE, "profile", crowd, "2500").seconds, lambda: run(SONDE, "profile", crowd, "10000").seconds)
    few, many = few - plain_few, many - plain_many
    yield Figure("10,000 live threads", f"{many:.2f} s added, {many / few:.1f} times what 2,500 cost",
                 "four times", many <= 4.4 * few)
