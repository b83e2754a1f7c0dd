"""Parquet output, as DuckDB reads it."""

import json
import lzma
import os
import re
import shutil
import signal
import subprocess
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import pytest
from harness import SHARED, SONDE, Row, Word, build, check, needs_shared, needs_tracepoints, run, sonde, stated_calls
from harness import wait_until
from parquet_files import MODULE, Guarded, fill_fleet, fleet_query, needs_parquet, query, rows, save, types
from trace_dat import TEXT, Machine

pytestmark = needs_parquet
MACHINES = [Guarded(), Guarded(">", 4, 65536)]
PUBLIC = ["events-v7.dat", "instances-v7.dat", "kprobe-v7.dat", "lost-v7.dat", "events-v6.dat.xz"]


def picked(found: list[Row], *names: str) -> list[Any]:
    return [tuple(row[name] for name in names) if len(names) > 1 else row[names[0]] for row in found]


def convert(file: Path, output: Path, *options: Word) -> list[Row]:
    check(SONDE, "report", file, "-o", output, *options)
    return rows(output)


def typed_calls() -> Path:
    return build("typed_calls.c", "-O1", "-g")


@pytest.mark.parametrize("machine", MACHINES, ids=str)
def test_fields_are_typed_and_named(machine: Guarded, tmp_path: Path) -> None:
    file = save(tmp_path / "trace.dat", machine, machine.patrol(1, -1) + machine.patrol(9, -7) + machine.patrol(0, 2))
    found = convert(file, tmp_path / "a.parquet")
    assert found[0] == {
        "time_ns": 10 ** 9 + 1000, "cpu": 0, "tid": 7, "comm": "porter", "side": "OUTSIDE", "mood": "GRIM",
        "post": "knock+0x4", "steps": [1, -2, 3], "arg_pid": 200, "awake": True, "instance": None,
        "trace_flags": "d..2.", "stack": None}
    assert picked(found[1:], "side", "mood", "awake") == [("9", "-7", True), ("INSIDE", "GLAD", False)]
    assert types(tmp_path / "a.parquet").items() >= {
        "time_ns": "BIGINT", "side": "VARCHAR", "steps": "SMALLINT[]", "arg_pid": "UTINYINT"}.items()
    encodings = query(f"select encodings from parquet_metadata('{tmp_path}/a.parquet') where path_in_schema = 'side'")
    assert "RLE_DICTIONARY" in encodings[0]["encodings"]

    numbers = convert(file, tmp_path / "numbers.parquet", "-R")
    assert picked(numbers, "side", "mood", "post") == [(side, mood, TEXT + 0x104)
                                                       for side, mood in ((1, -1), (9, -7), (0, 2))]
    file.write_bytes(machine.version_6([machine.page(10 ** 9, machine.patrol(1, 2) + machine.patrol(5, 2))]))
    assert picked(convert(file, tmp_path / "without-btf.parquet"), "side") == ["out", "5"]


def test_masks_keep_their_number_and_text_stays_whole(tmp_path: Path) -> None:
    machine = Guarded()
    guests = [b"ann", b"", "é\n\x1b[2J".encode(), b"a\xff\xed\xa0\x80"]
    file = save(tmp_path / "trace.dat", machine, b"".join(machine.visit(5, guest) for guest in guests))
    found = convert(file, tmp_path / "a.parquet")
    assert picked(found, "guest") == ["ann", "", "é\n\x1b[2J", r"a\xff\xed\xa0\x80"]
    assert set(picked(found, "floor", "doors", "doors_names", "debt")) == {(-2, 13, "FRONT|BACK|0x8", -3)}


def test_a_stack_goes_with_its_event(tmp_path: Path) -> None:
    machine = Guarded()
    file = save(tmp_path / "trace.dat", machine, machine.patrol(0, 2) + machine.stack(1, 0) + machine.patrol(1, 2),
                machine.patrol(2, 2) + machine.stack(2))
    assert picked(convert(file, tmp_path / "a.parquet"), "cpu", "stack") == [
        (0, ["knock", "open_door"]), (1, ["knock.isra.0"]), (0, None)]


