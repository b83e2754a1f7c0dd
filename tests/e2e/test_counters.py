"""perf counters where the kernel's own figures mislead: other processors, privileged programs and clocks."""

import itertools
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from harness import (NOBODY, SONDE, TIMEOUT_SECONDS, Row, Word, as_nobody, build, check, run, sonde, stated_calls,
                     wait_until)

PAGES = 5000

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
needs_two_cpus = pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="needs CPUs 0 and 1")


def toucher() -> Path:
    return build("page_toucher.c", "-O2")


def stat(*words: Word, program: Path = SONDE, **options: Any) -> tuple[dict[str, Row], str]:
    """The rows by event, and the notes."""
    done = run(program, "stat", "--format", "json", *words, **options)
    assert done.returncode == 0, done.stderr
    document = json.loads(done.stderr)
    return {row["event"]: row for row in document["counts"]}, "\n".join(document["notes"])


def processor(folder: Path, files: dict[str, str]) -> dict[str, str]:
    """The environment in which sonde sees these PMUs."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
    return {**os.environ, "PMUS": str(folder), "LD_PRELOAD": str(build("other_processor.c", "-shared", "-fPIC"))}


@pytest.fixture
def hybrid(tmp_path: Path) -> dict[str, str]:
    files: dict[str, str] = {}
    for number, (pmu, cpus) in enumerate([("cpu_core", "0"), ("cpu_lowpower", "1"), ("cpu_atom", "")]):
        files |= {f"{pmu}/type": str(40 + number), f"{pmu}/cpus": cpus, f"{pmu}/format/event": "config:0-7",
                  f"{pmu}/events/mem-loads": "event=0xcd"}
    return processor(tmp_path / "pmus", files)


@needs_root
@needs_two_cpus
def test_each_kind_of_core_counts_only_its_own_time(hybrid: dict[str, str]) -> None:
    # Every made-up counter counts the nanoseconds for which it ran.
    rows, _ = stat("-e", "task-clock,{cycles,instructions},mem-loads,cpu/event=1/", "--",
                   "taskset", "-c", "0,1", toucher(), str(PAGES), "0", "1", "0", env=hybrid)
    kinds = ["cpu_core", "cpu_lowpower"]
    assert list(rows) == ["task-clock", *(f"{kind}/{name}/" for name in ("cycles", "instructions") for kind in kinds),
                          "mem-loads", "cpu/event=1/"]
    for name, row in rows.items():
        assert row["value"] > 0 and row["running_ns"] == row["enabled_ns"], name
    clock_ns = rows["task-clock"]["running_ns"]
    assert sum(rows[f"{kind}/cycles/"]["enabled_ns"] for kind in kinds) == pytest.approx(clock_ns, rel=0.01)
    assert rows["mem-loads"]["enabled_ns"] == pytest.approx(clock_ns, rel=0.01)
    for kind in kinds:
        cycles = rows[f"{kind}/cycles/"]
        assert cycles["rate"] == pytest.approx(cycles["value"] / cycles["enabled_ns"])


@needs_root
@needs_two_cpus
def test_a_kind_of_core_that_was_never_used_counts_zero(hybrid: dict[str, str]) -> None:
    rows, _ = stat("-e", "cpu_core/cycles/,cpu_lowpower/cycles/", "--", "true", env=hybrid,
                   preexec_fn=lambda: os.sched_setaffinity(0, {1}))
    assert rows["cpu_core/cycles/"]["value"] == 0 and rows["cpu_lowpower/cycles/"]["value"] > 0
    assert "CPUs of cpu_atom is online" in sonde("stat", "-e", "cpu_atom/cycles/", "true", env=hybrid).stderr


@needs_root
def test_precise_cycles_where_guests_cannot_be_left_out(tmp_path: Path) -> None:
    amd = processor(tmp_path / "pmus", {"cpu/type": "4"})
    record: list[Word] = ["record", "-o", tmp_path / "perf.data", "-e"]
    assert sonde(*record, "cycles:p", "true", env=amd).returncode == 0
    assert "cannot record cycles:pH" in sonde(*record, "cycles:pH", "true", env=amd).stderr


@pytest.fixture
def open_folder() -> Iterator[Path]:
    """One that any user can reach."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def privileged_toucher(folder: Path, mode: int = 0o2755, owner: int = NOBODY) -> Path:
    program = Path(shutil.copy(toucher(), folder / "privileged"))
    os.chown(program, owner, owner)
    program.chmod(mode)
    if os.statvfs(folder).f_flag & os.ST_NOSUID:
        pytest.skip("the folder for temporary files is mounted nosuid")
    return program


