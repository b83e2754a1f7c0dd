"""Go's calls under the kernel's probes: results by their types, and goroutines that share a thread."""

import json
import re
from pathlib import Path

import pytest

from harness import SONDE, WORKLOADS, check, needs_bpf, sonde

pytestmark = needs_bpf


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("go") / "results"
    check("go", "build", "-o", path, WORKLOADS / "results.go")
    return path


def test_results_are_never_invented(program: Path) -> None:
    log = sonde("trace", "-e", "user:main.*", "--", program).stderr
    for line in ["nothing(n=7)", "narrow(n=511) = -1", "named(n=21) = 42", "isOdd(n=257) = true", "half(n=7) = ?",
                 "triple(n=5) = {...}", "divide(n=12, by=4) = 3", "split(n=9) = ?"]:
        assert f"main.{line} <" in log, log
    refused = sonde("stat", "-e", "user:main.corner", "--filter", "retval.y == 4", "--", program)
    assert "does not say which registers hold it" in refused.stderr


def test_without_dwarf_no_result_is_shown(tmp_path: Path) -> None:
    check("go", "build", "-ldflags=-w", "-o", tmp_path / "bare", WORKLOADS / "results.go")
    log = sonde("trace", "-e", "user:main.nothing", tmp_path / "bare").stderr
    assert re.search(r"main.nothing\(arg1=7, .*\) <", log)


def test_goroutines_do_not_nest_in_one_another(program: Path, tmp_path: Path) -> None:
    graph = ["graph", "user:main.request", "--args", "-l", "user:main.await"]
    check(SONDE, *graph, "-o", tmp_path / "calls.jsonl", "--", program)
    calls = [json.loads(line) for line in (tmp_path / "calls.jsonl").read_text().splitlines()]
    assert [(call["function"], call["depth"], call["result"]) for call in calls] == [
        step for id in "123" for step in [("main.await", 1, None), ("main.request", 0, id)]]
    assert len({call["goroutine"] for call in calls}) == 3
    text = sonde(*graph, "--min-time", "1ns", "--", program).stderr
    assert re.findall(r"goroutine 0x\w+\n.*\| main.request\(id=(\d).*\n.*await.*\n.*\| } = (\d)", text) == [
        (id, id) for id in "123"]
    paths = sonde(*graph[:2], *graph[3:], "--summary", "--format", "folded", "--", program).stderr
    assert "main.request;main.await" in paths and "await;main.request" not in paths
