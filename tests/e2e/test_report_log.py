"""sonde report on trace.dat and on saved text."""

import json
import lzma
import re
import struct
from collections import Counter
from pathlib import Path
from typing import Any

import pytest
from harness import FAILURE, SHARED, SONDE, USAGE_ERROR, Word, check, needs_shared, sonde
from trace_dat import Machine

PUBLIC = sorted(file for folder in ("recordings", "corpus/trace-dat") for ending in ("dat", "dat.xz")
                for file in SHARED.glob(f"{folder}/*.{ending}"))
MACHINES = [Machine(), Machine(">"), Machine("<", 4, 16384), Machine(">", 4, 65536)]
VISIT = "visit: guest={} floor={} doors=FRONT|BACK|0x8 debt=-3 owes"


def squeezed(text: str) -> list[str]:
    return [" ".join(line.split()) for line in text.splitlines()]


def report(file: Path, *options: Word) -> list[str]:
    return squeezed(check(SONDE, "report", file, *options))


def objects(file: Path, *options: Word) -> list[Any]:
    return [json.loads(line) for line in check(SONDE, "report", file, "--format", "jsonl", *options).splitlines()]


def visits(machine: Machine) -> list[bytes]:
    return [machine.page(10 ** 9, machine.visit(1000, b"ann", 1) + machine.visit(3 * 10 ** 9, b"b" * 200, 2))
            + machine.page(5 * 10 ** 9, machine.printk(1000), 12),
            machine.page(2 * 10 ** 9, machine.visit(1000, b"c\x1b[2J\nd"), 0)]


def graph_pages(machine: Machine) -> list[bytes]:
    return [machine.page(10 ** 9, machine.enter(0, 0, 1, -1) + machine.enter(1, 1, 3) + machine.leave(1, 1, 77, 1500)
                         + machine.enter(2, 1, 4, 5) + machine.leave(2, 1, 0, 500) + machine.leave(0, 0, -13, 20_000))]


@pytest.fixture
def house(tmp_path: Path) -> Path:
    (tmp_path / "trace.dat").write_bytes(Machine().version_7(visits(Machine())))
    return tmp_path / "trace.dat"


@needs_shared
@pytest.mark.parametrize("file", PUBLIC or [SHARED], ids=lambda file: str(file.name))
def test_public_files_print_as_trace_cmd_prints_them(file: Path, tmp_path: Path) -> None:
    data = file.read_bytes()
    (tmp_path / "trace.dat").write_bytes(lzma.decompress(data) if file.suffix == ".xz" else data)
    expected = lzma.decompress(file.with_name(file.name.split(".dat")[0] + ".report.txt.xz").read_bytes()).decode()
    found = check(SONDE, "report", "--compat", "-t", cwd=tmp_path).splitlines()
    assert len(found) == len(expected.splitlines())
    for ours, theirs in zip(found, expected.splitlines()):
        heading, failed, _ = theirs.partition("[FAILED TO PARSE]")
        assert ours.startswith(heading) and "ARRAY" not in ours if failed else ours == theirs

    # What trace-cmd printed reads back as the same events.
    (tmp_path / "saved.txt").write_text(expected)
    again = sonde("report", "-t", tmp_path / "saved.txt")
    assert "cannot be read" not in again.stderr
    assert [line.strip() for line in squeezed(again.stdout)] == squeezed(expected)


@pytest.mark.parametrize("version", [Machine.version_6, Machine.version_7])
@pytest.mark.parametrize("machine", MACHINES, ids=str)
def test_any_byte_order_long_and_page(machine: Machine, version: Any, tmp_path: Path) -> None:
    (tmp_path / "file").write_bytes(version(machine, visits(machine)))
    done = sonde("report", tmp_path / "file")
    assert squeezed(done.stdout) == [
        "cpus=2",
        "porter-7 [000] d..2. 1.000001: " + VISIT.format("ann", 1),
        "CPU:1 [EVENTS DROPPED]",
        "porter-7 [001] d..2. 2.000001: " + VISIT.format(r"c\x1b[2J\x0ad", -2),
        "porter-7 [000] d..2. 4.000001: " + VISIT.format("b" * 200, 2),
        "CPU:0 [12 EVENTS DROPPED]",
        "porter-7 [000] d..2. 5.000001: bprint: open_door: it is -5, 10000000000 and 9"]
    assert "12 events dropped" in done.stderr and "1 gap" in done.stderr