@pytest.mark.parametrize("machine", MACHINES, ids=str)
def test_a_functions_arguments_are_typed(machine: Guarded, tmp_path: Path) -> None:
    file = save(tmp_path / "trace.dat", machine, machine.enter(0, 0, 1, -1) + machine.enter(1, 1, 3) +
                machine.leave(1, 1, 77, 1500) + machine.leave(0, 0, -13, 20_000) + machine.enter(0, 0, 4, 2))
    calls = convert(file, tmp_path / "door.parquet", "-e", "kernel:open_door")
    assert picked(calls, "side", "tries", "ret", "duration_ns") == [("OUTSIDE", -1, -13, 20_000), ("4", 2, None, None)]
    assert types(tmp_path / "door.parquet")["tries"] == "INTEGER"
    slow = convert(file, tmp_path / "slow.parquet", "-e", "kernel:open_door", "--filter", "duration > 10us")
    assert picked(slow, "ret", "duration_ns") == [(-13, 20_000)]
    entries = convert(file, tmp_path / "all.parquet", "-e", "funcgraph_entry")
    assert picked(entries[:2], "function", "depth", "args") == [
        ("open_door", 0, {"side": "OUTSIDE", "tries": "-1"}), ("knock", 1, {"times": "3"})]


def test_a_file_holds_one_type(tmp_path: Path) -> None:
    machine = Guarded()
    file = save(tmp_path / "trace.dat", machine, machine.patrol(0, 2) + machine.visit(5, b"ann"))
    done = sonde("report", file, "-o", tmp_path / "a.parquet")
    assert done.returncode == 1 and "yard:patrol and house:visit; -e picks one" in done.stderr
    assert "no event matches" in sonde("report", file, "-e", "vist", "-o", tmp_path / "a.parquet").stderr
    assert os.listdir(tmp_path) == ["trace.dat"]
    assert picked(convert(file, tmp_path / "a.parquet", "-e", "visit"), "guest") == ["ann"]
    assert convert(file, tmp_path / "a.parquet", "--cpu", "5") == []


def test_hosts_and_runs_fill_one_dataset(tmp_path: Path) -> None:
    machine = Guarded()
    file = tmp_path / "trace.dat"
    file.write_bytes(machine.version_7([machine.page(10 ** 9, machine.patrol(0, 2)) +
                                        machine.page(2 * 10 ** 9, machine.visit(5, b"ann"), 12)]))
    for host in ("north", "north", "../a b"):
        check(SONDE, "report", file, "-o", tmp_path / "set", "--format", "parquet", "--host", host)
    assert "host=unknown" in sonde("report", file, "-o", tmp_path / "set", "--format", "parquet").stderr
    assert sorted(os.listdir(tmp_path / "set")) == ["lost", "patrol", "visit"]
    assert Counter(picked(rows(tmp_path / "set/visit/*/part-*.parquet"), "host")) == {
        "north": 2, "../a b": 1, "unknown": 1}
    assert picked(rows(tmp_path / "set/lost/host=north/*"), "events") == [12, 12]
    facts = query(f"select decode(value) as facts from parquet_kv_metadata('{tmp_path}/set/visit/*/*') "
                  "where key = 'sonde'")
    assert json.loads(facts[0]["facts"])["losses"] == {"dropped_events": 12}


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_another_users_link_in_a_dataset_is_not_followed(tmp_path: Path) -> None:
    machine = Guarded()
    for folder in ("set", "elsewhere"):
        (tmp_path / folder).mkdir()
    (tmp_path / "set/patrol").symlink_to(tmp_path / "elsewhere")
    os.lchown(tmp_path / "set/patrol", 65534, 65534)
    done = sonde("report", save(tmp_path / "trace.dat", machine, machine.patrol(0, 2)), "-o", tmp_path / "set",
                 "--format", "parquet")
    assert done.returncode == 1 and "another user's symbolic link" in done.stderr
    assert os.listdir(tmp_path / "elsewhere") == []


def test_many_row_groups(tmp_path: Path) -> None:
    machine = Machine()
    pages = b"".join(machine.page(10 ** 9 + page * 1000, b"".join(
        machine.visit(1, b"%04d%02d" % (page, i) * 30, i) for i in range(18))) for page in range(9000))
    (tmp_path / "trace.dat").write_bytes(machine.version_6([pages]))
    check(SONDE, "report", "-o", "a.parquet", cwd=tmp_path)
    assert query("select count(distinct guest) as guests, sum(floor)::int as floors, count(*) as rows, (select "
                 "num_row_groups > 1 from parquet_file_metadata('a.parquet')) as split from 'a.parquet'",
                 cwd=tmp_path) == [{"guests": 162_000, "floors": 9000 * 153, "rows": 162_000, "split": True}]
    full = sonde("report", "-o", "/dev/full", "--format", "parquet", cwd=tmp_path)
    assert full.returncode == 1 and "No space left" in full.stderr


