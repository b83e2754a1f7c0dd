"""Each stack has its own calls in progress, however a program switches between them."""

import json
from pathlib import Path

import pytest
from harness import SONDE, build, check, needs_bpf, profile_unharmed

WAYS = pytest.mark.parametrize("way", ["pushes", "saves", "inline", "jumps"])
ENGINES = pytest.mark.parametrize("engine", ["hooks", pytest.param("uprobes", marks=needs_bpf)])
BUILDS = pytest.mark.parametrize("compiler, level", [("gcc", "-O0"), ("gcc", "-O2"), ("clang", "-O2")])


@WAYS
@BUILDS
@pytest.mark.parametrize("engine, fibers", [("hooks", 2), ("hooks", 10000),
                                            pytest.param("uprobes", 100, marks=needs_bpf)])
def test_paths_start_at_each_fibers_root(engine: str, fibers: int, compiler: str, level: str, way: str) -> None:
    program = build("fibers.c", level, compiler=compiler)
    profiled = profile_unharmed(["--engine", engine, "--tree", "-e", "main,turn,idle"], program, way, str(fibers))
    assert profiled.paths() == {"main": 1, "main;idle": 4, "turn": 3 * fibers}
    assert profiled.result["losses"] == {}


@WAYS
@BUILDS
def test_every_function_can_be_hooked(compiler: str, level: str, way: str) -> None:
    profile_unharmed([], build("fibers.c", level, compiler=compiler), way, "100").assert_stated_calls()


@WAYS
@ENGINES
def test_a_filter_sees_the_return_after_a_switch(engine: str, way: str) -> None:
    profiled = profile_unharmed(["--engine", engine, "-e", "turn", "--filter", "retval > 10"],
                                build("fibers.c", "-O2", "-g"), way, "5")
    assert profiled.calls["turn"] == 5 and profiled.result["losses"] == {}


@WAYS
@ENGINES
def test_a_trace_gives_each_call_its_own_result(engine: str, way: str, tmp_path: Path) -> None:
    check(SONDE, "trace", "--engine", engine, "-e", "user:turn", "-o", tmp_path / "t.jsonl",
          build("fibers.c", "-O2", "-g"), way, "5")
    calls = [event for event in map(json.loads, (tmp_path / "t.jsonl").open()) if event["probe"].endswith(":turn")]
    assert sorted((call["args"]["number"], call["ret"]) for call in calls) == [(n, n) for n in range(1, 16)]
    assert not any("goroutine" in call for call in calls)


@WAYS
@ENGINES
def test_a_graph_does_not_nest_fibers_in_one_another(engine: str, way: str, tmp_path: Path) -> None:
    check(SONDE, "graph", "user:turn", "-l", "user:switch_to,user:idle", "--engine", engine, "-o", tmp_path / "g.jsonl",
          build("fibers.c", "-O0", "-g"), way, "5")
    calls = [json.loads(line) for line in (tmp_path / "g.jsonl").read_text().splitlines()]
    assert [(call["function"], call["depth"]) for call in calls] == [("switch_to", 1), ("turn", 0)] * 15
    assert len({call["fiber"] for call in calls}) >= 5
