"""A function that is named outright is counted wherever the compiler has put it, and each call once."""

import re

import pytest
from harness import build, check, needs_bpf, profile_unharmed, sonde

ENGINES = pytest.mark.parametrize("engine", ["hooks", pytest.param("uprobes", marks=needs_bpf)])


@ENGINES
@pytest.mark.parametrize("options", [[], ["--calls-only"], ["--calls-only", "--tree"]], ids=str)
@pytest.mark.parametrize("compiler, flags", [("gcc", []), ("gcc", ["-fcf-protection=full"]), ("clang", [])])
def test_every_copy_is_counted(compiler: str, flags: list[str], options: list[str], engine: str) -> None:
    program = build("inlining.c", "-O2", "-g", *flags, compiler=compiler)
    assert compiler != "gcc" or "split.part" in check("nm", program)
    profiled = profile_unharmed([*options, "--engine", engine, "-e", "partly,split,front"], program)
    profiled.assert_stated_calls()
    assert "inlined_copies" not in profiled.result["losses"] and "partly is inlined at 2 places" in profiled.notes


def test_the_tail_keeps_its_time() -> None:
    row = profile_unharmed(["-e", "split"], build("inlining.c", "-O2", "-g")).row("split")
    assert (row["calls"], row["untimed_calls"]) == (120, 60) and row["total_ns"] >= 30_000_000


@needs_bpf
def test_a_script_counts_each_call_once() -> None:
    done = sonde("run", "-c", build("inlining.c", "-O2", "-g"), "-e",
                 'global n; probe process.function("split") { n++ } probe end { println("seen ", n) }')
    assert re.findall(r"^(?:calls split|seen) (\d+)$", done.stdout, re.MULTILINE) == ["120", "120"]


def test_copies_that_a_filter_cannot_see_are_reported() -> None:
    profiled = profile_unharmed(["-e", "partly", "--filter", "value >= 0"], build("inlining.c", "-O2", "-g"))
    assert profiled.calls["partly"] == 1 and profiled.result["losses"] == {"inlined_copies": 2}


def test_a_function_that_is_only_inlined_says_so() -> None:
    done = sonde("profile", "-e", "user:wholly", build("inlining.c", "-O2", "-g"))
    assert done.returncode == 1 and "exists only inlined" in done.stderr
