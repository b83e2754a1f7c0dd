"""Names that are not plain entries of a symbol table: Go's own table, compressed symbols, generics, nested functions
and overloads."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest
from harness import FAILURE, SONDE, WORKLOADS, Word, build, check, function_symbols, needs_bpf, sonde, stated_calls

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def counted(probe: str, *command: Word) -> tuple[int, Counter[str]]:
    """What sonde counts, and what the workload states."""
    done = sonde("stat", "-x,", "-e", probe, "--", *command)
    assert done.returncode == 0, done.stderr
    rows = [line.split(",") for line in done.stderr.splitlines() if ",user:" in line or ',"user:' in line]
    return sum(int(row[0]) for row in rows), stated_calls(done.stdout)


def sampled_functions(folder: Path, *command: Word) -> Counter[str]:
    """The innermost function of each sample, with a sample for each page fault."""
    check(SONDE, "record", "-e", "page-faults:u", "-c", "1", "-o", folder / "perf.data", "--", *command)
    lines = check(SONDE, "report", folder / "perf.data", "--no-inline", "--format", "jsonl").splitlines()
    return Counter(json.loads(line)["stack"][0]["function"] for line in lines)


@needs_bpf
@pytest.mark.parametrize("mode", ["exe", "pie"])
def test_a_stripped_go_program_has_the_functions_of_the_original(mode: str, tmp_path: Path) -> None:
    check("go", "build", "-buildmode", mode, "-o", tmp_path / "full", WORKLOADS / "hashing.go")
    check("strip", "-o", tmp_path / "bare", tmp_path / "full")
    own = {name for name, _ in function_symbols(tmp_path / "full") if name.startswith(("main.", "crypto/sha256."))}
    listed = check(SONDE, "list", f"user:{tmp_path}/bare:*")
    assert "crypto/sha256.block.abi0" in own and all(f"bare:{name}" in listed for name in own)
    calls, stated = counted("user:main.leaf", tmp_path / "bare", "3")
    assert calls == stated["main.leaf"]


@pytest.fixture
def with_compressed_symbols(tmp_path: Path) -> Path:
    built = build("namesakes.c", "-O1")
    check("objcopy", "--only-keep-debug", built, tmp_path / "names")
    check("xz", tmp_path / "names")
    check("objcopy", "--strip-all", "--add-section", f".gnu_debugdata={tmp_path}/names.xz", built, tmp_path / "app")
    return tmp_path / "app"


def test_compressed_symbols_are_probed(with_compressed_symbols: Path) -> None:
    calls, stated = counted("user:touch", with_compressed_symbols)
    assert calls == stated["touch"]


@needs_root
def test_compressed_symbols_name_samples(with_compressed_symbols: Path, tmp_path: Path) -> None:
    assert sampled_functions(tmp_path, with_compressed_symbols)["touch"] >= 8


def test_damaged_compressed_symbols_are_passed_over(with_compressed_symbols: Path, tmp_path: Path) -> None:
    (tmp_path / "cut").write_bytes((tmp_path / "names.xz").read_bytes()[:200])
    check("objcopy", "--update-section", f".gnu_debugdata={tmp_path}/cut", with_compressed_symbols)
    done = sonde("stat", "-e", f"user:{with_compressed_symbols}:touch", with_compressed_symbols)
    assert done.returncode == FAILURE and "without stripping" in done.stderr


def test_nested_functions_answer_to_their_name_and_stay_apart(tmp_path: Path) -> None:
    program = build("namesakes.c", "-O1", "-g")
    done = sonde("trace", "-e", "user:visit", "--", program)
    stated = stated_calls(done.stdout)
    assert done.stderr.count("(by=") == stated["first_visit"]
    assert done.stderr.count("(factor=") == stated["second_visit"]
    check(SONDE, "profile", "-o", tmp_path / "out.json", "--", program)
    rows = json.loads((tmp_path / "out.json").read_text())["functions"]
    assert sorted(row["calls"] for row in rows if row["name"].startswith("visit")) == sorted(
        [stated["first_visit"], stated["second_visit"]])


@pytest.mark.parametrize("mangling", [[], ["-Csymbol-mangling-version=v0"]], ids=str)
def test_a_generic_name_covers_its_rust_instances(mangling: list[str]) -> None:
    program = build("generics.rs", "-Copt-level=1", *mangling, compiler="rustc")
    for name in ("generics::weigh", "generics::Stack::push", "generics::Plain::poke"):
        calls, stated = counted(f"user:{name}", program)
        assert calls == stated[name]


@needs_root
def test_overloads_are_frames_of_their_own(tmp_path: Path) -> None:
    found = sampled_functions(tmp_path, build("overloads.cc", "-O1", "-g"))
    assert (found["fill(char*)"], found["fill(long*)"], found["fill_once"]) == (3, 5, 7)
    chosen = check(SONDE, "report", tmp_path / "perf.data", "--symbols", "fill", "--format", "jsonl")
    assert len(chosen.splitlines()) == 3 + 5


@needs_root
def test_a_function_without_a_name_is_one_frame(tmp_path: Path) -> None:
    built = build("overloads.cc", "-O1", "-g")
    check("strip", "-o", tmp_path / "app", built)
    start = next(address for name, address in function_symbols(built) if "fill_once" in name)
    assert sampled_functions(tmp_path, tmp_path / "app")[f"app+{start:#x}"] == 7
