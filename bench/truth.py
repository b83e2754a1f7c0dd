"""Holds the times of `sonde profile` against perf's samples of the same command, untraced."""

import bisect
import os
import random
import re
import shutil
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from measure import ROOT, SCRATCH, WORKLOADS, Figure, Word, compile_program, profile, run
from profiling import cpython

# An object's path and a function's address. All calls into the runtimes that sonde lists by name count as one.
Key = tuple[str, int]
RUNTIMES: Key = ("", 0)
Row = dict[str, Any]

# perf sees no time while a thread waits for another.
WAITS = {"pthread_cond_wait", "pthread_join", "pthread_mutex_lock"}
LONG_RUN_SECONDS = 10


def programs() -> dict[str, list[Word]]:
    """Each runs for two seconds or more."""
    (SCRATCH / "templates.ii").write_text(run("g++", "-E", WORKLOADS / "templates.cpp").output)
    numbers = random.Random(1)
    (SCRATCH / "lines").write_text("".join(f"{numbers.random()} {numbers.getrandbits(40):x}\n" for _ in range(4000000)))
    repeated = f"for _ in range(9): exec(open({str(WORKLOADS / 'interpreter.py')!r}).read(), {{}})"
    groups = "[range(400000) | {key: (. * 7919 % 1009 | tostring), value: .}] | group_by(.key) | map(length) | add"
    return {
        "CPython": [cpython(), "-c", repeated],
        "SQLite": ["sqlite3", ":memory:", f".read {WORKLOADS / 'queries.sql'}"],
        "Perl": ["perl", WORKLOADS / "hashes.pl", "8000000"],
        "cc1plus": [run("g++", "-print-prog-name=cc1plus").output.strip(), "-quiet", "-O2", "templates.ii", "-o",
                    os.devnull],
        "jq": ["jq", "-n", groups],
        "sort, with two threads": ["sort", "--parallel=2", "-S", "1G", "-k2", "-o", os.devnull, "lines"],
    }


def key_of(row: Row) -> Key:
    return (os.path.realpath(row["path"]), row["address"]) if row["path"] else RUNTIMES


def self_times(rows: Sequence[Row]) -> Counter[Key]:
    times: Counter[Key] = Counter()
    for row in rows:
        if row["name"] not in WAITS:
            times[key_of(row)] += row["self_ns"] or 0
    return times


@cache
def segments(path: str) -> list[list[int]]:
    """Each with its offset in the file, its address and its size."""
    found = re.findall(r"LOAD +(\S+) (\S+) \S+ (\S+)", run("readelf", "-lW", path).output)
    return [[int(number, 16) for number in segment] for segment in found]


def perf_samples(command: Sequence[Word], rows: Sequence[Row]) -> Counter[Key]:
    """A sample counts for its innermost frame in an object that sonde lists, and there for the nearest function."""
    starts: dict[str, list[int]] = {}
    for path, address in sorted(map(key_of, rows)):
        starts.setdefault(path, []).append(address)
    stripped = os.path.realpath(shutil.which(command[0]) or "") if starts.pop("", None) else None
    run("perf", "record", "-N", "-e", "cpu-clock", "-F", "10000", "-m", "64M", "--call-graph", "dwarf,2048", "-o",
        "perf.data", "--", *command)
    script = run("perf", "script", "-i", "perf.data", "-F", "ip,dso", "--no-inline", "--max-stack", "32")
    samples: Counter[Key] = Counter()
    for sample in script.output.split("\n\n"):
        frames = re.findall(r"^\s+([0-9a-f]+) \((?!\[kernel)(.*)\)$", sample, re.MULTILINE)
        for depth, (offset, path) in enumerate(frames):
            if path not in starts:
                continue
            place = int(offset, 16)
            addresses = [place - begin + start for begin, start, size in segments(path) if 0 <= place - begin < size]
            if addresses and (after := bisect.bisect_right(starts[path], addresses[0])):
                samples[RUNTIMES if path == stripped and depth > 0 else (path, starts[path][after - 1])] += 1
                break
    return samples


def overlap(ours: Counter[Key], theirs: Counter[Key]) -> float:
    """The share of the time that both give to the same function."""
    our_sum, their_sum = ours.total(), theirs.total()
    return sum(min(ours[key] / our_sum, theirs[key] / their_sum) for key in ours)


def heaviest(times: Counter[Key]) -> set[Key]:
    return {key for key, _ in times.most_common(10)}


@dataclass
class Reference:
    samples: Counter[Key]
    agreement: float  # Between two halves of perf's runs.


def take_reference(command: Sequence[Word]) -> Reference:
    rows = profile("--", *command)[1]["functions"]
    runs = [perf_samples(command, rows) for _ in range(4)]
    first, second = runs[0] + runs[2], runs[1] + runs[3]
    return Reference(first + second, overlap(first, second))


def judge(name: str, reference: Reference, wrapper: Sequence[Word], command: Sequence[Word],
          rounds: int) -> tuple[Figure, float]:
    """Yields the slowdown too. Each figure is the median of the rounds."""
    figures = []
    for _ in range(rounds):
        untraced = run(*command)
        traced, result = profile("--", *command, wrapper=wrapper)
        times = self_times(result["functions"])
        figures.append((untraced.seconds, traced.seconds / untraced.seconds, times.total() / 1e9 / untraced.cpu_seconds,
                        overlap(times, reference.samples), len(heaviest(times) & heaviest(reference.samples))))
    seconds, slowdown, claimed, agreed, top = (float(statistics.median(each)) for each in zip(*figures))
    measured = (f"{seconds:.1f} s, slowdown {slowdown:.2f}, sum {claimed:.2f}, {agreed:.0%} to the right function "
                f"(perf: {reference.agreement:.0%}), {top:.0f} of the ten heaviest")
    met = slowdown <= 2 and abs(claimed - 1) <= 0.15 and agreed >= reference.agreement - 0.07 and top >= 8
    return Figure(name, measured, "at most 2; within 15%; within 7 points; 8", met), slowdown


def truth() -> Iterator[Figure]:
    without_perf: list[Word] = [compile_program("refuse", ROOT / "tests/workloads/refuse.c"), "perf"]
    slowdowns: dict[str, list[float]] = {"Slowdown": [], "Slowdown without perf events": []}
    for name, command in programs().items():
        reference = take_reference(command)
        figure, slowdown = judge(name, reference, [], command, 5)
        yield figure
        slowdowns["Slowdown"].append(slowdown)
        repeats = round(LONG_RUN_SECONDS / run(*command).seconds + 0.5)
        long_run: list[Word] = ["sh", "-c", '"$@";' * repeats, "sh", *command]
        figure, slowdown = judge("The same without perf events", reference, without_perf, long_run, 3)
        yield figure
        slowdowns["Slowdown without perf events"].append(slowdown)
    for what, each in slowdowns.items():
        mean = statistics.geometric_mean(each)
        yield Figure(what, f"geometric mean {mean:.2f}", "at most 1.4", mean <= 1.4)
