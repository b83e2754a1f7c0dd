"""sonde ftrace, on its own command's events. All that is system-wide or traces functions is in the guests' cases."""

import json
import os
import re
import stat
import subprocess
from pathlib import Path

import pytest
from harness import FAILURE, SONDE, USAGE_ERROR, Word, build, check, needs_tracepoints, sonde, stated_calls, wait_until

pytestmark = needs_tracepoints
INSTANCES = Path("/sys/kernel/tracing/instances")


def events() -> Path:
    return build("events.c", "-O2")


def count_in(folder: Path, *options: Word) -> int:
    return len(check(SONDE, "report", "--format", "jsonl", *options, cwd=folder).splitlines())


@pytest.mark.parametrize("options",
                         ["", "--compression zlib", "--compression none", "--file-version 6", "--btf -C mono"])
def test_trace_cmd_reads_every_event(options: str, tmp_path: Path) -> None:
    done = sonde("ftrace", *options.split(), "-e", "sys_enter_getppid", "-F", "-c", events(), "family", "20000",
                 cwd=tmp_path)
    stated = stated_calls(done.stdout)["getppid"]
    assert f"wrote {stated:,} events" in done.stderr and count_in(tmp_path) == stated
    if "zlib" not in options:  # Debian's trace-cmd is built without it.
        assert check("trace-cmd", "report", cwd=tmp_path).count(" sys_enter_getppid:") == stated


def test_without_c_only_the_first_thread(tmp_path: Path) -> None:
    done = sonde("ftrace", "-e", "syscall:getppid,getsid", "-v", "-e", "syscalls/sys_exit_*", "-F", events(), "family",
                 "50", cwd=tmp_path)
    assert count_in(tmp_path) == stated_calls(done.stdout)["own_getppid"]


def test_a_filter_and_stacks(tmp_path: Path) -> None:
    done = sonde("ftrace", "-e", "raw_syscalls:sys_enter", "-f", "id == 1", "-T", "-F", events(), "writes", "3",
                 cwd=tmp_path)
    assert count_in(tmp_path, "-e", "sys_enter", "--filter",
                    "args[2] == 777") == 2 * stated_calls(done.stdout)["marked"]
    assert re.search(r"kernel_stack:.*\n(\t=> \w+\n)*\t=> entry_SYSCALL_64", check(SONDE, "report", cwd=tmp_path))


def test_a_filter_leaves_out_the_events_that_it_does_not_fit(tmp_path: Path) -> None:
    done = sonde("ftrace", "-e", "syscall:write", "-f", "count == 777", "-F", events(), "writes", "3", cwd=tmp_path)
    assert count_in(tmp_path) == stated_calls(done.stdout)["marked"]
    assert "not fit syscalls:sys_exit_write" in done.stderr


def test_what_is_dropped_is_counted(tmp_path: Path) -> None:
    done = sonde("ftrace", "-b", "8", "-e", "sys_enter_getppid", "-F", "-c", events(), "crowd", "20000", cwd=tmp_path)
    dropped = sum(int(count.replace(",", "")) for count in re.findall(r"([\d,]+) events? dropped", done.stderr))
    kept = [json.loads(line)["probe"]
            for line in check(SONDE, "report", "--format", "jsonl", cwd=tmp_path).splitlines()]
    assert len(kept) - kept.count("lost") + dropped == 8 * stated_calls(done.stdout)["each"]


def test_the_previous_file_is_kept_and_the_status_is_the_commands(tmp_path: Path) -> None:
    (tmp_path / "trace.dat").write_text("earlier")
    assert sonde("ftrace", "-e", "sched_process_exit", "-F", "sh", "-c", "exit 7", cwd=tmp_path).returncode == 7
    assert (tmp_path / "trace.dat.old").read_text() == "earlier" and count_in(tmp_path) == 1
    assert stat.S_IMODE((tmp_path / "trace.dat").stat().st_mode) == 0o600
    assert sorted(os.listdir(tmp_path)) == ["trace.dat", "trace.dat.old"]


def test_after_sigkill_the_file_reads_and_the_instance_goes(tmp_path: Path) -> None:
    with subprocess.Popen([events(), "paced", "100000"]) as target:
        words: list[Word] = [SONDE, "ftrace", "-e", "sys_enter_getppid", "-P", str(target.pid)]
        with subprocess.Popen(words, cwd=tmp_path) as recorder:
            try:
                wait_until(lambda: "getppid" in sonde("report", cwd=tmp_path).stdout)
                assert list(INSTANCES.glob(f"sonde-{recorder.pid}-*"))
            finally:
                recorder.kill()
                target.kill()
    wait_until(lambda: not list(INSTANCES.glob(f"sonde-{recorder.pid}-*")))
    done = sonde("report", cwd=tmp_path)
    assert done.returncode == 0 and "sys_enter_getppid" in done.stdout and "cut short" in done.stderr


@pytest.mark.parametrize("words, status, message", [
    ("-F true", USAGE_ERROR, "nothing to record"),
    ("-e sched_swich -F true", FAILURE, "sched_switch"),
    ("-e kernel:vfs_write -F true", USAGE_ERROR, "is no tracepoint"),
    ("-e sched_switch -f nothing==1 -F true", FAILURE, "sched:sched_switch: there is no 'nothing' here"),
    ("-f pid==1 -e sched_switch -F true", USAGE_ERROR, "-f needs an -e"),
    ("-e sched -g vfs_write -F true", USAGE_ERROR, "needs -p function_graph"),
    ("-e sched -O no-such -F true", FAILURE, "has no option"),
    ("-e sched -C sundial -F true", FAILURE, "no clock 'sundial'"),
    ("-e sched -b 4000000000 -F true", FAILURE, "half of the memory"),
    ("-e sched -M xyz -F true", USAGE_ERROR, "hexadecimal mask"),
    ("-e sched -F -o /dev/null true", USAGE_ERROR, "regular file"),
    ("-e sched -F --file-version 6 --btf true", USAGE_ERROR, "no place for --btf"),
    ("-e sched -F -B mine true", USAGE_ERROR, "instance of its own"),
])
def test_mistakes(words: str, status: int, message: str, tmp_path: Path) -> None:
    done = sonde("ftrace", *words.split(), cwd=tmp_path)
    assert message in done.stderr and not os.listdir(tmp_path)
    assert done.returncode == status, done.stderr
