"""sonde callers and trace -k, against the paths that the workload states."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
from harness import FAILURE, SONDE, USAGE_ERROR, as_nobody, check, needs_bpf, run, sonde
from stacks import path_of, program, stacks_in_folded, stacks_in_json, stated_stacks

both_engines = pytest.mark.parametrize("engine", ["hooks", pytest.param("uprobes", marks=needs_bpf)])


@both_engines
@pytest.mark.parametrize("compiler, flags", [
    ("gcc", "-O2 -g -fomit-frame-pointer"), ("gcc", "-O0 -g -no-pie"), ("clang", "-O2 -g")])
def test_every_stack_is_whole_and_counted(engine: str, compiler: str, flags: str, tmp_path: Path) -> None:
    output = tmp_path / "stacks.json"
    done = sonde("callers", "user:probed", "--engine", engine, "--weight", "bytes", "-o", output,
                 program(*flags.split(), compiler=compiler))
    assert done.returncode == 0, done.stderr
    assert stacks_in_json(output) == stated_stacks(done.stdout)
    assert stacks_in_json(output, "weight") == stated_stacks(done.stdout, 2)
    assert json.loads(output.read_text())["losses"].keys() <= {"late_processes"}


@both_engines
def test_a_filter_and_a_weight_of_the_result(engine: str, tmp_path: Path) -> None:
    output = tmp_path / "stacks.folded"
    done = sonde("callers", "user:probed", "--engine", engine, "--filter", "retval == 200", "--weight", "retval",
                 "-o", output, program())
    assert stacks_in_folded(output.read_text()) == {
        path: 2 * size for path, size in stated_stacks(done.stdout, 2).items() if path.endswith("left")}


@needs_bpf
@pytest.mark.parametrize("probe", ["syscall:getsid", "syscalls:sys_enter_getsid"])
def test_callers_of_a_system_call(probe: str, tmp_path: Path) -> None:
    done = sonde("callers", probe, "-o", tmp_path / "stacks.json", program())
    assert stacks_in_json(tmp_path / "stacks.json") == stated_stacks(done.stdout)


@both_engines
def test_a_stack_that_cannot_be_finished_says_so(engine: str, tmp_path: Path) -> None:
    output = tmp_path / "stacks.json"
    for words, ending in [(["deep", "5000"], "descend;descend;left"), (["generated"], "*;left")]:
        done = sonde("callers", "user:probed", "--engine", engine, "-o", output, program(), *words)
        (path,) = stacks_in_json(output)
        assert path.startswith("[truncated];") and path.endswith(ending)
        assert json.loads(output.read_text())["losses"] == {"truncated_stacks": 1} and "1 stack" in done.stderr


@both_engines
def test_a_deep_stack(engine: str, tmp_path: Path) -> None:
    sonde("callers", "user:probed", "--engine", engine, "-o", tmp_path / "stacks.json", program(), "deep", "400")
    assert stacks_in_json(tmp_path / "stacks.json") == {"*;main;" + "descend;" * 401 + "left": 1}


def test_the_tree() -> None:
    done = sonde("callers", "probed", "--depth", "1", "--min-percent", "1", program())
    stated = stated_stacks(done.stdout)
    total = sum(stated.values())
    by_left = sum(calls for path, calls in stated.items() if path.endswith("left"))
    assert f"{total} calls of user:probed from {len(stated)} stacks" in done.stderr
    assert [line.split() for line in done.stderr.splitlines() if "%" in line] == [
        ["100.0%", str(total), "probed", "stacks"],
        [f"{100 * by_left / total:.1f}%", str(by_left), "|-", "left", "..."],
        [f"{100 * 100 / total:.1f}%", "100", "|-", "folded_in", "(inlined)", "..."],
        [f"{100 * 3 / total:.1f}%", "3", "`-", "(3", "more)"]]


def test_a_real_program_fits_a_screen_without_root(public_folder: Path) -> None:
    done = run(shutil.copy(SONDE, public_folder), "callers", "malloc", "--weight", "arg1", "--",
               "/usr/bin/python3", "-c", "import json", **as_nobody())
    assert done.returncode == 0 and len(done.stderr.splitlines()) <= 50
    assert "calls of user:malloc" in done.stderr and "truncated" not in done.stderr


def test_pprof_reads_back(tmp_path: Path) -> None:
    saved = tmp_path / "stacks.pb.gz"
    done = sonde("callers", "user:probed", "-o", saved, program())
    assert stacks_in_folded(check(SONDE, "report", saved, "--format", "folded")) == stated_stacks(done.stdout)
    total = sum(stated_stacks(done.stdout).values())
    assert f"{total} calls of user:probed" in check(SONDE, "report", saved)
    assert re.search(rf"^ *{total} +100% .* probed$", check("go", "tool", "pprof", "-top", saved), re.MULTILINE)


@pytest.mark.parametrize("words", [
    ["--engine", "hooks", "-e", "user:probed"],
    pytest.param(["--engine", "uprobes", "-e", "user:probed"], marks=needs_bpf),
    pytest.param(["-e", "getsid"], marks=needs_bpf)], ids=["hooks", "uprobes", "syscall"])
def test_trace_gives_each_event_its_stack(words: list[str], tmp_path: Path) -> None:
    built = program("-O2")
    done = sonde("trace", "-k", *words, "-o", tmp_path / "trace.jsonl", built)
    events = [json.loads(line) for line in (tmp_path / "trace.jsonl").read_text().splitlines()]
    found = Counter(path_of(frame["function"] for frame in reversed(event["stack"]))
                    for event in events if "stack" in event)
    expected = stated_stacks(done.stdout.replace(";folded_in", ""))
    if "uprobes" in words:  # They reach a new process a moment late.
        del found["*;main;paths;in_child;left"], expected["*;main;paths;in_child;left"]
    assert found == expected
    assert f" > {built}(growing+0x" in sonde("trace", "-k", *words, built).stderr


@pytest.mark.parametrize("words, status, message", [
    ("", USAGE_ERROR, "no probe"),
    ("-- true", USAGE_ERROR, "no probe"),
    ("malloc", USAGE_ERROR, "no command"),
    ("-e malloc true", USAGE_ERROR, "the probe is the first word"),
    ("malloc --min-percent 101 true", USAGE_ERROR, "from 0 to 100"),
    ("malloc --depth 2 -o stacks.json true", USAGE_ERROR, "--depth shapes the tree"),
    ("malloc -o stacks.csv true", USAGE_ERROR, "use .json"),
    ("user:libc:malloc --weight sise true", FAILURE, "sise"),
])
def test_mistakes(words: str, status: int, message: str, tmp_path: Path) -> None:
    done = sonde("callers", *words.split(), cwd=tmp_path)
    assert done.returncode == status and message in done.stderr


@needs_bpf
def test_callers_beyond_pages_that_were_never_touched() -> None:
    done = sonde("callers", "syscall:getsid", "--format", "folded", program("-O2"), "roomy")
    assert re.search(r"^_start;.*;main;roomy;probed;.* 1$", done.stderr, re.MULTILINE)
