"""Timelines for Perfetto."""

import lzma
import os
import re
from pathlib import Path

import pytest
from harness import SHARED, SONDE, USAGE_ERROR, Word, build, check, needs_shared, needs_tracepoints, sonde
from parquet_files import Guarded, save
from timelines import Track, read_timeline
from trace_dat import Machine

SAVED = """# tracer: nop
  app-11 (   10) [001] ..... 5.000001: sched_switch: prev_comm=x prev_pid=9 prev_state=S ==> next_comm=app next_pid=11
  app-11 (   10) [001] ..... 5.000002: tracing_mark_write: B|10|draw|all
  app-11 (   10) [001] ..... 5.000003: sys_write(fd: 1, count: 4)
  app-11 (   10) [001] ..... 5.000005: sys_write -> 0x4
  app-11 (   10) [001] ..... 5.000006: tracing_mark_write: C|10|queue|7
  app-11 (   10) [001] ..... 5.000007: tracing_mark_write: E
  app-11 (   10) [001] ..... 5.000008: cpu_frequency: state=800000 cpu_id=3
CPU:1 [LOST 5 EVENTS]
  app-11 (   10) [001] ..... 5.000009: sys_read(fd: 0)
  app-11 (   10) [001] ..... 5.000010: sched_switch: prev_comm=app prev_pid=11 prev_state=S ==> next_comm=x next_pid=0
"""


def timeline(folder: Path, command: str, *words: Word) -> list[Track]:
    check(SONDE, command, "-o", folder / "a.pftrace", *words)
    return list(read_timeline(folder / "a.pftrace").values())


def typed_calls() -> Path:
    return build("typed_calls.c", "-O1", "-g")


def test_a_traces_calls_nest_with_their_arguments(tmp_path: Path) -> None:
    process, thread = timeline(tmp_path, "trace", "-e", "user:shown_nest,user:shown_kinds,getppid", typed_calls())
    assert (process.name, thread.name, thread.pid, thread.tid) == ("typed_calls",) * 2 + (process.pid,) * 2
    assert [(one.name, one.depth) for one in thread.slices] == [
        ("shown_kinds", 0), ("shown_kinds", 0), ("shown_nest", 0), ("shown_nest", 1), ("shown_nest", 2),
        ("getppid", 3), ("exited", 0)]
    assert thread.slices[0].arguments == {"colour": "kGreen", "flag": True, "letter": 10, "pointer": 0x1234,
                                          "ret": "kBlue"}
    assert thread.slices[3].arguments == {"depth": 1, "ret": 10}


def test_each_thread_has_a_track(tmp_path: Path) -> None:
    process, *threads = timeline(tmp_path, "trace", "-e", "user:tick", typed_calls(), "500")
    assert {thread.pid for thread in threads} == {process.pid}
    assert sorted([one.arguments["ret"] for one in thread.slices] for thread in threads) == [
        list(range(500)), list(range(1, 501))]


def test_a_live_graph(tmp_path: Path) -> None:
    _, thread = timeline(tmp_path, "graph", "user:shown_nest", "--args", typed_calls())
    assert [(one.depth, one.arguments["arguments"], one.arguments["result"]) for one in thread.slices] == [
        (0, "depth=2", "20"), (1, "depth=1", "10"), (2, "depth=0", "0")]


def test_intervals_are_counters(tmp_path: Path) -> None:
    [counter] = timeline(tmp_path, "stat", "-I10", "-e", "user:tick", "sh", "-c", '"$0" 70; sleep 0.1; "$0" 30',
                         typed_calls())
    assert counter.name == "user:tick" and sum(value for _, value in counter.values) == 200
    assert counter.values[-1][1] == 0


def test_a_recorded_graph(tmp_path: Path) -> None:
    machine = Guarded()
    file = save(tmp_path / "trace.dat", machine, machine.leave(1, 3, 0, 5) + machine.enter(0, 0, 1, -1) +
                machine.enter(1, 1, 3) + machine.leave(1, 1, 0, 900) + machine.patrol(1, 2) + machine.stack(1, 0) +
                machine.leave(0, 0, -13, 4000))
    _, thread = timeline(tmp_path, "report", file)
    assert [(one.name, one.depth, one.start - 10 ** 9, one.end and one.end - one.start) for one in thread.slices] == [
        ("open_door", 0, 2000, 4000), ("knock", 1, 3000, 900), ("patrol", 1, 5000, None)]
    assert thread.slices[0].arguments.items() >= {"arguments": "side=OUTSIDE, tries=-1", "result": "-13"}.items()
    assert thread.slices[2].arguments.items() >= {"side": "OUTSIDE", "steps": [1, -2, 3],
                                                  "stack": ["knock", "open_door"]}.items()


