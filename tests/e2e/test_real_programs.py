"""Real programs give the same output with every function hooked."""

import os
import re
from collections import Counter
from pathlib import Path

import pytest
from harness import WORKLOADS, build, check, profile, profile_unharmed, run, stated_calls

PYTHON = "/usr/bin/python3"
SELECTIONS = pytest.mark.parametrize(
    "options", [[], ["-e", "user:*,user:lib*:*"]], ids=["default", "with_runtimes"]
)


def without_durations(text: str) -> str:
    return re.sub(r"in \d+\.\d+s", "", text)


@SELECTIONS
@pytest.mark.parametrize(
    "suites",
    [
        ["test_dict", "test_re", "test_exceptions", "test_generators", "test_zlib", "test_struct"],
        ["test_threading_local", "test_queue", "test_popen", "test_contextlib", "test_json"],
    ],
    ids=["core", "threads_and_processes"],
)
def test_cpython_test_suite(suites: list[str], options: list[str], tmp_path: Path) -> None:
    command = [PYTHON, "-m", "unittest", *(f"test.{suite}" for suite in suites)]
    untraced = run(*command, cwd=tmp_path)
    profiled = profile(options, *command, cwd=tmp_path)
    ran = re.search(r"Ran (\d+) tests", untraced.stderr)
    assert ran and int(ran[1]) > 100
    assert (profiled.done.returncode, profiled.done.stdout) == (untraced.returncode, untraced.stdout)
    assert without_durations(profiled.done.stderr).startswith(without_durations(untraced.stderr))
    assert profiled.calls["_PyEval_EvalFrameDefault"] > 0


@SELECTIONS
def test_git(options: list[str], tmp_path: Path) -> None:
    script = """
        set -e; rm -rf repo; git init -q -b main repo; cd repo
        for i in 1 2 3 4 5; do seq $i 7 5000 > file$((i % 2)); git add .; git commit -qm "change $i"; done
        git gc -q; git log --stat -p; git blame file1 | tail; git grep -c 7; git fsck
    """
    identity = {"NAME": "Test", "EMAIL": "test@example.org", "DATE": "2020-01-01T00:00:00Z"}
    environment = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in identity.items()}
    environment |= {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}
    profiled = profile_unharmed(options, "sh", "-c", script, cwd=tmp_path, env=environment)
    assert profiled.calls["deflate"] > 0 and profiled.result["losses"] == {}


@SELECTIONS
def test_sqlite(options: list[str]) -> None:
    statements = """
        create table t as with recursive n(i) as (select 1 union all select i + 1 from n where i < 20000)
            select i, printf('%x', i * i) as text, i / 7.0 as ratio from n;
        create index by_text on t(text);
        select substr(text, 1, 2), count(*), sum(ratio) from t group by 1 order by 2 desc, 1;
    """
    profiled = profile_unharmed(options, "sqlite3", ":memory:", statements)
    assert profiled.calls["sqlite3_step"] > 200 and profiled.result["losses"] == {}


@SELECTIONS
def test_cc1plus(options: list[str]) -> None:
    profiled = profile_unharmed(options, "g++", "-O2", "-S", "-o", "-", WORKLOADS / "shapes.cc")
    assert sum(row["calls"] for row in profiled.result["functions"] if row["object"] == "cc1plus") > 1_000_000


@SELECTIONS
@pytest.mark.parametrize("flags", [[], ["-O"]], ids=["debug", "optimised"])
def test_rust_catches_panics(flags: list[str], options: list[str]) -> None:
    profile_unharmed(options, build("panics.rs", *flags, compiler="rustc")).assert_stated_calls()


def test_unoptimised_rust_has_its_arguments_in_registers_at_the_entry() -> None:
    # Each depth below 50 is descended from once, and so is 3.
    options = ["-e", "user:panics::descend", "--filter", "depth == 2"]
    assert profile_unharmed(options, build("panics.rs", "-g", compiler="rustc")).calls["panics::descend"] == 48 + 1


@pytest.mark.parametrize("stripping", ["none", "symbols"])
def test_static_rust_catches_panics(stripping: str) -> None:
    program = build("panics.rs", "-O", "-Ctarget-feature=+crt-static", f"-Cstrip={stripping}", compiler="rustc")
    profiled = profile_unharmed([], program)
    assert stated_calls(profiled.done.stdout)["panics::descend"] in profiled.calls.values()


@pytest.mark.parametrize("options", [[], ["--calls-only"]], ids=str)
def test_a_stripped_static_shell_returns_from_its_signal_handler(options: list[str]) -> None:
    assert profile_unharmed(options, "busybox", "sh", "-c", "(true); /bin/echo one | cat; echo two").calls


def test_shell_wrapper_in_front_of_python(tmp_path: Path) -> None:
    wrapper = tmp_path / "python3"
    wrapper.write_text(f'#!/usr/bin/env bash\nexec env -i "$(readlink -f {PYTHON})" "$@"\n')
    wrapper.chmod(0o755)
    profiled = profile_unharmed([], wrapper, "-c", "import zlib\nfor _ in range(321): zlib.adler32(b'x')")
    assert profiled.calls["adler32"] == 321


def callgrind_calls(path: Path) -> Counter[str]:
    calls: Counter[str] = Counter()
    for name, count in re.findall(r"^cfn=(.*)\ncalls=(\d+)", path.read_text(), re.MULTILINE):
        calls[name.split("'")[0]] += int(count)
    return calls


def test_counts_agree_with_callgrind(tmp_path: Path) -> None:
    query = "with n(i) as (values(1) union select i + 1 from n where i < 999) select * from n"
    command = ["sqlite3", ":memory:", query]
    output = tmp_path / "callgrind.out"
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "LD_BIND_NOW": "1"}
    check("valgrind", "--tool=callgrind", "--compress-strings=no", f"--callgrind-out-file={output}", *command,
          env=environment)
    expected = {name: count for name, count in callgrind_calls(output).items() if name.startswith("sqlite3")}
    calls = profile_unharmed([], *command, env=environment).calls
    assert len(expected) > 100
    assert {name: calls[name] for name in expected} == expected


def test_go_library_is_left_alone(tmp_path: Path) -> None:
    (tmp_path / "main.go").write_text(
        'package main\n// #include <stdlib.h>\nimport "C"\nimport "runtime"\n'
        "func deep(n int) int { if n == 0 { runtime.GC(); return int(C.abs(-1)) }; return deep(n-1) + 1 }\n"
        "//export Grow\nfunc Grow(n C.int) C.int { return C.int(deep(int(n))) }\nfunc main() {}\n"
    )
    check("go", "build", "-buildmode=c-shared", "-o", "libgrow.so", "main.go", cwd=tmp_path)
    script = "import ctypes; print(ctypes.CDLL('./libgrow.so').Grow(50000))"
    profiled = profile_unharmed(["-e", "user:*:*"], PYTHON, "-c", script, cwd=tmp_path)
    assert profiled.done.stdout == "50001\n" and "Go code" in profiled.skipped["main.deep"]