@needs_shared
@pytest.mark.parametrize("name", PUBLIC)
def test_rows_and_values_are_those_of_report(name: str, tmp_path: Path) -> None:
    data = (SHARED / "recordings" / name).read_bytes()
    (tmp_path / "trace.dat").write_bytes(lzma.decompress(data) if name.endswith(".xz") else data)
    check(SONDE, "report", "-R", "-o", "set", "--format", "parquet", cwd=tmp_path)
    expected = defaultdict(list)
    for line in check(SONDE, "report", "--format", "jsonl", cwd=tmp_path).splitlines():
        event = json.loads(line)
        expected[event["probe"].split(":")[-1]].append(event)
    assert expected and sorted(os.listdir(tmp_path / "set")) == sorted(expected)
    for kind, events in sorted(expected.items(), key=lambda pair: -len(pair[1]))[:12]:
        found = rows(tmp_path / "set" / kind / "*/*")
        for row, event in zip(found, events, strict=True):
            assert all(row[key] == event[key] for key in ("time_ns", "cpu", "tid", "comm") if kind != "lost")
            assert {key: row.get(f"arg_{key}", row.get(key)) for key in event["args"]} == event["args"]


@needs_shared
def test_names_are_those_that_trace_cmd_prints(tmp_path: Path) -> None:
    printed = lzma.decompress((SHARED / "recordings/events-v7.report.txt.xz").read_bytes()).decode()
    (tmp_path / "saved.txt").write_text(printed)
    check(SONDE, "report", SHARED / "recordings/events-v7.dat", "-o", "set", "--format", "parquet", cwd=tmp_path)
    check(SONDE, "report", "saved.txt", "-o", "text", "--format", "parquet", cwd=tmp_path)
    switches = [(state, int(pid)) for state, pid in re.findall(r"prev_state=(\S+) ==> .* next_pid=(\d+)", printed)]
    assert picked(rows(tmp_path / "set/sched_switch/*/*"), "prev_state_names", "next_pid") == switches != []
    assert picked(rows(tmp_path / "text/sched_switch/*/*"), "prev_state", "next_pid") == switches
    assert picked(rows(tmp_path / "set/softirq_entry/*/*"), "vec") == re.findall(
        r"softirq_entry: .*action=(\w+)", printed) != []
    assert picked(rows(tmp_path / "set/kmalloc/*/*"), "call_site", "gfp_flags_names") == re.findall(
        r" kmalloc: +call_site=(\S+) .* gfp_flags=(\S+)", printed) != []


@needs_shared
def test_samples_have_their_stacks(tmp_path: Path) -> None:
    (tmp_path / "kallsyms").write_bytes(lzma.decompress((SHARED / "recordings/perf.kallsyms.xz").read_bytes()))
    found = convert(SHARED / "recordings/cpu-clock.data", tmp_path / "a.parquet", "--kallsyms", tmp_path / "kallsyms",
                    "--no-inline")
    script = lzma.decompress((SHARED / "recordings/cpu-clock.script.txt.xz").read_bytes()).decode()
    for row, sample in zip(found, script.strip().split("\n\n"), strict=True):
        kernel = re.findall(r"^\s+ffff\w+ (\w\S*)\+0x", sample, re.MULTILINE)
        assert f" {row['tid']} " in sample.splitlines()[0] and row["stack"][:len(kernel)] == kernel


def test_a_live_traces_arguments_are_typed(tmp_path: Path) -> None:
    check(SONDE, "trace", "-k", "-e", "user:shown_*", "-o", tmp_path, "--format", "parquet", typed_calls())

    def files(function: str) -> Path:
        [folder] = tmp_path.glob(f"user.*shown_{function}/host={os.uname().nodename}")
        return folder / "*"

    assert picked(rows(files("numbers")), "a", "b", "c", "d", "e", "f", "seventh", "ret") == [
        (-1, -300, -70000, 4000000000, -5000000000, 7, 9, -70292)]
    assert [types(files("numbers"))[name] for name in "abcdef"] == [
        "TINYINT", "SMALLINT", "INTEGER", "UINTEGER", "BIGINT", "UBIGINT"]
    assert picked(rows(files("kinds")), "colour", "flag", "letter", "pointer", "ret") == [
        ("kGreen", True, 10, 0x1234, "kBlue"), ("5", False, ord("x"), None, "5")]
    assert picked(rows(files("text")), "text", "none") == [('a"\33[2J\\xff', None)]
    assert picked(rows(files("scale")), "factor", "part", "ret") == [(1.5, -0.25, -0.375)]
    assert picked(rows(files("jump")), "ret", "duration_ns") == [(None, None)]
    assert rows(files("nest"))[0]["stack"][:3] == ["shown_nest", "shown_nest", "main"]
    assert {file.stat().st_mode & 0o777 for file in tmp_path.glob("*/*/*")} == {0o600}


