"""sonde record, with perf as the reader and the workload's own paths as the answer."""

import json
import os
import re
import resource
import shutil
import stat
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from harness import (FAILURE, SONDE, USAGE_ERROR, Word, build, check, needs_bpf, needs_tracepoints, run, sonde,
                     stated_calls, wait_until)
from stacks import path_of, program, stated_stacks

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
SPIN = ["spin", "200000000"]
SPUN = {"*;main;descend;descend;left", "*;main;right"}


def perf_samples(file: Path) -> list[list[str]]:
    """Each sample's functions as perf names them, the outermost first."""
    text = check("perf", "script", "-i", file, "--no-inline", "-F", "ip,sym")
    return [[line.split(maxsplit=1)[1] for line in reversed(sample.splitlines())]
            for sample in text.strip("\n").split("\n\n\n")]


def own_samples(file: Path, *options: Word) -> list[list[str]]:
    lines = check(SONDE, "report", file, "--no-inline", "--format", "jsonl", *options).splitlines()
    return [[frame["function"] or "[unknown]" for frame in reversed(json.loads(line)["stack"])] for line in lines]


def paths_to_probed(samples: list[list[str]]) -> Counter[str]:
    return Counter(path_of(sample) for sample in samples if "probed" in sample)


@pytest.mark.parametrize("options, flags", [
    ("-g", "-O2 -fomit-frame-pointer"), ("-g -z", "-O2 -fomit-frame-pointer"), ("-g -o -", "-O2"),
    ("--call-graph dwarf,4096 -c 1000000 -e cpu-clock -m 64", "-O2"), ("--call-graph fp -F 999", "-O0")])
def test_perf_reads_whole_stacks(options: str, flags: str, tmp_path: Path) -> None:
    file = tmp_path / "perf.data"
    done = run("sh", "-c", '"$@" >piped', "sh", SONDE, "record", *options.split(), program(*flags.split()), *SPIN,
               cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    if options.endswith("-"):
        (tmp_path / "piped").rename(file)
    theirs = perf_samples(file)
    assert f"wrote {len(theirs):,} samples" in done.stderr
    assert paths_to_probed(theirs).keys() == SPUN
    assert paths_to_probed(own_samples(file)) == paths_to_probed(theirs)


@needs_bpf
@pytest.mark.parametrize("probe", ["user:probed", "syscall:getsid", "syscalls:sys_enter_getsid"])
def test_each_call_of_a_probe_is_a_sample(probe: str, tmp_path: Path) -> None:
    done = sonde("record", "-e", probe, "-g", program("-O2"), cwd=tmp_path)
    expected = stated_stacks(done.stdout.replace(";folded_in", ""))
    assert paths_to_probed(perf_samples(tmp_path / "perf.data")) == expected


@needs_tracepoints
def test_a_filtered_tracepoint_keeps_its_fields(tmp_path: Path) -> None:
    done = sonde("record", "-R", "-f", "-e", "syscalls:sys_enter_write", "--filter", "count == 777",
                 build("events.c", "-O2"), "writes", "4", cwd=tmp_path)
    theirs = check("perf", "script", cwd=tmp_path).splitlines()
    assert len(theirs) == stated_calls(done.stdout)["marked"] and "-f is obsolete" in done.stderr
    ours = check(SONDE, "report", "--events", cwd=tmp_path).splitlines()
    assert [line.split()[:5] for line in ours] == [line.split()[:5] for line in theirs]
    assert {json.loads(line)["args"]["count"]
            for line in check(SONDE, "report", "--format", "jsonl", cwd=tmp_path).splitlines()} == {777}


def test_a_running_process(tmp_path: Path) -> None:
    with subprocess.Popen([program("-O2"), "spin", str(10 ** 12)]) as target:
        try:
            done = sonde("record", "-g", "-p", str(target.pid), "--duration", "0.5", cwd=tmp_path)
            assert done.returncode == 0 and target.poll() is None
        finally:
            target.kill()
    assert paths_to_probed(perf_samples(tmp_path / "perf.data")).keys() == {"*;main;descend;descend;left"}


def test_the_previous_file_is_kept_and_the_status_is_the_commands(tmp_path: Path) -> None:
    (tmp_path / "perf.data").write_text("earlier")
    assert sonde("record", "sh", "-c", "exit 7", cwd=tmp_path).returncode == 7
    assert (tmp_path / "perf.data.old").read_text() == "earlier"
    assert stat.S_IMODE((tmp_path / "perf.data").stat().st_mode) == 0o600


@pytest.mark.parametrize("options", [[], ["-z"]])
def test_a_killed_recording_reads_up_to_the_cut(options: list[str], tmp_path: Path) -> None:
    file = tmp_path / "perf.data"
    with subprocess.Popen([program("-O2"), "spin", str(10 ** 12)]) as target:
        words: list[Word] = [SONDE, "record", "-g", *options, "-p", str(target.pid), "-o", file]
        with subprocess.Popen(words) as recorder:
            try:
                wait_until(lambda: "probed" in sonde("report", file).stdout)
            finally:
                recorder.kill()
                target.kill()
    done = sonde("report", file)
    assert done.returncode == 0 and "descend" in done.stdout and "cut short" in done.stderr


def test_a_full_disk_leaves_the_command_running_and_the_file_readable(tmp_path: Path) -> None:
    done = sonde("record", "-g", "sh", "-c", f'"$0" {" ".join(SPIN)}; echo finished', program("-O2"), cwd=tmp_path,
                 preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_001, 50_001)))
    assert (done.returncode, done.stdout) == (1, "finished\n") and "File too large" in done.stderr
    read = sonde("report", cwd=tmp_path)
    assert read.returncode == 0 and "probed" in read.stdout and "cut short" in read.stderr