@pytest.mark.parametrize("machine", MACHINES, ids=str)
def test_arguments_and_results_by_btf(machine: Machine, tmp_path: Path) -> None:
    def calls(*options: Word) -> list[str]:
        return [line.split("| ")[1] for line in report(tmp_path / "trace.dat", *options)[1:]]

    (tmp_path / "trace.dat").write_bytes(machine.version_7(graph_pages(machine)))
    assert calls() == ["open_door(side=OUTSIDE, tries=-1) {", "knock(times=3);", "knock.isra.0(4, 5); (ret=0x0)",
                       "} (ret=-13)"]
    assert calls("--compat")[:3] == ["open_door(side=1, tries=4294967295) {", "knock(times=3); (ret=0x4d)",
                                     "knock.isra.0(times=4); (ret=0x0)"]


def test_a_summary_counts_events_and_profiles_a_graph(house: Path, tmp_path: Path) -> None:
    assert report(house, "--summary") == ["4 events in 4.00 s", "", "Count Event", "3 house:visit", "1 ftrace:bprint"]
    house.write_bytes(Machine().version_6(graph_pages(Machine())))
    (tmp_path / "saved.txt").write_text(check(SONDE, "report", house))
    for file in (house, tmp_path / "saved.txt"):
        rows = json.loads(check(SONDE, "report", file, "--summary", "--format", "json"))["functions"]
        assert {row["name"]: (row["calls"], row["total_ns"], row["self_ns"]) for row in rows} == {
            "open_door": (1, 20_000, 18_000), "knock": (1, 1500, 1500), "knock.isra.0": (1, 500, 500)}


@pytest.mark.parametrize("options, floors", [
    (["-e", "house:*"], [1, -2, 2]),
    (["-e", "visit", "--filter", "floor > 0 && guest ~ b*"], [2]),
    (["--filter", "floor < 0"], [-2]),
    (["--filter", "6 / (floor - 1) == 0"], [1]),
    (["-F", "house/vis.*: guest =~ '^A' || CPU == 1"], [1, -2]),
    (["-v", "-F", "bprint", "-F", "visit: floor == 1"], [-2, 2]),
    (["--cpu", "1"], [-2]),
    (["--time", "1.5,4.5"], [-2, 2]),
    (["--time", "0%-10%"], [1]),
    (["--pid", "8"], []),
    (["--comm", "porter", "-e", "visit"], [1, -2, 2]),
])
def test_selections(options: list[str], floors: list[int], house: Path) -> None:
    assert [event["args"]["floor"] for event in objects(house, *options) if event["probe"] != "lost"] == floors


def test_layouts(house: Path) -> None:
    assert report(house, "-l", "-t")[1].startswith("porter-7 0d..2. 1.000001000: visit: guest=ann")
    assert report(house, "-R")[1] == "porter-7 [000]-0x1 1.000001: visit: floor=1 doors=13 guest=ann debt=-3"
    assert objects(house)[0] == {
        "time_ns": 1_000_001_000, "cpu": 0, "pid": None, "tid": 7, "comm": "porter", "instance": "", "flags": "d..2.",
        "probe": "house:visit", "args": {"floor": 1, "doors": 13, "guest": "ann", "debt": -3},
        "text": VISIT.format("ann", 1).removeprefix("visit: ")}


@pytest.mark.parametrize("version, lost_bytes", [(Machine.version_6, 4096), (Machine.version_7, 200)])
def test_a_file_that_was_cut_yields_what_it_has(version: Any, lost_bytes: int, house: Path) -> None:
    house.write_bytes(version(Machine(), visits(Machine()))[:-lost_bytes])
    done = sonde("report", house)
    assert done.returncode == 0 and "cut short" in done.stderr
    assert "guest=ann" in done.stdout and "bprint" in done.stdout and "floor=-2" not in done.stdout


