"""`sonde stat` on commands and processes that the tests start. The whole system is counted in tests/guest."""

import csv
import io
import json
import os
import re
import signal
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

from harness import SONDE, TIMEOUT_SECONDS, Word, build, check, needs_tracepoints, run, sonde, stated_calls

GETPPID = "syscalls:sys_enter_getppid"


def events() -> Path:
    return build("events.c", "-O2")


def probed() -> Path:
    return build("probed.c", "-O2", "-g")


def stat(*words: Word, **options: Any) -> tuple[dict[str, Any], Counter[str]]:
    """The JSON document, and the numbers that the workload stated."""
    done = sonde("stat", "--format", "json", *words, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stderr), stated_calls(done.stdout)


def values(document: dict[str, Any]) -> list[tuple[str, Any]]:
    return [(row["event"], row["value"]) for row in document["counts"]]


def shape(text: str) -> list[str]:
    """A layout without its numbers and spacing. A wide number leaves no room for the blank before it."""
    text = re.sub(r"\d+(\.\d+)?", " N", re.sub(r"[KMG]/sec", " /sec", text))
    return [" ".join(line.split()) for line in text.strip().splitlines()]


@needs_tracepoints
@pytest.mark.parametrize("flags", ["", "-x,", "-j", "-r2", "-r2 -x;", "-r2 -j", "-I60000", "-I60000 -x,", "-I60000 -j"])
def test_layout_is_perfs(flags: str) -> None:
    # perf prints no interval if the command ends before it has begun to wait.
    command = ["sh", "-c", '"$0" family 10; sleep 0.3', str(events())] if "-I" in flags else [
        str(events()), "family", "10"]
    words = ["stat", *flags.split(), "-e", f"task-clock,{GETPPID}", "--", *command]
    assert shape(sonde(*words).stderr) == shape(run("perf", *words).stderr)


@needs_tracepoints
def test_columns_are_where_perf_has_them() -> None:
    words = ["stat", "-e", GETPPID, "--", str(events()), "family", "4000"]
    ours, theirs = (done.stderr.splitlines()[:4] for done in (sonde(*words), run("perf", *words)))
    assert ours == [line.rstrip() for line in theirs]


@needs_tracepoints
@pytest.mark.parametrize("flags", ["", "-d", "-ddd"])
def test_default_events_are_perfs(flags: str) -> None:
    def supported(text: str) -> dict[str, bool]:
        return {row[2]: row[0] != "<not supported>" for row in csv.reader(io.StringIO(text)) if row[2]}

    tools = (str(SONDE), "perf")
    ours, theirs = (supported(run(tool, "stat", "-x,", *flags.split(), "true").stderr) for tool in tools)
    # On some processors perf adds its vendor's top-down events.
    assert ours == {name: works for name, works in theirs.items() if "topdown" not in name and "slots" not in name}


@needs_tracepoints
def test_counts_equal_perfs_and_the_workloads() -> None:
    command = [str(events()), "family", "1000"]
    document, stated = stat("-e", f"{GETPPID},syscall:getppid,getppid%return", "--", *command)
    assert [value for _, value in values(document)] == [stated["getppid"]] * 3
    assert "taking getppid%return for syscall:getppid%return" in document["notes"]
    theirs = run("perf", "stat", "-x,", "-e", "raw_syscalls:sys_enter", "ls", "/").stderr.split(",")[0]
    assert values(stat("-e", "raw_syscalls:sys_enter", "ls", "/")[0]) == [("raw_syscalls:sys_enter", int(theirs))]


@needs_tracepoints
def test_no_inherit() -> None:
    document, stated = stat("-i", "-e", GETPPID, events(), "family", "30")
    assert values(document) == [(GETPPID, stated["own_getppid"])]


@needs_tracepoints
def test_a_filter_binds_to_the_event_before_it(tmp_path: Path) -> None:
    write = "syscalls:sys_enter_write"
    document, stated = stat("-e", write, "--filter", "count == 777", "-e", write, "-e", "syscall:write",
                            "--filter", "count < 777", "--filter", "fd > 2", events(), "writes", "9", cwd=tmp_path)
    assert [value for _, value in values(document)] == [
        stated["marked"], stated["file_writes"] + 1, stated["file_writes"] - stated["marked"]]