@needs_root
@pytest.mark.parametrize("mode", [0o2755, 0o4755], ids=["setgid", "setuid"])
def test_a_privileged_command_is_counted_and_sampled_in_full(open_folder: Path, mode: int) -> None:
    program = privileged_toucher(open_folder, mode)
    rows, notes = stat("-e", "page-faults", "--", program, str(PAGES))
    assert PAGES <= rows["page-faults"]["value"] < PAGES + 500 and not notes

    recording = open_folder / "perf.data"
    done = sonde("record", "-g", "-e", "page-faults", "-c", "50", "-o", recording, "--", program, str(PAGES))
    assert stated_calls(done.stdout)["privileged"] == 1 and "Note" not in done.stderr
    # Each CPU's event may be short of one sample.
    samples = check("perf", "script", "-i", recording, "-F", "comm,ip,sym").count("touch_first")
    assert PAGES // 50 - (os.cpu_count() or 1) <= samples <= PAGES // 50 + 2
    assert re.search(r"privileged;.*main;touch_first", check(SONDE, "report", recording, "--format", "folded"))


@needs_root
@pytest.mark.parametrize("command", ["stat", "record"])
def test_a_privileged_child_is_joined_again(open_folder: Path, command: str) -> None:
    script = f"read line; CUE=1 {privileged_toucher(open_folder)} {PAGES}; true"
    output = open_folder / "output"
    options = ["-x,"] if command == "stat" else ["-c", "50"]
    words: list[Word] = [SONDE, command, *options, "-e", "page-faults", "-o", output, "sh", "-c", f"echo; {script}"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                          text=True) as tracer:
        assert tracer.stdin and tracer.stdout

        def events() -> int:
            return run("ls", "-l", f"/proc/{tracer.pid}/fd").stdout.count("[perf_event]")

        tracer.stdout.readline()
        before = events()
        print(file=tracer.stdin, flush=True)
        # It has opened each again but the one that watches for survivors, and gone back to waiting in ppoll().
        wait_until(lambda: events() >= 2 * before - 1)
        wait_until(lambda: Path(f"/proc/{tracer.pid}/syscall").read_text().startswith("271 "))
        _, errors = tracer.communicate("\n", timeout=TIMEOUT_SECONDS)
    assert re.search(r"privileged was \w+ only from some milliseconds after the exec.*setgid", errors)
    if command == "stat":
        assert PAGES <= int(output.read_text().splitlines()[-1].split(",")[0]) < PAGES + 1000
    else:
        samples = check("perf", "script", "-i", output, "-F", "ip,sym").count("touch_first")
        assert samples >= PAGES // 50 - (os.cpu_count() or 1)


@needs_root
def test_on_a_large_machine_a_privileged_child_shows_in_the_cpu_time(open_folder: Path) -> None:
    large = {**processor(open_folder / "pmus", {"online": "0-127"}), "ONLINE": str(open_folder / "pmus/online")}
    shell = Path(shutil.copy("/bin/bash", open_folder))
    os.chown(shell, NOBODY, NOBODY)
    shell.chmod(0o2755)
    # The shell spins until its own user time is a fifth of a second.
    spin = "while read -a stat </proc/$$/stat; ((stat[13] < 20)); do for n in {1..999}; do :; done; done"
    _, notes = stat("-e", "task-clock", "sh", "-c", f"{shell} -c '{spin}'; true", env=large)
    assert re.search(r"at least 0\.\d+ s of the command's CPU time was not counted.*setgid", notes)
    assert stat("-e", "task-clock", "sh", "-c", f"bash -c '{spin}'; true", env=large)[1] == ""


def as_a_user(folder: Path) -> dict[str, Any]:
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) != 2:
        pytest.skip("needs a perf_event_paranoid of 2")
    return {"program": Path(shutil.copy(SONDE, folder)), **as_nobody()}


@needs_root
def test_a_user_is_told_of_a_privileged_program(open_folder: Path) -> None:
    program = privileged_toucher(open_folder, 0o4755, 0)
    _, notes = stat("-e", "page-faults", "sh", "-c", f"{program} 1 | grep -q 'privileged 1'", **as_a_user(open_folder))
    assert re.search("privileged was not counted.*setuid.*as root", notes)


def test_a_clock_is_never_said_to_leave_out_the_kernel(open_folder: Path) -> None:
    user = as_a_user(open_folder)
    rows, _ = stat("-e", "task-clock,page-faults", "true", **user)
    assert list(rows) == ["task-clock", "page-faults:u"]
    assert stat("-e", "task-clock", "true", **user)[1] == ""
    assert "task-clock:u is user and kernel time together" in stat("-e", "task-clock:u", "true", **user)[1]


def test_user_time_is_shown_in_the_interval_that_used_it() -> None:
    # A child of the command uses a fifth of a second, and both then wait until a row has shown that.
    child = "import os, sys\nwhile os.times().user < 0.2: sum(range(10000))\nsys.stdin.read()"
    words: list[Word] = [SONDE, "stat", "-I", "20", "-j", "-e", "user_time", "sh", "-c", 'python3 -c "$0"; true', child]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as tracer:
        assert tracer.stdin and tracer.stderr
        total = 0.0
        for line in itertools.islice(tracer.stderr, TIMEOUT_SECONDS * 50):
            total += float(json.loads(line)["counter-value"])
            if total >= 0.19e9:
                break
        assert total >= 0.19e9
        tracer.stdin.close()
        total += sum(float(json.loads(line)["counter-value"]) for line in tracer.stderr)
    assert total < 0.39e9
