"""What the benchmarks share: building, running, and judging a figure against its target."""

import json
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional, Union

ROOT = Path(__file__).resolve().parents[1]
SONDE = ROOT / "build/release/sonde"
SCRATCH = ROOT / "build/bench"
WORKLOADS = ROOT / "bench/workloads"

Word = Union[str, Path]


@dataclass
class Figure:
    what: str
    measured: str
    target: str = ""
    met: Optional[bool] = None  # None if there is no target, or nothing to compare with.


@dataclass
class Run:
    output: str
    seconds: float
    peak_mb: float
    cpu_seconds: float


def run(*words: Word) -> Run:
    start = time.perf_counter()
    with (SCRATCH / "errors").open("w") as errors:
        process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=errors, text=True, cwd=SCRATCH)
    assert process.stdout is not None
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{' '.join(map(str, words))} failed:\n{(SCRATCH / 'errors').read_text()}")
    return Run(output, time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime)


def seconds_within(wrapper: Sequence[Word], *words: Word) -> float:
    """The time of a command whose output is thrown away, without its wrapper's."""
    script = 'start=$(date +%s%N); "$@" >/dev/null; echo $(($(date +%s%N) - start))'
    return int(run(*wrapper, "sh", "-c", script, "sh", *words).output) / 1e9


def own_time(*words: Word) -> float:
    return seconds_within([], SONDE, *words)


def peak_mb(*words: Word) -> float:
    """Through time, since a child's own figure begins at that of the Python that forked it."""
    run("time", "-f", "%M", "-o", "peak", *words)
    return int((SCRATCH / "peak").read_text()) * 1024 / 1e6


def compile_program(name: str, *sources: Word, compiler: str = "gcc") -> Path:
    run(compiler, "-O2", "-pthread", *sources, "-o", name)
    return SCRATCH / name


def profile(*words: Word, wrapper: Sequence[Word] = ()) -> tuple[Run, dict[str, Any]]:
    done = run(*wrapper, SONDE, "profile", "-o", "profile.json", *words)
    return done, json.loads((SCRATCH / "profile.json").read_text())


def medians(rounds: int, *measurements: Callable[[], float]) -> list[float]:
    """Takes the measurements in turns, so that a slow spell of the machine weighs on all alike."""
    samples = [[measure() for measure in measurements] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples)]


def peer(name: str) -> Optional[Sequence[Word]]:
    """How to run a peer: the newest, through $SONDE_PEERS or the reference lab, or else the installed one."""
    wrapper = Path(os.environ.get("SONDE_PEERS", ROOT.parent / "shared/lab/newest"))
    if wrapper.exists() and subprocess.run([wrapper, "true"]).returncode == 0:
        return [wrapper, name]
    return [name] if shutil.which(name) else None