def test_tracepoints_that_say_more(tmp_path: Path) -> None:
    (tmp_path / "saved.txt").write_text(SAVED)
    tracks = {track.name: track for track in timeline(tmp_path, "report", tmp_path / "saved.txt")}

    def spans(name: str) -> list[tuple[str, int, int]]:
        return [(one.name, one.start // 1000 % 100, (one.end or 0) // 1000 % 100) for one in tracks[name].slices]

    assert (tracks["app"].pid, tracks["app"].tid) == (10, 11)
    assert spans("app") == [("sched_switch", 1, 0), ("sys_enter_read", 9, 0), ("sched_switch", 10, 0)]
    assert spans("CPU 1") == [("app 11", 1, 10)]
    assert spans("Markers") == [("draw|all", 2, 7)]
    assert spans("System calls") == [("write", 3, 5)]
    assert tracks["System calls"].slices[0].arguments.items() >= {"fd": 1, "count": 4, "ret": 4}.items()
    assert tracks["queue"].values == [(5_000_006_000, 7)]
    assert tracks["CPU 3 frequency (kHz)"].values == [(5_000_008_000, 800000)]
    assert tracks["Lost events"].slices[0].arguments["events"] == 5


def test_a_graph_without_times_is_laid_end_to_end(tmp_path: Path) -> None:
    (tmp_path / "saved.txt").write_text("# tracer: function_graph\n 0)               |  a() {\n 0)   1.000 us    |    "
                                        "b();\n 0)   2.000 us    |    c();\n 0)   5.000 us    |  }\n")
    assert "laid end to end" in sonde("report", "saved.txt", "-o", "a.pftrace", cwd=tmp_path).stderr
    [track] = read_timeline(tmp_path / "a.pftrace").values()
    assert [(one.name, one.start, one.end, one.depth) for one in track.slices] == [
        ("a", 0, 5000, 0), ("b", 0, 1000, 1), ("c", 1000, 3000, 1)]


def test_texts_are_interned_anew_when_there_are_many(tmp_path: Path) -> None:
    machine = Machine()
    guests = [b"%05d" % i * 600 for i in range(3000)]
    (tmp_path / "trace.dat").write_bytes(machine.version_6([b"".join(
        machine.page(10 ** 9 + i, machine.visit(0, guest)) for i, guest in enumerate(guests))]))
    _, thread = timeline(tmp_path, "report", tmp_path / "trace.dat")
    assert [one.arguments["guest"].encode() for one in thread.slices] == guests


@needs_tracepoints
def test_a_sampled_call_that_never_returns_is_an_instant(tmp_path: Path) -> None:
    check(SONDE, "record", "-e", "syscalls:sys_enter_exit_group", "-o", tmp_path / "perf.data", "true")
    tracks = timeline(tmp_path, "report", tmp_path / "perf.data")
    assert [one.name for track in tracks for one in track.slices] == ["sys_enter_exit_group"]


@needs_shared
def test_public_recordings(tmp_path: Path) -> None:
    def printed(name: str) -> str:
        return lzma.decompress((SHARED / "recordings" / f"{name}.txt.xz").read_bytes()).decode()

    tracks = timeline(tmp_path, "report", SHARED / "recordings/graph-v7.dat", "-e", "kernel:vfs_write")
    assert sum(len(track.slices) for track in tracks) == printed("graph-v7.report").count(" vfs_write() {")
    tracks = timeline(tmp_path, "report", SHARED / "recordings/cpu-clock.data")
    samples = re.findall(r"cpu-clock\S*: *\n", printed("cpu-clock.script"))
    assert sum(len(track.slices) for track in tracks) == len(samples)


@pytest.mark.parametrize("words, advice", [
    ("profile -o a.pftrace true", ".html"), ("callers malloc -o a.pftrace true", ".folded"),
    ("stat -o a.pftrace true", "needs -I"), ("stat -o a.html true", "needs -I"), ("stat -o a.svg true", ".csv"),
    ("trace -o a.svg true", ".pftrace"), ("trace -c -o a.pftrace true", "only text"),
    ("graph main --summary -o a.pftrace true", ".svg"), ("trace -k -o a.html true", "only counts"),
    ("record -o a.html true", "sonde report perf.data -o a.html"), ("trace -o a.SVG true", ".pftrace"),
    ("ftrace -e sched -o a.pftrace -F true", "sonde report trace.dat -o a.pftrace"),
    ("trace --host a -o a.pftrace true", "dataset"),
    ("trace --format pftrace true", "binary"),
])
def test_a_format_that_does_not_suit_is_refused(words: str, advice: str, tmp_path: Path) -> None:
    done = sonde(*words.split(), cwd=tmp_path)
    assert advice in done.stderr and os.listdir(tmp_path) == []
    assert done.returncode == USAGE_ERROR, done.stderr