@pytest.mark.parametrize("version, landmark, distance, damage", [
    pytest.param(Machine.version_6, b"tracing6\0", 11, b"\1\0\0\0", id="size of a page"),
    pytest.param(Machine.version_6, b"header_page\0", 12, b"\xff" * 8, id="length of the page's header"),
    pytest.param(Machine.version_6, b"name: visit", -8, b"\xff" * 8, id="length of a format"),
    pytest.param(Machine.version_6, b"flyrecord", -4, b"\xff" * 4, id="number of CPUs"),
    pytest.param(Machine.version_6, b"flyrecord", 0, b"\x1b", id="kind of data"),
    pytest.param(Machine.version_6, struct.pack("<Q", 10 ** 9), 8, b"\xff\xff", id="length of a page"),
    pytest.param(Machine.version_7, b"zlib\0", 15 + 8, b"\xff" * 8, id="length of a section"),
    pytest.param(Machine.version_7, b"zlib\0", 15 + 20, b"\xff" * 4, id="expanded length of a section"),
    pytest.param(Machine.version_7, b"zlib\0", 15 + 24, b"\0\0", id="compressed data"),
    pytest.param(Machine.version_7, b"\0local\0", 11, b"\xff" * 4, id="number of a buffer's CPUs"),
])
def test_damage_gets_its_offset(version: Any, landmark: bytes, distance: int, damage: bytes, house: Path) -> None:
    """Random damage, which may leave a file valid, is for tests/fuzz."""
    whole = version(Machine(), visits(Machine()))
    place = whole.index(landmark) + distance
    house.write_bytes(whole[:place] + damage + whole[place + len(damage):])
    done = sonde("report", house)
    assert done.returncode == FAILURE and "offset" in done.stderr, done.stderr
    assert "\x1b" not in done.stdout + done.stderr


def test_a_damaged_format_leaves_the_fields(house: Path) -> None:
    house.write_bytes(Machine().version_6(visits(Machine())).replace(b'{ 4, "BACK" }', b'{ 4/0, "BA" ('))
    done = sonde("report", house)
    assert done.returncode == 0 and "floor=1 doors=13 guest=ann debt=-3" in done.stdout


@needs_shared
def test_public_text_loses_no_line() -> None:
    files = sorted((SHARED / "corpus/ftrace-text").iterdir())
    assert files
    for file in files:
        expected = Counter(re.findall(r"^[^#].*?-(\d+) .*?\[0*(\d+)\].*? \d+\.\d+: (\w+):", file.read_text(),
                                      re.MULTILINE))
        assert Counter((str(event["tid"]), str(event["cpu"]), event["probe"]) for event in objects(file)) == expected
        assert "cannot be read" not in sonde("report", file).stderr


SAVED = """\
My notes
# tracer: function
#
     Web Content-12 [001] d.h.  5.000001: sched_wakeup: comm=a b pid=3 prio=-1
 kworker/0:1-a-34    (   30) [000]  5.5: sys_write(fd: 1, count: 0x10)
          <idle>-0     (-----) [000] ....  6.000000: knock(times=2, hard=1) <-open_door
          <idle>-0     [000] ....  6.000001: knock
          <idle>-0     [000] ....  6.000002: sys_write -> 0xfffffffffffffff7
CPU:1 [LOST 9 EVENTS]
            sh-5     [001] ....  7.000000: <stack trace>
 => knock
 => open_door
"""


@pytest.mark.parametrize("start, line_end", [("", "\n"), ("\ufeff", "\r\n"), ("\n\n", "\n\n"), ("\x1b[1m", "\r")])
def test_the_kernels_own_text(start: str, line_end: str, tmp_path: Path) -> None:
    file = tmp_path / "trace"
    file.write_bytes((start + SAVED.replace("\n", line_end)).encode())
    assert [(event.get("comm"), event.get("pid"), event["probe"], event["args"]) for event in objects(file)] == [
        ("Web Content", None, "sched_wakeup", {"comm": "a b", "pid": 3, "prio": -1}),
        ("kworker/0:1-a", 30, "sys_enter_write", {"fd": 1, "count": 16}),
        ("<idle>", None, "function", {"times": 2, "hard": 1}),
        ("<idle>", None, "function", {}),
        ("<idle>", None, "sys_exit_write", {"ret": -9}),
        (None, None, "lost", {"events": 9}),
        ("sh", None, "kernel_stack", {})]
    done = sonde("report", file)
    assert done.stdout.endswith("\t=> knock\n\t=> open_door\n")
    assert "1 line left out" in done.stderr and re.search(r"line \d: \S*My notes", done.stderr)


