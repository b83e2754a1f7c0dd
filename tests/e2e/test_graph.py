"""sonde graph, for a program's functions. The kernel's are among the guests' cases."""

import json
import re
import shutil
from pathlib import Path

import pytest
from harness import FAILURE, SONDE, USAGE_ERROR, Completed, Word, as_nobody, build, needs_bpf, run, sonde


def graph(*options: Word) -> Completed:
    done = sonde("graph", "user:parse", *options, "--", build("nested.c", "-O0", "-g"))
    assert done.returncode == 0, done.stderr
    return done


def calls_in(done: Completed) -> list[str]:
    return [re.sub(r"  /\* \w+ \*/$", "", line)
            for line in re.findall(r"^ *(?:[\d.]+ us)? \| (.*)$", done.stderr, re.M)]


def stated(done: Completed) -> list[str]:
    return re.findall(r"^line (.*)$", done.stdout, re.MULTILINE)


def bare(lines: list[str]) -> list[str]:
    return [re.sub(r" = -?\d+", "", re.sub(r"\(.*\)", "()", line)) for line in lines]


@pytest.mark.parametrize("engine", ["hooks", pytest.param("uprobes", marks=needs_bpf)])
def test_the_graph_is_what_the_program_did(engine: str) -> None:
    done = graph("--args", "--engine", engine)
    # A call that outlasts a pause in the output is opened and closed on lines of its own.
    assert "\n".join(calls_in(done)).replace("kSlow) {\n  }", "kSlow);").splitlines() == stated(done)


def test_it_needs_no_root(public_folder: Path) -> None:
    programs = [shutil.copy(path, public_folder) for path in (SONDE, build("nested.c", "-O0", "-g"))]
    done = run(programs[0], "graph", "user:parse_line", "--first", "1", programs[1], **as_nobody())
    assert calls_in(done) == ["parse_line() {", "  twice();", "}"]
    assert done.returncode == 0 and len(stated(done)) == 15


def functions_in(*options: Word) -> list[tuple[int, str]]:
    calls = [json.loads(line) for line in graph(*options, "--format", "jsonl").stderr.splitlines() if line[0] == "{"]
    return [(call["depth"], call["function"]) for call in sorted(calls, key=lambda call: int(call["time_ns"]))]


@pytest.mark.parametrize("options, expected", [
    ("--depth 1", "0parse 0parse"),
    ("--depth 2 --first 1", "0parse 1parse_line 1pause_for"),
    ("--first 1 -l twice,user:libc:getsid", "0parse 1twice 1getsid"),
    ("--first 1 -n parse_line", "0parse 1twice 1pause_for"),
    ("--min-time 199ms --first 1 -l pause_for", "0parse 1pause_for"),
    ("--min-time 100s", ""),
])
def test_limits(options: str, expected: str) -> None:
    assert " ".join(f"{depth}{name}" for depth, name in functions_in(*options.split())) == expected


def test_a_summary_merges_only_the_calls_beneath(tmp_path: Path) -> None:
    done = graph("--summary", "-o", tmp_path / "graph.json")
    tree = json.loads((tmp_path / "graph.json").read_text())["tree"]
    lines = bare(stated(done))
    assert {node["name"]: node["calls"] for node in tree} == {
        name: sum(line.strip().startswith(name + "(") for line in lines)
        for name in ("parse", "parse_line", "twice", "pause_for")}
    assert sum(node["self_ns"] for node in tree) == tree[0]["total_ns"] >= 200_000_000
    assert json.loads((tmp_path / "graph.json").read_text())["elapsed_ns"] >= 100_000_000
    assert re.search(r"^ +3 .*s +parse_line\n +3 .*s {5,}twice$", graph("--summary").stderr, re.MULTILINE)


def test_a_call_that_never_ends() -> None:
    done = sonde("graph", "user:libc:exit", "--depth", "1", "sh", "-c", "exec env false")
    assert done.returncode == 1 and calls_in(done) == ["exit();  /* no end was seen */"]


@pytest.mark.parametrize("words, status, message", [
    ("", USAGE_ERROR, "no function"),
    ("user:main", USAGE_ERROR, "no command"),
    ("sched:sched_switch true", USAGE_ERROR, "is no function"),
    ("user:main --min-time 5 true", USAGE_ERROR, "--min-time needs"),
    ("user:main --summary --args true", USAGE_ERROR, "does not apply"),
    ("user:main -o graph.csv true", USAGE_ERROR, "without --summary"),
    ("user:main -l kernel:vfs_read true", USAGE_ERROR, "needs --kernel"),
    ("user:main,kernel:vfs_read true", USAGE_ERROR, "either in the kernel or in a program"),
    ("user:libc:no_such_function true", FAILURE, "no_such_function"),
])
def test_mistakes(words: str, status: int, message: str, tmp_path: Path) -> None:
    done = sonde("graph", *words.split(), cwd=tmp_path)
    assert message in done.stderr
    assert done.returncode == status, done.stderr
