"""`sonde report` on the text of perf script, on other tools' pprof files, and on gzipped files."""

import gzip
import json
import lzma
import re
from collections import Counter
from pathlib import Path

import pytest

from harness import ROOT, SHARED, SONDE, WORKLOADS, Word, build, check, needs_shared, sonde

SEEDS = ROOT / "tests/fuzz/seeds"
SERVICE = (SEEDS / "perf_text/service").read_text()
PARSE = "V8 Worker 2;main;LazyCompile:*parse (anonymous) app.js:39"
SERVICE_CYCLES = {f"{PARSE};RegExp:[&<>] (x)": 300, f"{PARSE};read;ext4_file_read_iter": 200,
                  "dd;0x1234;main;step (inlined);add": 70, "tmux: server;[unknown]": 5}


def folded(*words: Word) -> Counter[str]:
    sums: Counter[str] = Counter()
    for line in check(SONDE, "report", *words, "--format", "folded").splitlines():
        stack, number = line.rsplit(" ", 1)
        sums[stack] += int(number)
    return sums


def saved(folder: Path, contents: str | bytes) -> Path:
    (folder / "input").write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return folder / "input"


def self_shares(table: str) -> dict[str, str]:
    return {name: share for share, name in re.findall(r"^ +([\d.]+)% .*\[[.k]\] ([a-z_]\S*)", table, re.MULTILINE)}