@pytest.mark.parametrize("engine", [[], ["--ptrace"]])
def test_system_calls(engine: list[str], tmp_path: Path) -> None:
    script = "echo hello there > made; cat missing; exit 3"
    done = sonde("trace", *engine, "-y", "-s5", "-o", "set", "--format", "parquet", "sh", "-c", script, cwd=tmp_path)
    assert done.returncode == 3
    assert picked(rows(tmp_path / "set/syscall.write/*/*"), "fd", "buf", "count", "ret", "cut", "paths")[0] == (
        1, "hello", 12, 12, ["buf"], {"fd": f"{tmp_path}/made"})
    opened = {row["filename"]: row for row in rows(tmp_path / "set/syscall.openat/*/*")}
    assert picked([opened["missing"], opened["made"]], "flags", "mode", "error") == [
        ("O_RDONLY", None, "ENOENT"), ("O_WRONLY|O_CREAT|O_TRUNC", "0666", None)]
    assert picked(rows(tmp_path / "set/exit/*/*"), "status") == [1, 3]

    refused = sonde("trace", "-o", "a.parquet", "touch", "ran", cwd=tmp_path)
    assert "-e must name" in refused.stderr and not (tmp_path / "ran").exists()
    sonde("trace", *engine, "-e", "write", "-o", "a.parquet", "sh", "-c", script, cwd=tmp_path)
    assert rows(tmp_path / "a.parquet")[0]["buf"] == "hello there\n"


def test_ctrl_c_keeps_the_rows(tmp_path: Path) -> None:
    with subprocess.Popen([SONDE, "trace", "-e", "write", "-o", "a.parquet", "sh", "-c", "echo a; : >up; sleep 100"],
                          cwd=tmp_path, start_new_session=True, stdout=subprocess.DEVNULL) as tracer:
        wait_until((tmp_path / "up").exists)
        os.killpg(tracer.pid, signal.SIGINT)
    assert picked(rows(tmp_path / "a.parquet"), "buf") == ["a\n"]


def test_every_call_of_a_busy_run(tmp_path: Path) -> None:
    output = check(SONDE, "trace", "-e", "user:tick", "-o", tmp_path / "a.parquet", typed_calls(), "300000")
    assert query(f"select count(*) as calls, sum(ret - round)::int as odd from '{tmp_path}/a.parquet'") == [
        {"calls": stated_calls(output)["tick"], "odd": 300_000}]


def test_profiles_graphs_stacks_and_counts(tmp_path: Path) -> None:
    def written(*words: Word) -> list[Row]:
        check(SONDE, *words, "-o", tmp_path / "a.parquet", "--", typed_calls())
        return rows(tmp_path / "a.parquet")

    assert picked(written("profile", "-e", "shown_nest"), "function", "calls") == [("shown_nest", 3)]
    assert picked(written("profile", "--tree", "-e", "main,shown_nest"), "stack")[-1] == 3 * ["shown_nest"] + ["main"]
    assert picked(written("graph", "user:shown_nest", "--args"), "depth", "arguments", "result") == [
        (2, "depth=0", "0"), (1, "depth=1", "10"), (0, "depth=2", "20")]
    assert len(written("graph", "user:shown_nest", "--summary")) == 3
    stacks = written("callers", "user:shown_nest")
    assert sorted((row["stack"].count("shown_nest"), row["count"]) for row in stacks) == [(1, 1), (2, 1), (3, 1)]
    assert picked(written("stat", "-e", "user:shown_kinds"), "event", "value") == [("user:shown_kinds", 2)]


def test_without_the_module_it_says_what_to_install(tmp_path: Path) -> None:
    (tmp_path / "bin").mkdir()
    alone = shutil.copy(SONDE, tmp_path / "bin")
    words: list[Word] = [alone, "trace", "-e", "write", "-o", "a.parquet", "touch", "ran"]
    done = run(*words, cwd=tmp_path)
    assert done.returncode == 1 and "libparquet" in done.stderr
    (tmp_path / "libexec/sonde").mkdir(parents=True)
    shutil.copy("/bin/false", tmp_path / "libexec/sonde/sonde-parquet")
    assert "Parquet module" in run(*words, cwd=tmp_path).stderr and not (tmp_path / "ran").exists()
    shutil.copy(MODULE, tmp_path / "libexec/sonde")
    check(*words, cwd=tmp_path)
    assert rows(tmp_path / "a.parquet") == []
    assert "arrow" not in check("ldd", SONDE)


@needs_tracepoints
def test_the_fleets_query(tmp_path: Path) -> None:
    expected = fill_fleet(tmp_path)
    found = query(f"with writes as (from 'fleet/sys_enter_write/*/*.parquet') {fleet_query()}", cwd=tmp_path)
    assert [list(row.values()) for row in found] == expected
