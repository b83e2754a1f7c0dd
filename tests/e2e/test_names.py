"""Selecting functions, and where their names come from."""

import functools
import http.server
import os
import re
import shutil
import threading
from pathlib import Path

import pytest
from harness import FAILURE, USAGE_ERROR, build, check, function_symbols, profile, profile_unharmed, sonde


def test_default_leaves_out_the_runtimes() -> None:
    objects = {row["object"] for row in profile([], build("exceptions.cc", "-O2")).result["functions"]}
    assert objects == {"exceptions"}


@pytest.mark.parametrize(
    "probes",
    ["user:libc:*", "user:libc.so.6:getppid,user:libc:strspn", "user:getppid,strspn", "user:libc:[gs]??[ps]p*"]
)
@pytest.mark.parametrize("mode", [[], ["--calls-only"]], ids=str)
def test_selects_in_libc(mode: list[str], probes: str) -> None:
    profiled = profile_unharmed([*mode, "-e", probes], build("library_calls.c", "-O2", "-fno-builtin"))
    profiled.assert_stated_calls()
    assert {row["object"] for row in profiled.result["functions"]} == {"libc.so.6"}


@pytest.mark.parametrize(
    "options, expected",
    [
        (["-e", "leaf", "-e", "user:shapes:left"], {"leaf": 40, "left": 10}),
        (["-e", "user:*", "--exclude", "geometry::*,_*,*_*,main,h?stile"], {"leaf": 40, "left": 10, "right": 2}),
        (
            ["-e", "user:geometry::Parser::*"],
            {
                "geometry::Parser::parse(int)": 1,
                "geometry::Parser::parse(char const*)": 2,
                "geometry::Parser::finish": 4,
            },
        ),
        (["-e", "geometry::Parser::parse(int)"], {"geometry::Parser::parse(int)": 1}),
        (["-e", "geometry::convert<int, char>,right"], {"geometry::convert<int, char>": 1, "right": 2}),
        (["-e", "geometry::convert"], {"geometry::convert<int, char>": 1}),
        (["-e", "_ZN8geometry6Parser6finishEv"], {"geometry::Parser::finish": 4}),
    ],
    ids=str,
)
def test_selection(options: list[str], expected: dict[str, int]) -> None:
    assert profile(options, build("shapes.cc", "-O2")).calls == expected


def test_object_by_path(tmp_path: Path) -> None:
    (tmp_path / "link").symlink_to(build("shapes.cc", "-O2"))
    assert profile(["-e", "user:./link:leaf"], build("shapes.cc", "-O2"), cwd=tmp_path).calls == {"leaf": 40}


@pytest.mark.parametrize("probe, status, message", [
    ("laef", FAILURE, "did you mean leaf"),
    ("user:libnothing:f", FAILURE, "no program of the run has loaded libnothing"),
    ("user:getpp*", FAILURE, "user:libc:getpp*"),
    ("user:./shapes:rigth", FAILURE, "did you mean right"),
    ("user:./missing:f", FAILURE, "No such file"),
    ("sched:sched_switch", USAGE_ERROR, "not a function or a system call"),
    ("user:libc:", USAGE_ERROR, "\n  user:libc:\n            ^"),
])
def test_probe_that_matches_nothing(probe: str, status: int, message: str) -> None:
    done = sonde("profile", "-e", probe, "./shapes", cwd=build("shapes.cc", "-O2").parent)
    assert done.returncode == status and message in done.stderr


@pytest.mark.parametrize(
    "linking", [[], ["-fno-plt"], ["-Wl,-z,now,-z,ibtplt"], ["-fno-pie", "-no-pie"], ["-fno-plt", "-O0"]], ids=str
)
@pytest.mark.parametrize("mode", [[], ["--calls-only"]], ids=str)
def test_stripped_program(mode: list[str], linking: list[str], tmp_path: Path) -> None:
    program = build("library_calls.c", "-O2", "-fno-builtin", *linking)
    check("strip", "-o", tmp_path / "bare", program)
    profiled = profile_unharmed(mode, tmp_path / "bare")
    profiled.assert_stated_calls()
    assert profiled.row("getppid")["object"] == "libc.so.6"
    addresses = dict(function_symbols(program))
    assert profiled.calls[f"bare+{addresses['own_function']:#x}"] == 250
    assert profiled.calls[f"bare+{addresses['main']:#x}"] == 1
    assert "bare is stripped" in profiled.notes


def test_ls_names_its_debug_package() -> None:
    profiled = profile_unharmed([], "/bin/ls", "-l", "/usr", env={})
    if "is stripped" not in profiled.notes or not shutil.which("dpkg"):
        pytest.skip("ls has its symbols, or is not from a Debian package")
    assert "coreutils-dbgsym" in profiled.notes
    assert profiled.calls["readdir"] == len(os.listdir("/usr")) + len([".", "..", None])
    assert any(re.fullmatch(r"ls\+0x[0-9a-f]+", name) for name in profiled.calls)


@pytest.mark.parametrize("build_id", ["sha1", "none"])
@pytest.mark.parametrize("folder", [".", ".debug"])
def test_debuglink(folder: str, build_id: str, tmp_path: Path) -> None:
    program = build("library_calls.c", "-O2", "-g", f"-Wl,--build-id={build_id}")
    debug = tmp_path / folder / "bare.debug"
    debug.parent.mkdir(exist_ok=True)
    check("objcopy", "--only-keep-debug", program, debug)
    check("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", program, tmp_path / "bare")
    assert profile([], tmp_path / "bare").calls["own_function"] == 250

    check("objcopy", "--only-keep-debug", build("library_calls.c", "-O0", "-g"), debug)
    of_another_build = profile([], tmp_path / "bare")
    assert "own_function" not in of_another_build.calls and "is stripped" in of_another_build.notes


def test_debug_file_by_build_id() -> None:
    """libc's internal functions are named only in the package libc6-dbg."""
    assert profile(["-e", "user:libc:_int_malloc"], build("exceptions.cc", "-O2")).calls["_int_malloc"] > 0


def test_debuginfod(tmp_path: Path) -> None:
    program = build("library_calls.c", "-O2", "-g", "-Wl,--build-id=0x1234567890abcdef")
    served = tmp_path / "buildid/1234567890abcdef/debuginfo"
    served.parent.mkdir(parents=True)
    check("objcopy", "--only-keep-debug", program, served)
    check("strip", "-o", tmp_path / "bare", program)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=str(tmp_path))
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {
            "DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}",
            "DEBUGINFOD_CACHE_PATH": str(tmp_path / "cache"),
        }
        profiled = profile([], tmp_path / "bare", env=environment)
        server.shutdown()
    assert profiled.calls["own_function"] == 250


def test_ifunc_that_selects_the_vdso_is_listed_as_skipped() -> None:
    skipped = profile(["-e", "user:libc:time,user:gettimeofday"], "true").skipped
    assert set(skipped) == {"time", "gettimeofday"} and all("vDSO" in reason for reason in skipped.values())


def test_exclusion_that_matches_nothing_gets_a_note() -> None:
    assert "did you mean leaf" in profile(["--exclude", "laef"], build("shapes.cc", "-O2")).notes


def test_import_has_one_row_for_all_programs() -> None:
    programs = [build("library_calls.c", level, "-s") for level in ("-O1", "-O2")]
    assert profile([], "sh", "-c", '"$0"; "$1"', *programs).row("getppid")["calls"] >= 2 * 250