def test_hexadecimal_without_a_prefix_is_not_read_as_decimal(tmp_path: Path) -> None:
    (tmp_path / "trace").write_text("sh-3 [001] 5.000001: sys_write(fd: 10, buf: 55af18c0e0c0, count: 1000)\n"
                                    "sh-3 [001] 5.000002: kfree: ptr=0000000012345678 cpu=010\n")
    assert [event["args"] for event in objects(tmp_path / "trace")] == [
        {"fd": 16, "buf": 0x55af18c0e0c0, "count": 4096}, {"ptr": "0000000012345678", "cpu": 10}]


def test_the_kernels_own_graph(tmp_path: Path) -> None:
    (tmp_path / "trace").write_text("""\
 1)               |  open_door(tries=2) {
 1)   1.500 us    |    knock [house](); /* ret=0x0 */
 ------------------------------------------
 1)    cat-10    =>    sh-20
 ------------------------------------------

 1)   0.250 us    |  knock();
 12.000001 |   0)    cat-10    | d..1. |               |    /* visit: floor=1 */
 12.000002 |   0)    cat-10    | d..1. | + 20.000 us   |  } /* open_door = -13 */
""")
    assert [(event["tid"], event.get("function"), event.get("duration_ns"), event["text"])
            for event in objects(tmp_path / "trace")] == [
        (10, "open_door", None, "tries=2"), (10, "knock", None, ""), (10, "knock", 1500, "0x0"), (20, "knock", None,
                                                                                                  ""),
        (20, "knock", 250, ""), (10, None, None, "floor=1"), (10, "open_door", 20_000, "-13")]


def test_a_graph_without_cpus(tmp_path: Path) -> None:
    (tmp_path / "trace").write_text("              |  /* sys_write(fd: 1) */\n+ 48.152 us   |  knock(times=3);\n")
    assert [(event["probe"], event["args"]) for event in objects(tmp_path / "trace")][:2] == [
        ("sys_enter_write", {"fd": 1}), ("funcgraph_entry", {"times": 3})]


def test_an_interrupt_just_before_an_exit_does_not_end_the_call(tmp_path: Path) -> None:
    (tmp_path / "trace").write_text(" 0)               |  open_door() {\n"
                                    " 0)               |    knock() {\n"
                                    " 0)   1.000 us    |    irq_enter_rcu();\n"
                                    " 0)   5.000 us    |    } /* knock */\n"
                                    " 0)   9.000 us    |  }\n")
    rows = json.loads(check(SONDE, "report", tmp_path / "trace", "--summary", "--format", "json"))["functions"]
    assert {row["name"]: (row["calls"], row["total_ns"], row["self_ns"]) for row in rows} == {
        "open_door": (1, 9000, 4000), "knock": (1, 5000, 4000), "irq_enter_rcu": (1, 1000, 1000)}


def test_an_exit_without_its_entry_is_named(house: Path) -> None:
    house.write_bytes(Machine().version_6(graph_pages(Machine())))
    assert report(house, "--filter", "duration > 10us")[1].endswith("| } /* open_door */ (ret=-13)")


@pytest.mark.parametrize("words, status, message", [
    ("-e vist", FAILURE, "did you mean visit"),
    ("-e visit --filter flor==1", FAILURE, "there is no 'flor' here; did you mean floor?"),
    ("--filter floor==1 -e visit", USAGE_ERROR, "binds to the -e before it"),
    ("-F visit:floor=1", USAGE_ERROR, "expected =="),
    ("-F visit[", USAGE_ERROR, "no regular expression"),
    ("--no-children", USAGE_ERROR, "is for perf.data"),
    ("--tree", USAGE_ERROR, "needs --summary"),
    ("--summary -t", USAGE_ERROR, "do not apply"),
    ("--summary -o counts.csv", FAILURE, "no functions"),
    ("-o trace.folded", USAGE_ERROR, "without --summary"),
    ("-o trace.dat", USAGE_ERROR, "is the file to read"),
    ("-O fgraph:tailprint", USAGE_ERROR, "no plugins"),
])
def test_mistakes(words: str, status: int, message: str, house: Path) -> None:
    before = house.read_bytes()
    done = sonde("report", *words.split(), cwd=house.parent)
    assert done.returncode == status and message in done.stderr and house.read_bytes() == before