@pytest.fixture(scope="module")
def recording(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("text") / "perf.data"
    check("perf", "record", "-N", "-g", "--sample-cpu", "-e", "page-faults:u,minor-faults:u", "-c", "7", "-o", path,
          build("page_toucher.c", "-O2", "-g", "-fno-omit-frame-pointer"), "700")
    return path


@pytest.mark.parametrize("flags", [
    "", "-G", "--header --ns", "-F +pid,+misc", "-F +srcline -G", "--show-task-events --show-mmap-events",
    "-F comm,tid,event,ip,sym,dso", "-F comm,period,event,ip,sym -G", "-F comm,pid,tid,cpu,time,event,ip,sym",
    "-F event,ip,sym,dso"])
def test_shares_are_those_of_perf_report(recording: Path, flags: str, tmp_path: Path) -> None:
    text = saved(tmp_path, check("perf", "script", "-i", recording, *flags.split()))
    table = ["--stdio", "--no-children", "-g", "none", "--sort", "sym"]
    theirs = check("perf", "report", "-i", recording, *table).split("minor-faults")[1]
    done = sonde("report", text, *table, "-e", "minor-faults:u")
    assert self_shares(done.stdout)["touch_first"] == self_shares(theirs)["touch_first"] and not done.stderr


@pytest.mark.parametrize("flags", ["-F ip,sym", "-G -F ip,sym", "-G -F ip,sym,dso", "-G -F comm,ip,sym",
                                   "-G -F tid,ip,sym,dso"])
def test_samples_without_times_or_events(recording: Path, flags: str, tmp_path: Path) -> None:
    text = check("perf", "script", "-i", recording, *flags.split())
    stacks = folded(saved(tmp_path, text))
    assert sum(count for stack, count in stacks.items() if stack.endswith("touch_first")) == text.count("touch_first")


@pytest.mark.parametrize("change", [
    lambda text: text, lambda text: "\ufeff" + text.replace("\n", "\r\n"), lambda text: text.replace("\n", "\r"),
    lambda text: text.replace("\t", "        "), lambda text: re.sub(r"(?m)^\s+", "", text).rstrip(),
    lambda text: text.replace("\n", "\n\n"), lambda text: gzip.compress(text.encode()),
], ids=["plain", "windows", "old mac", "no tabs", "no indentation", "double spaced", "gzip"])
def test_awkward_names_however_the_text_was_saved(tmp_path: Path, change: object) -> None:
    assert callable(change)
    assert folded(saved(tmp_path, change(SERVICE)), "-e", "cycles:P") == SERVICE_CYCLES


def test_a_flame_graph_has_every_kind_of_core(tmp_path: Path) -> None:
    text = saved(tmp_path, SERVICE)
    assert folded(text) == SERVICE_CYCLES
    assert sum(folded(text, "-e", "cpu_atom/cycles/P").values()) == 270


def test_options_and_outputs(tmp_path: Path) -> None:
    text = saved(tmp_path, SERVICE)
    assert sum(folded(text, "--pid", "812").values()) == 500
    assert sum(folded(text, "-d", "[ext4]").values()) == 200
    assert sum(folded(text, "-e", "cycles:P", "--time", "54.2,54.35").values()) == 270
    assert "dd;0x1234;main;add" in folded(text, "--no-inline")
    samples = [json.loads(line) for line in check(SONDE, "report", text, "--format", "jsonl").splitlines()]
    assert [(one["tid"], one["cpu"], one["time_ns"]) for one in samples[:2]] == [(815, 2, 54_100_000_000),
                                                                                 (815, 17, 54_200_000_000)]
    assert samples[-1]["args"] == {"text": "prev_comm=dd prev_pid=9 ==> next_comm=a: b next_pid=0"}
    assert "# hostname : web-3" in check(SONDE, "report", text, "--header-only")
    done = sonde("report", text, "-o", tmp_path / "page.htm")
    assert (tmp_path / "page.htm").read_text().lower().startswith("<!doctype html>")
    assert "1 line left out" in done.stderr and "Failed to open" in done.stderr and "12 samples" in done.stderr


def test_a_lone_frame_that_is_called_inlined(tmp_path: Path) -> None:
    assert folded(saved(tmp_path, "app 1 1.000000: 3 cycles: 10 step+0x4 (inlined)\n"), "-S", "step") == {"app;step": 3}


def test_limit_and_a_long_name(tmp_path: Path) -> None:
    names = ["a", "W" * 5000, "c", "d"]
    rows = [f"app 1 1.000000: {9 - n} cycles: 10 {name} (/{name})" for n, name in enumerate(names)]
    table = check(SONDE, "report", saved(tmp_path, "\n".join(rows)), "--limit", "3")
    assert "[.] c" in table and "[.] d" not in table and "1 more row" in table
    assert max(len(line) for line in table.splitlines() if "WW" not in line) < 80


def test_limit_of_a_perf_data(recording: Path) -> None:
    rows = check(SONDE, "report", recording, "--limit", "2", "-g", "none", "-e", "page-faults:u")
    assert len(re.findall(r"^ +[\d.]+%", rows, re.MULTILINE)) == 2


@needs_shared
@pytest.mark.parametrize("name", ["cpu-clock", "kprobe", "pipe", "tracepoint"])
def test_recorded_text_has_the_samples_that_perf_reported(name: str, tmp_path: Path) -> None:
    def unpacked(kind: str) -> str:
        return lzma.decompress((SHARED / f"recordings/{name}.{kind}.txt.xz").read_bytes()).decode()

    def totals(report: str) -> list[str]:
        return sorted(re.findall(r"^# Samples: [1-9].*", report, re.MULTILINE))

    done = sonde("report", saved(tmp_path, unpacked("script")))
    assert totals(done.stdout) == totals(unpacked("report")) != [] and not done.stderr


@pytest.mark.parametrize("contents", [b"main;parse 20\nmain;lex 5\n", (SEEDS / "trace_text/events").read_bytes()],
                         ids=["folded", "ftrace"])
def test_gzipped_text(tmp_path: Path, contents: bytes) -> None:
    plain = check(SONDE, "report", saved(tmp_path, contents))
    packed = saved(tmp_path, gzip.compress(contents))
    assert check(SONDE, "report", packed) == plain
    assert "would replace" in sonde("report", packed, "-o", packed).stderr
    done = sonde("report", saved(tmp_path, gzip.compress(contents)[:-8]))
    assert done.stdout == plain and "cut short" in done.stderr


def test_a_heap_profile_of_go(tmp_path: Path) -> None:
    check("go", "run", WORKLOADS / "heap.go", tmp_path / "heap.pb.gz")

    def of(name: str, *words: Word) -> int:
        return sum(count for stack, count in folded(*words).items() if stack.endswith(f"main.main;main.{name}"))

    heap = tmp_path / "heap.pb.gz"
    assert (of("keep", heap), of("churn", heap)) == (30 * 4096, 0)
    assert of("churn", heap, "-e", "alloc_space") == 500 * 1024 and of("churn", heap, "-e", "alloc_objects") == 500
    assert re.search(r"event 'inuse_space'\n# Event count \(approx.\): \d+ bytes", check(SONDE, "report", heap))
    assert "only alloc_objects, alloc_space" in sonde("report", heap, "-e", "cpu").stderr
    check(SONDE, "report", heap, "-o", tmp_path / "again.pb.gz")
    assert folded(tmp_path / "again.pb.gz") == folded(heap)
    assert "main.churn" in check(SONDE, "report", "--diff", heap, heap, "-e", "alloc_space")
