"""A recording names its code whatever has become of the files, and accounts for every sample."""

import json
import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from harness import SONDE, Word, build, check, sonde, wait_until

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
EACH_FAULT = ["-e", "page-faults:u", "-c", "1"]


@pytest.fixture(autouse=True)
def own_home(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def sampled(*options: Word) -> Counter[str]:
    lines = check(SONDE, "report", "--no-inline", "--format", "jsonl", *options).splitlines()
    return Counter(json.loads(line)["stack"][0]["function"] for line in lines)


@pytest.mark.parametrize("flags", [[], ["-Wl,--build-id=none"]], ids=str)
def test_names_outlast_a_rebuild(flags: list[str]) -> None:
    shutil.copy(build("overloads.cc", "-O1", *flags), "app")
    check(SONDE, "record", *EACH_FAULT, "./app")
    shutil.copy(build("namesakes.c", "-O0", *flags), "app")
    assert sampled()["fill_once"] == 7
    if not flags:
        assert check("perf", "script", "-F", "ip,sym").count("fill_once") == 7
        assert "libc.so" in check("perf", "buildid-cache", "--list")


def test_a_separate_debug_file_is_kept_too() -> None:
    built = build("overloads.cc", "-O1", "-g")
    check("objcopy", "--only-keep-debug", built, "app.debug")
    check("objcopy", "--strip-all", "--add-gnu-debuglink=app.debug", built, "app")
    check(SONDE, "record", *EACH_FAULT, "./app")
    for name in ("app", "app.debug"):
        os.unlink(name)
    assert sampled()["fill_once"] == 7


def test_another_build_without_an_id_is_not_used() -> None:
    shutil.copy(build("overloads.cc", "-O1", "-Wl,--build-id=none"), "app")
    check(SONDE, "record", "-N", *EACH_FAULT, "./app")
    shutil.copy(build("namesakes.c", "-O0", "-Wl,--build-id=none"), "app")
    assert "is another build" in sonde("report").stderr and not Path(".debug").exists()


@pytest.mark.parametrize("fate", ["replaced", "deleted", "memory", "first thread ends"])
def test_a_running_programs_file(fate: str) -> None:
    shutil.copy(build("elusive.c", "-O1"), "app")
    with subprocess.Popen(["./app", fate], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target:
        assert target.stdin and target.stdout and target.stdout.readline() == b"ready\n"
        if fate == "replaced":
            os.rename(shutil.copy(build("namesakes.c", "-O0"), "newer"), "app")
        else:
            os.unlink("app")
        with subprocess.Popen([SONDE, "record", "-g", *EACH_FAULT, "-p", str(target.pid)]) as recorder:
            try:
                wait_until(lambda: "page-faults" in samples_so_far())
            finally:
                target.stdin.close()
        assert recorder.returncode == 0
    assert sampled()["fault"] >= 20


def samples_so_far() -> str:
    return sonde("report", "--format", "jsonl").stdout


def test_a_container_with_its_own_program_and_jit_map() -> None:
    Path("inner").mkdir()
    script = 'mount -t tmpfs none inner && cp "$0" inner/app && cd inner && mount -t tmpfs none /tmp && exec ./app jit'
    words = ["unshare", "--pid", "--fork", "--mount", "sh", "-c", script, str(build("elusive.c", "-O1"))]
    with subprocess.Popen([SONDE, "record", *EACH_FAULT, "--", *words], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as recorder:
        assert recorder.stdin and recorder.stdout and recorder.stdout.readline() == b"ready\n"
        try:
            wait_until(lambda: "[JIT]" in samples_so_far())
        finally:
            recorder.stdin.close()
    found = sampled()
    assert found["fault"] >= 20 and found["made at run time"] >= 1


def test_samples_that_are_lost_at_the_end_are_counted() -> None:
    """The command stops sonde while it runs, so that nothing can follow the loss into the ring."""
    script = 'kill -STOP $PPID; "$0" burst; kill -CONT $PPID'
    done = sonde("record", *EACH_FAULT, "-m", "16", "sh", "-c", script, build("elusive.c", "-O1"))
    for said in (done.stderr, sonde("report").stderr):
        lost = re.search(r"([\d,]+) samples lost", said)
        assert lost and 20_000 <= int(lost[1].replace(",", "")) + sampled().total() < 21_000


def test_a_program_that_is_written_over_in_place() -> None:
    """It shrinks while sonde, which has it mapped, is stopped with samples of it still to read."""
    shutil.copy(build("elusive.c", "-O1", "-static"), "app")
    script = './app idle; kill -STOP $PPID; ./app burst; cp "$0" app; ./app; kill -CONT $PPID'
    words: list[Word] = ["record", "-g", *EACH_FAULT, "-m", "64M", "sh", "-c", script, build("overloads.cc", "-O1")]
    with subprocess.Popen([SONDE, *words], stdin=subprocess.PIPE) as recorder:
        assert recorder.stdin
        try:
            wait_until(lambda: any(Path(".debug").glob("**/app/*/elf")))
        finally:
            recorder.stdin.close()
    assert recorder.returncode == 0 and sampled()["fault"] >= 20
