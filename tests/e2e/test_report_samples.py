"""sonde report on perf.data, against perf."""

import lzma
import os
import re
import shlex
import shutil
import struct
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness import (FAILURE, SHARED, SONDE, USAGE_ERROR, Word, build, check, function_symbols, needs_shared, run,
                     sonde, wait_until)
from perf_data import SAMPLE
from stacks import program

Rows = dict[tuple[str, ...], list[str]]


def rows_of(table: str) -> Rows:
    """Each named row's figures, by its other cells."""
    rows = re.findall(r"^ +((?:\d+\.\d\d% +)+(?:\d+  +)?)(\S.*)$", table, re.MULTILINE)
    return {tuple(cells.rstrip("- ").split()): figures.split() for figures, cells in rows
            if not re.search(r"\] (\[vdso\]\+)?(0x|0000)", cells)}


def first_aliases(executable: Path) -> dict[str, str]:
    """For each name of a function, the first of its names. The tools choose among them by different rules."""
    symbols = function_symbols(executable, "TtWwi")
    first = {address: name for name, address in reversed(symbols)}
    return {name: first[address] for name, address in symbols}


def beside(file: Path, kind: str) -> str:
    return lzma.decompress(file.with_suffix(f".{kind}.txt.xz").read_bytes()).decode(errors="surrogateescape")


def headings_of(script: str) -> Counter[tuple[str, ...]]:
    """Each sample's thread, time and the rest of its line up to any address."""
    return Counter(tuple(line.split()) for line in re.findall(r"^(?!\t).*? \d+\.\d+: +\d* +\S+:(?= )", script, re.M))


@pytest.fixture(scope="module")
def recording(tmp_path_factory: pytest.TempPathFactory) -> Path:
    if os.geteuid() != 0:
        pytest.skip("needs root")
    file = tmp_path_factory.mktemp("recording") / "perf.data"
    check("perf", "record", "-N", "-e", "syscalls:sys_enter_getsid,page-faults/period=1/u", "--user-callchains", "-g",
          "-o", file, program("-O0", "-static"))
    return file


def test_every_event_that_is_named_is_kept(recording: Path) -> None:
    names = check("perf", "evlist", "-i", recording).split()[:2]
    each = [check(SONDE, "report", recording, "--events", "-e", name).splitlines() for name in names]
    both = check(SONDE, "report", recording, "--events", "-e", names[0], "-e", names[1]).splitlines()
    assert all(each) and sorted(both) == sorted(each[0] + each[1])
    assert "no event 'absent'" in sonde("report", recording, "-e", "absent", "-e", names[0]).stderr


@needs_shared
def test_the_corpus_gives_perfs_samples() -> None:
    files = sorted((SHARED / "corpus/perf-data").glob("*.data"))
    assert files
    for file in files:
        ours = check(SONDE, "report", file, "--events", "--ns", "--symfs", "/nonexistent")
        found, expected = headings_of(ours), headings_of(beside(file, "script"))
        expected = Counter(h for h in expected.elements() if h[-1] not in ("psb:", "cbr:",
                                                                           "branches:H:"))  # decoded traces
        # perf forgets the name of a thread as it exits.
        assert all(heading[0].startswith(":") for heading in expected - found), file
        assert Counter(h[1:] for h in found.elements()) == Counter(h[1:] for h in expected.elements()), file
        assert sonde("report", file).returncode == 0
    assert "hardware trace skipped" in sonde("report", files[0].with_name("quipper-intel_pt-4.14.data")).stderr


@needs_shared
@pytest.mark.parametrize("name", ["cpu-clock", "tracepoint", "kprobe", "pipe"])
def test_the_recordings_give_perfs_percentages(name: str, tmp_path: Path) -> None:
    file = SHARED / "recordings" / f"{name}.data"
    (tmp_path / "scratch").mkdir()
    shutil.copy(file.with_name("load"), tmp_path / "scratch")
    (tmp_path / "kallsyms").write_bytes(lzma.decompress(file.with_name("perf.kallsyms.xz").read_bytes()))
    options: list[Word] = [file, "--no-inline", "--symfs", tmp_path, "--kallsyms", tmp_path / "kallsyms"]

    def without_libraries(table: str) -> Rows:
        rows = rows_of(re.sub(r"\[\w+\](?= +\[k\] [a-z_])", "[kernel.kallsyms]", table))
        return {cells: figures for cells, figures in rows.items() if not re.search(r"\.so\b", str(cells))}

    expected = without_libraries(beside(file, "report"))
    view = [] if "Children" in beside(file, "report") else ["--no-children"]
    assert expected and without_libraries(check(SONDE, "report", *view, *options)) == expected
    assert headings_of(check(SONDE, "report", "--events", *options)) == headings_of(beside(file, "script"))