def test_perfs_copies_of_the_stack_are_unwound(tmp_path: Path) -> None:
    check("perf", "record", "-N", "-F", "500", "--call-graph", "dwarf", "-o", tmp_path / "perf.data",
          program("-O2"), *SPIN)
    theirs = paths_to_probed(perf_samples(tmp_path / "perf.data"))
    assert paths_to_probed(own_samples(tmp_path / "perf.data")) == theirs and theirs.keys() == SPUN


def test_inlined_functions_and_source_lines(tmp_path: Path) -> None:
    sonde("record", "-g", program(), *SPIN, cwd=tmp_path)
    source = (Path(__file__).parents[1] / "workloads/stacks.c").read_text().splitlines()
    lines = [next(i + 1 for i, line in enumerate(source) if text in line)
             for text in ("void folded_in", "folded_in(7)")]
    assert re.search(r"folded_in\S* \(inlined\)\n  stacks.c:{}\n.* right\+.*\n  stacks.c:{}\n".format(*lines),
                     check(SONDE, "report", "--events", "--source-lines", cwd=tmp_path))


def test_generated_code_is_named_by_its_map(tmp_path: Path) -> None:
    names = Path(sonde("record", "-g", program(), "spin generated", SPIN[1], cwd=tmp_path).stdout.strip())
    try:
        assert ["made at run time", "left", "probed"] in [sample[-3:] for sample in own_samples(tmp_path / "perf.data")]
    finally:
        names.unlink()


def test_a_rebuilt_program_is_not_used(tmp_path: Path) -> None:
    copy = Path(shutil.copy(program("-O2"), tmp_path))
    sonde("record", "-N", copy, *SPIN, cwd=tmp_path)
    kept = tmp_path / "root" / copy.relative_to("/")
    kept.parent.mkdir(parents=True)
    copy.rename(kept)
    shutil.copy(program("-O0"), copy)
    done = sonde("report", cwd=tmp_path, env={"HOME": str(tmp_path)})
    assert "probed" not in done.stdout and f"{copy} is another build" in done.stderr
    assert "[.] probed" in check(SONDE, "report", "--symfs", "root", cwd=tmp_path)


@pytest.mark.parametrize("words, status, message", [
    ("--call-graph lbr true", USAGE_ERROR, "needs fp, dwarf"),
    ("-F 0 true", USAGE_ERROR, "-F needs"),
    ("-F 10 -c 10 true", USAGE_ERROR, "only one of"),
    ("-m 3T true", USAGE_ERROR, "-m needs"),
    ("--filter pid>1 true", USAGE_ERROR, "the -e before it"),
    ("-e user:main%return true", USAGE_ERROR, "as it begins"),
    ("-b true", USAGE_ERROR, "-b is not supported"),
    ("-o missing/perf.data true", FAILURE, "No such file"),
])
def test_mistakes(words: str, status: int, message: str, tmp_path: Path) -> None:
    done = sonde("record", *words.split(), cwd=tmp_path)
    assert message in done.stderr
    assert done.returncode == status, done.stderr


def test_the_file_keeps_truncation_and_its_span_of_time(tmp_path: Path) -> None:
    sonde("record", "--call-graph", "dwarf,16", program("-O2"), *SPIN, cwd=tmp_path)
    done = sonde("report", "--format", "folded", cwd=tmp_path)
    assert re.search(r"^stacks;\[truncated\];.*probed", done.stdout, re.MULTILINE) and "truncated" in done.stderr
    assert "probed" in check("perf", "report", "-i", tmp_path / "perf.data", "--time", "10%-90%")