@needs_tracepoints
def test_intervals_add_up_and_the_last_is_partial() -> None:
    document, stated = stat("-I", "70", "-e", f"{GETPPID},user:libc:strdup", events(), "paced", "30")
    totals: Counter[str] = Counter()
    for event, value in values(document):
        totals[event] += value
    assert totals == {GETPPID: stated["getppid"], "user:libc:strdup": stated["getppid"]}
    times = [row["time_s"] for row in document["counts"][::2]]
    assert len(times) > 1 and times == sorted(set(times))


def test_intervals_can_be_read_as_they_come() -> None:
    with subprocess.Popen([SONDE, "stat", "-I", "20", "-j", "-e", "user:handle", "sh", "-c", f"{probed()}; exec cat"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdin and process.stdout and process.stderr
        expected = next(int(line.split()[2]) for line in process.stdout if line.startswith("calls handle"))
        seen = 0.0
        while seen < expected:
            seen += float(json.loads(process.stderr.readline())["counter-value"])
        process.stdin.close()
        process.stderr.read()
    assert (seen, process.returncode) == (expected, 0)


# The limits are long enough for the hooks to be placed, also by a sanitized sonde on a busy machine.
@pytest.mark.parametrize("limit", [("-I", "700", "--interval-count", "3"), ("--duration", "2"), ("--timeout", "2000")])
def test_a_limit_ends_the_command(limit: tuple[str, ...]) -> None:
    document, _ = stat(*limit, "-e", "user:libc:malloc", "sleep", str(2 * TIMEOUT_SECONDS))
    assert len(document["counts"]) == (3 if "-I" in limit else 1)


@needs_tracepoints
def test_running_process_by_thread(tmp_path: Path) -> None:
    stated = stated_calls(check(events(), "cued", cwd=tmp_path))
    pid = (tmp_path / "pid").read_text()
    document, _ = stat("-p", pid, "--per-thread", "-e", GETPPID, "sh", "-c", "echo >go; cat finished", cwd=tmp_path)
    assert [(row["thread"].split("-")[0], row["value"]) for row in document["counts"]] == [
        *((name, stated[name]) for name in ("worker2", "worker1", "worker0")), ("events", 0)]


@needs_tracepoints
@pytest.mark.parametrize("flag, file, share", [("-p", "pid", "getppid"), ("-t", "tid", "worker1")])
def test_the_run_ends_with_the_task(tmp_path: Path, flag: str, file: str, share: str) -> None:
    stated = stated_calls(check(events(), "cued", cwd=tmp_path))
    with subprocess.Popen([SONDE, "stat", flag, (tmp_path / file).read_text(), "-I", "20", "-x,", "-e", GETPPID],
                          stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        lines = [process.stderr.readline()]
        check("sh", "-c", "echo >go; cat finished", cwd=tmp_path)
        lines += process.stderr.readlines()
    assert (sum(int(line.split(",")[1]) for line in lines), process.returncode) == (stated[share], 0)


def test_functions_of_a_command_and_its_children() -> None:
    document, stated = stat("-e", "handle,user:probed:main", "sh", "-c", f"{probed()}; {probed()} | cat")
    assert values(document) == [("user:handle", stated["handle"]), ("user:probed:main", 2)]


def test_a_wildcard_has_a_row_for_each_match_that_fired() -> None:
    document, stated = stat("-e", "user:probed:[hm]*,user:libc:getpwnam*", probed())
    assert values(document) == [
        ("user:probed:handle", stated["handle"]), ("user:probed:main", 1), ("user:libc:getpwnam*", 0)]


@needs_tracepoints
def test_a_wildcard_of_tracepoints_too() -> None:
    document, stated = stat("-e", "syscalls:sys_enter_getp[pg]id,syscall:wait[4i]*", events(), "family", "5")
    assert values(document) == [(GETPPID, stated["getppid"]), ("syscall:wait4", 1)]


def test_functions_by_thread(tmp_path: Path) -> None:
    document, stated = stat("--per-thread", "-e", "user:call_getppid", build("events.c", "-O0"), "family", "5")
    assert [row["value"] for row in document["counts"]] == [1] * (stated["getppid"] // stated["own_getppid"])
    assert len({row["thread"] for row in document["counts"]}) == 3


def test_repeats_give_the_mean_and_its_error(tmp_path: Path) -> None:
    # One run of the workload, then two, then three.
    script = f"echo >>runs; for i in $(seq $(wc -l <runs)); do {probed()}; done"
    document, stated = stat("-r", "3", "-e", "user:main", "-e", "user:handle", "sh", "-c", script, cwd=tmp_path)
    row = document["counts"][1]
    assert (document["runs"], row["value"]) == (3, stated["handle"] / 3)
    assert row["spread_percent"] == pytest.approx(100 * (1 / 3 ** 0.5) / 2)


def test_each_repeat_gets_the_callers_streams_limits_and_signals() -> None:
    script = "ulimit -Sn; grep -E 'SigIgn|SigBlk' /proc/self/status"
    limited = ["prlimit", "--nofile=200:"]
    done = run(*limited, SONDE, "stat", "-r", "2", "-e", "user:libc:malloc", "sh", "-c", script)
    assert done.stdout == 2 * check(*limited, "sh", "-c", script)


def test_endless_repeats_stop_at_ctrl_c() -> None:
    with subprocess.Popen([SONDE, "stat", "-r", "0", "-e", "user:handle", probed()], text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout
        runs = (line for line in process.stdout if line.startswith("calls handle"))
        calls = [next(runs).split()[2] for _ in range(3)][0]
        process.send_signal(signal.SIGINT)
        errors = process.communicate()[1]
    assert re.search(rf"\(\d+ runs\):\n\n +{calls} +user:handle\n", errors)


def test_files(tmp_path: Path) -> None:
    for name in ("a.csv", "a.json", "a.jsonl", "a.txt"):
        stated = stated_calls(check(SONDE, "stat", "-e", "user:handle", "-o", tmp_path / name, probed()))
    check(SONDE, "stat", "-e", "user:main", "--append", "-o", tmp_path / "a.csv", probed())
    calls = stated["handle"]
    with (tmp_path / "a.csv").open() as table:
        assert [(row["event"], int(row["value"])) for row in csv.DictReader(table)] == [
            ("user:handle", calls), ("user:main", 1)]
    assert values(json.loads((tmp_path / "a.json").read_text())) == [("user:handle", calls)]
    assert float(json.loads((tmp_path / "a.jsonl").read_text())["counter-value"]) == calls
    text = (tmp_path / "a.txt").read_text()
    assert re.match(rf"# started on .*\n\n\n Performance .*\n\n +{calls} +user:handle", text)


def test_digits_are_grouped_as_the_locale_does(tmp_path: Path) -> None:
    check("localedef", "-i", "de_DE", "-f", "UTF-8", tmp_path / "de_DE.UTF-8")
    german = {**os.environ, "LOCPATH": str(tmp_path), "LC_ALL": "de_DE.UTF-8"}
    words = ["-e", "user:libc:syscall", str(events()), "family", "1000"]
    assert " 3.000 " in sonde("stat", *words, env=german).stderr
    assert " 3000 " in sonde("stat", "--no-big-num", *words, env=german).stderr
    assert sonde("stat", "-x,", *words, env=german).stderr.startswith("3000,")


def test_a_hostile_thread_name_stays_text(tmp_path: Path) -> None:
    name = tmp_path / '=a,"\x1b[2J'
    name.symlink_to(probed())
    words = ["stat", "--per-thread", "-e", "user:handle"]
    assert "\x1b" not in sonde(*words, name).stderr
    assert next(csv.reader([sonde(*words, "-x,", name).stderr]))[0].startswith("'=a,\"\\x1b[2J-")
    assert json.loads(sonde(*words, "-j", name).stderr)["thread"].startswith(name.name)


def test_the_status_is_the_commands() -> None:
    words = ["stat", "-e", "user:libc:malloc"]
    assert sonde(*words, "sh", "-c", "exit 7").returncode == 7
    assert sonde(*words, "no-such-command").returncode == 127
    killed = sonde(*words, "sh", "-c", "kill -SEGV $$")
    assert killed.returncode == 139 and "killed by signal 11" in killed.stderr


def test_what_cannot_be_counted_is_not_shown_as_zero() -> None:
    done = sonde("stat", "-e", "user:weigh,user:libc:time", probed())
    assert done.returncode == 1
    assert re.search(r"<not counted> +user:weigh\n +<not counted> +user:libc:time", done.stderr)
    assert "it exists only inlined" in done.stderr and "vDSO" in done.stderr


@pytest.mark.parametrize("words, status, message", [
    ("-e cs,,cs true", 2, "a probe is missing here\n  cs,,cs\n     ^"),
    ("-e {cs,faults true", 2, "never closed\n  {cs,faults\n  ^"),
    ("-e cylces true", 1, "did you mean cycles?"),
    ("-e cycles:p true", 1, "the modifier 'p' does not apply to counting"),
    ("-e syscall:send true", 1, "did you mean sendto, sendmsg?"),
    ("-e syscall:%netwrk true", 1, "there are %file"),
    ("-e nopmu/a=1/ true", 1, "no PMU called nopmu"),
    ("-e task-clock --filter pid>1 true", 1, "task-clock is a counter with no single events"),
    ("--filter a>1 -e cs true", 2, "an -e before it"),
    ("-A true", 2, "needs -a or -C"),
    ("-p 1 -C 0", 2, "cannot be given with"),
    ("-p 1,x", 2, "not 'x'"),
    ("-p 2147483647 -e cs", 1, "there is no process 2147483647"),
    ("--per-thread -e cs true", 1, "--per-thread needs -p, -t or -a"),
    ("--interval-count 2 true", 2, "needs -I"),
    ("-r 2 -I 10 true", 2, "cannot be given with -I"),
    ("-j -x, true", 2, "only one of"),
    ("-o a.svg true", 2, "counts cannot be written as .svg; use .csv, .json, .jsonl, .html"),
    ("-M IPC true", 2, "-M is not supported"),
])
def test_mistakes(tmp_path: Path, words: str, status: int, message: str) -> None:
    done = sonde("stat", *words.split(), cwd=tmp_path)
    assert (done.returncode, os.listdir(tmp_path)) == (status, []) and message in done.stderr, done.stderr


@needs_tracepoints
@pytest.mark.parametrize("words, message", [
    (["-e", "sys_enter_send"], "did you mean syscalls:sys_enter_sendto"),
    (["-e", "syscalls:sys_exit_stat"], "did you mean syscalls:sys_exit_newstat"),
    (["-e", "shed:sched_switch"], "did you mean sched:sched_switch?"),
    (["-e", "sched:sched_swich"], "did you mean sched:sched_switch?"),
    (["-e", "libc:malloc"], "did you mean user:libc:malloc?"),
    (["-e", "probe_libc:valloc"], "sonde probe -x libc valloc"),
    (["-e", "syscall:write", "--filter", "fd == 1 && cnt > 2"], "count, "),
])
def test_mistakes_come_before_the_command_runs(tmp_path: Path, words: list[str], message: str) -> None:
    done = sonde("stat", *words, "touch", tmp_path / "ran")
    assert (done.returncode, os.listdir(tmp_path)) == (1, []) and message in done.stderr, done.stderr


@pytest.mark.parametrize("command, probe", [("stat", "syscall:write"), ("stat", "sched:sched_switch"),
                                            ("record", "sched:sched_switch"), ("ftrace", "sched:sched_switch"),
                                            ("trace", "write"), ("profile", "user:main")])
@needs_tracepoints
def test_a_syntax_error_in_a_filter_is_a_usage_error(tmp_path: Path, command: str, probe: str) -> None:
    done = sonde(command, "-e", probe, "--filter", "fd = 1", "touch", "ran", cwd=tmp_path)
    assert (done.returncode, os.listdir(tmp_path)) == (2, []) and "  fd = 1\n     ^" in done.stderr, done.stderr