@pytest.mark.parametrize("options", [
    "", "--no-children", "-n --sort dso", "--sort pid,symbol", "--percent-limit 10",
    "--no-children --symbols syscall,main",
    "--no-children --comms stacks,other --sort comm,symbol", "--time 0%-50% --sort symbol"])
def test_options_do_what_perfs_do(options: str, recording: Path) -> None:
    def table(*tool: Word) -> Rows:
        rows = rows_of(check(*tool, "report", "-i", recording, "--stdio", "-g", "none", *options.split()))
        return {(*cells[:-1], same_function.get(cells[-1], cells[-1])): figures for cells, figures in rows.items()}

    same_function = first_aliases(program("-O0", "-static"))
    assert table(SONDE) == table("perf") != {}


def test_samples_are_chosen_by_process_thread_and_cpu(tmp_path: Path) -> None:
    file = tmp_path / "perf.data"
    check("perf", "record", "-N", "--sample-cpu", "-e", "page-faults:u", "-c", "1", "-o", file, "sh", "-c",
          f"{build('threads.c', '-O2')}; ls")
    places = re.findall(r"(\d+)/(\d+) +\[0*(\d+)\]", check("perf", "script", "-i", file, "-F", "pid,tid,cpu"))
    of_a_thread = next(place for place in places if place[0] != place[1])
    for column, option in enumerate(("--pid", "--tid", "-C")):
        wanted = of_a_thread[column]
        chosen = check(SONDE, "report", "--format", "jsonl", option, wanted, file).splitlines()
        assert len(chosen) == sum(place[column] == wanted for place in places)


def test_cpus_cannot_be_chosen_where_they_were_not_recorded(tmp_path: Path) -> None:
    check("perf", "record", "-N", "-e", "page-faults:u", "-c", "1", "-o", "perf.data", "true", cwd=tmp_path)
    done = sonde("report", "--cpu", "0", cwd=tmp_path)
    assert done.returncode == 1 and "do not say which CPU" in done.stderr


@pytest.mark.parametrize("mode", ["graph,0.5,caller", "fractal,5,callee", "flat", "folded,0,caller,count"])
def test_call_graphs_are_drawn_as_perf_draws_them(mode: str, recording: Path) -> None:
    def drawing(*tool: Word) -> list[str]:
        text = check(*tool, "report", "-i", recording, "--stdio", "--no-children", "--sort", "comm", "-g", mode)
        return sorted(line.rstrip() for line in text.split("# Samples")[1].splitlines()
                      if line.strip() and line[0] != "#" and not line.endswith("stacks "))

    assert [line for line in drawing(SONDE) if "stacks" not in line] == [
        line for line in drawing("perf") if "stacks" not in line]


def test_the_file_is_found_by_default_and_a_word_after_g_may_be_one(recording: Path) -> None:
    expected = check(SONDE, "report", recording)
    assert check(SONDE, "report", cwd=recording.parent) == check(SONDE, "report", "-g", recording) == expected
    assert check("sh", "-c", 'cat "$1" | "$0" report -', SONDE, recording) == expected
    assert f"# os release : {os.uname().release}\n" in check(SONDE, "report", "--header", recording)


@pytest.mark.parametrize("order", "<>")
def test_either_byte_order(order: str, tmp_path: Path) -> None:
    def record(kind: int, layout: str, *values: object) -> bytes:
        body = struct.pack(order + layout, *values)
        return struct.pack(order + "IHH", kind, 2, 8 + len(body)) + body

    address_thread_time_period = 0x107
    records = record(3, "II8s", 5, 5, b"elder") + record(1, "IIQQQ16s", 5, 5, 0x1000, 0x1000, 0, b"/no/library")
    records += b"".join(record(9, "QIIQQ", 0x1234, 5, 5, 2 * 10 ** 9 + i, 30) for i in range(3))
    attributes = struct.pack(order + "IIQQQ32xQQ", 1, 64, 0, 30, address_thread_time_period, 0, 0)
    head = struct.pack(order + "9Q32x", 0x32454c4946524550, 104, 80, 104, 80, 184, len(records), 0, 0)
    (tmp_path / "perf.data").write_bytes(head + attributes + records)
    assert [line.split() for line in check(SONDE, "report", "--events", "--ns", cwd=tmp_path).splitlines()] == [
        f"elder 5 2.00000000{i}: 30 cpu-clock: 1234 [unknown] (/no/library)".split() for i in range(3)]


