"""Builds workloads and runs them with and without sonde."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional, Sequence, Union

import pytest

ROOT = Path(__file__).resolve().parents[2]
SONDE = Path(os.environ.get("SONDE", ROOT / "build/release/sonde"))
WORKLOADS = ROOT / "tests/workloads"
SHARED = Path(os.environ.get("SONDE_SHARED", ROOT.parent / "shared"))
TIMEOUT_SECONDS = 120
NOBODY = 65534

# sonde's own exit statuses, as docs/profile.md gives them.
FAILURE = 1  # The target, a file or the kernel does not allow what was asked.
USAGE_ERROR = 2  # The options are wrong.
NOT_FOUND = 127

Word = Union[str, Path]
Completed = subprocess.CompletedProcess[str]
Row = dict[str, Any]

needs_tracepoints = pytest.mark.skipif(
    os.geteuid() != 0 or not os.access("/sys/kernel/tracing/events/syscalls", os.R_OK),
    reason="needs root, and tracefs with system call events")
needs_bpf = pytest.mark.skipif(
    os.geteuid() != 0 or not Path("/sys/kernel/btf/vmlinux").exists(), reason="needs root, and a kernel with BTF")
needs_shared = pytest.mark.skipif(not (SHARED / "corpus").exists(), reason="needs the folder of public recordings")


def as_nobody() -> dict[str, Any]:
    """Options for run() that drop root, if the tests have it."""
    return {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}


def run(*words: Word, **options: Any) -> Completed:
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run(
        words, capture_output=True, text=True, errors="surrogateescape", timeout=TIMEOUT_SECONDS, **options
    )


def check(*words: Word, **options: Any) -> str:
    done = run(*words, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def sonde(*words: Word, **options: Any) -> Completed:
    return run(SONDE, *words, **options)


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS / 4
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def build(source: str, *flags: Word, compiler: str = "gcc", name: Optional[str] = None) -> Path:
    """Compiles a workload, once for each state of the sources and each set of flags."""
    recipe = repr((source, flags, compiler, name)).encode()
    for path in (WORKLOADS / source, *sorted(WORKLOADS.glob("*.[hS]"))):
        recipe += path.read_bytes()
    folder = ROOT / "build/workloads" / hashlib.sha256(recipe).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    output = folder / (name or Path(source).stem)
    if source.endswith(".cc"):
        compiler = {"gcc": "g++", "clang": "clang++"}[compiler]
    libraries = [] if compiler == "rustc" else ["-pthread", "-lm"]
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            check(compiler, WORKLOADS / source, *flags, *libraries, "-o", output)
            (folder / "done").touch()
    return workers_copy(output)


def workers_copy(built: Path) -> Path:
    """Tests that run at once get separate files, since uprobes reach a forked child late in a file that others use."""
    copy = built.parent / os.environ.get("PYTEST_XDIST_WORKER", "") / built.name
    if not copy.exists():
        copy.parent.mkdir(exist_ok=True)
        Path(shutil.copy(built, copy.parent / "partial")).rename(copy)
    return copy


def function_symbols(program: Path, kinds: str = "Tt") -> list[tuple[str, int]]:
    """The names and addresses that nm lists with one of these letters."""
    found = re.findall(rf"^(\w+) [{kinds}] (\S+)$", check("nm", program), re.MULTILINE)
    return [(name, int(address, 16)) for address, name in found]


def stated_calls(output: str) -> Counter[str]:
    """The sums of the "calls NAME N" lines, in which a workload gives its own answer."""
    stated: Counter[str] = Counter()
    for name, number in re.findall(r"^calls (\S+) (\d+)$", output, re.MULTILINE):
        stated[name] += int(number)
    return stated


@dataclass
class Profiled:
    done: Completed
    result: dict[str, Any]

    @property
    def calls(self) -> Counter[str]:
        calls: Counter[str] = Counter()
        for row in self.result["functions"]:
            calls[row["name"]] += row["calls"]
        return calls

    @property
    def skipped(self) -> dict[str, str]:
        return {row["name"]: row["reason"] for row in self.result["skipped"]}

    @property
    def notes(self) -> str:
        return "\n".join(self.result["notes"])

    def row(self, name: str) -> Row:
        rows: list[Row] = [row for row in self.result["functions"] if row["name"] == name]
        assert len(rows) == 1, f"{len(rows)} rows for {name}"
        return rows[0]

    def paths(self, figure: str = "calls") -> Counter[str]:
        """One of the tree's figures by path, of a run with --tree."""
        names = {None: ""}
        sums: Counter[str] = Counter()
        for node in self.result["tree"]:
            names[node["id"]] = f"{names[node['parent']]};{node['name']}"
            sums[names[node["id"]][1:]] += node[figure] or 0
        return sums

    def assert_stated_calls(self) -> None:
        """Holds the profile to the "calls" and "skipped" lines that the workload printed."""
        stated = stated_calls(self.done.stdout)
        for name in re.findall(r"^skipped (\S+)", self.done.stdout, re.MULTILINE):
            assert self.skipped[name] and name not in self.calls
        assert stated, self.done.stdout + self.done.stderr
        calls = self.calls
        assert {name: calls[name] for name in stated} == dict(stated), self.skipped


def profile(options: Sequence[Word], *command: Word, **run_options: Any) -> Profiled:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "profile.json")
        # Otherwise the outcome would depend on whether the tests run as root.
        engine = [] if "--engine" in options else ["--engine", "hooks"]
        done = sonde("profile", *engine, *options, "-o", output, "--", *command, **run_options)
        assert output.exists(), done.stderr
        return Profiled(done, json.loads(output.read_text()))


def profile_unharmed(options: Sequence[Word], *command: Word, **run_options: Any) -> Profiled:
    """Profiles a command that must succeed, and print what it prints untraced."""
    expected = check(*command, **run_options)
    profiled = profile(options, *command, **run_options)
    assert profiled.done.returncode == 0, profiled.done.stdout[-2000:] + profiled.done.stderr
    assert profiled.done.stdout == expected
    return profiled