def places_in(recording: bytes) -> dict[str, int]:
    """The offsets of the header, the first record and the first sample."""
    data, = struct.unpack_from("<Q", recording, 40)
    sample = data
    while struct.unpack_from("<I", recording, sample)[0] != SAMPLE:
        sample += struct.unpack_from("<H", recording, sample + 6)[0]
    return {"header": 0, "data": data, "sample": sample}


@pytest.mark.parametrize("view", ["--stdio", "--events"])
@pytest.mark.parametrize("part, distance, damage", [
    pytest.param("header", 16, bytes(8), id="size of the attributes"),
    pytest.param("header", 24, b"\xff" * 8, id="place of the attributes"),
    pytest.param("header", 32, b"\xff" * 8, id="length of the attributes"),
    pytest.param("data", 6, bytes(2), id="record of no length"),
    pytest.param("sample", 6, b"\x10\0", id="sample too short for its fields"),
])
def test_damage_gets_its_offset(part: str, distance: int, damage: bytes, view: str, recording: Path,
                                tmp_path: Path) -> None:
    """Random damage, which may leave a file valid, is for tests/fuzz."""
    whole = recording.read_bytes()
    place = places_in(whole)[part] + distance
    (tmp_path / "perf.data").write_bytes(whole[:place] + damage + whole[place + len(damage):])
    done = sonde("report", view, cwd=tmp_path)
    assert done.returncode == FAILURE and "offset" in done.stderr, done.stderr


def test_a_file_that_was_cut_yields_what_it_has(recording: Path, tmp_path: Path) -> None:
    whole = recording.read_bytes()
    sample = places_in(whole)["sample"]
    end = sample + struct.unpack_from("<H", whole, sample + 6)[0]
    for length in (end, end + 3, end + 11):
        (tmp_path / "perf.data").write_bytes(whole[:length])
        done = sonde("report", "--events", cwd=tmp_path)
        assert done.returncode == 0 and "cut short" in done.stderr, done.stderr
        assert len(re.findall(r"^\S.* \d+\.\d+: ", done.stdout, re.MULTILINE)) == 1


@pytest.fixture
def tmux(tmp_path: Path) -> Iterator[list[Word]]:
    words: list[Word] = ["tmux", "-f", os.devnull, "-S", tmp_path / "tmux"]
    yield words
    run(*words, "kill-server")


def test_the_browser(recording: Path, tmux: list[Word]) -> None:
    def shows(pattern: str, *keys: str) -> None:
        check(*tmux, "send-keys", "", *keys)
        wait_until(lambda: re.search(pattern, check(*tmux, "capture-pane", "-p"), re.DOTALL))

    command = shlex.join([str(SONDE), "report", str(recording), "--sort", "symbol"])
    check(*tmux, "new-session", "-d", "-x", "100", "-y", "40", f"{command}; echo ended $?; read _")
    shows(r"sys_enter_getsid.*\[\.\] right")
    shows(r"Search: paths\n.*\+ [^\n]*paths\n\n", "/", "paths", "Enter")
    shows(r"\n- [^\n]*paths\n.*% left\n.*% right\n", "Right")
    shows(r"\+ [^\n]*paths\n\n", "Left")
    shows("page-faults", "Tab")
    shows("ended 0", "q")


@pytest.mark.parametrize("words, status, message", [
    ("--sort size", USAGE_ERROR, "not 'size'"),
    ("-g graph,sideways", USAGE_ERROR, "--call-graph takes"),
    ("--time 5,1", USAGE_ERROR, "--time needs"),
    ("--children --no-children", USAGE_ERROR, "contradict"),
    ("--tree", USAGE_ERROR, "is for a profile of times"),
    ("-e cycles", FAILURE, "sys_enter_getsid"),
    ("--ns", USAGE_ERROR, "--ns is for --events"),
    ("-n -o stacks.folded", USAGE_ERROR, "shapes the table"),
    ("--kallsyms missing", FAILURE, "No such file"),
])
def test_mistakes(words: str, status: int, message: str, recording: Path, tmp_path: Path) -> None:
    done = sonde("report", recording, *words.split(), cwd=tmp_path)
    assert done.returncode == status and message in done.stderr
