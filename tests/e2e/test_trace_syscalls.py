"""sonde trace on system calls, by both engines, against strace."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path
from typing import Any

import pytest
from harness import (FAILURE, NOBODY, SONDE, USAGE_ERROR, Word, as_nobody, build, check, needs_bpf, run, sonde,
                     stated_calls, wait_until)

both_engines = pytest.mark.parametrize("engine", [pytest.param([], marks=needs_bpf, id="bpf"),
                                                  pytest.param(["--ptrace"], id="ptrace")])
PARTS = ["files", "controls", "waiting", "sockets", "process", "children"]
# What differs from one run to the next.
CHANGING = [
    (r"0x[57][0-9a-f]{11}", "ADDRESS"),
    (r" +=", " ="),
    (r'^getrandom\("(\\x..)+"', "getrandom("),
    (r"((?:pipe|socket|TCP|UDP|UNIX-STREAM):\[)\d+(->\d+)?\]", r"\1]"),
    (r"(127\.0\.0\.1:|htons\()\d{4,}", r"\1PORT"),
    (r"si_[us]time=\d+( /\*.*?\*/)?", "TIME"),
]
# The text in which a number may be a thread's id. Elsewhere, a length or an offset may equal one by chance.
HOLDS_IDS = r"^(clone3?|wait4|get[pt]id|set_tid_address|(tg)?kill)\(.*|si_pid=\d+"


def calls_by_thread(path: Path) -> list[list[str]]:
    """Each thread's lines, whole again where they were split, with threads named by their order."""
    threads: dict[str, str] = {}
    for line in path.read_text().splitlines(keepends=True):
        thread, text = line.split(maxsplit=1)
        threads[thread] = threads.get(thread, "") + text
    names = {thread: f"THREAD{index}" for index, thread in enumerate(threads)}

    def name_threads(found: re.Match[str]) -> str:
        return re.sub(r"(?<=[ (=\[])\d+\b", lambda number: names.get(number[0], number[0]), found[0])

    texts = []
    for text in threads.values():
        text = re.sub(r" <unfinished \.\.\.>\n<\.\.\. \w+ resumed>", "", text)
        text = re.sub(HOLDS_IDS, name_threads, text, flags=re.MULTILINE)
        text = re.sub(r"^(getppid\(\)).*", r"\1", text, flags=re.MULTILINE)
        for pattern, replacement in CHANGING:
            text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
        texts.append(text.splitlines())
    return texts


def test_a_length_is_not_taken_for_a_thread(tmp_path: Path) -> None:
    (tmp_path / "trace").write_text('784 gettid() = 784\n784 read(3, "", 784) = 784\n')
    assert calls_by_thread(tmp_path / "trace") == [["gettid() = THREAD0", 'read(3, "", 784) = 784']]


def assert_as_strace(engine: list[str], folder: Path, *words: Word) -> list[list[str]]:
    theirs = run("strace", "-f", "-o", folder / "theirs", *words, cwd=folder)
    ours = sonde("trace", *engine, "-o", folder / "ours", *words, cwd=folder)
    assert (ours.returncode, ours.stdout, ours.stderr) == (theirs.returncode, theirs.stdout, "")
    expected = calls_by_thread(folder / "theirs")
    assert calls_by_thread(folder / "ours") == expected
    return expected


def decoded(part: str) -> list[Word]:
    return [build("decoded_calls.c", "-O1", "-w"), part]


def events_of(engine: list[str], *words: Word) -> list[dict[str, Any]]:
    return [json.loads(line) for line in sonde("trace", *engine, "--format", "jsonl", *words).stderr.splitlines()]


@both_engines
def test_calls_print_as_strace_prints_them(engine: list[str], tmp_path: Path) -> None:
    names = {line.split("(")[0] for part in PARTS for thread in assert_as_strace(engine, tmp_path, *decoded(part))
             for line in thread}
    assert len(names) > 120


@both_engines
@pytest.mark.parametrize("options, part", [
    ("-y", "files"), ("-yy", "files"), ("-y", "sockets"), ("-yy", "sockets"), ("-yy", "waiting"),
    ("-s 0 -e read,write,readv,openat", "files"),
    ("-s 2", "files"), ("-s 2", "waiting"), ("-s 2", "children"), ("-s 100000", "files"),
    ("-z", "files"), ("-Z", "files"), ("-e status=failed", "controls"), ("-P /dev/null", "files"),
    ("-P missing", "files"), ("-e trace=%file", "children"), ("-e trace=network,close", "sockets"),
    ("-e trace=!%memory,%desc", "process"), ("-e !write", "files"), ("-e /^rt_", "process"),
    ("-e write,sendto", "sockets"), ("-e trace=?nosuch,1", "files"), ("-e trace=none", "children"),
    ("-e none -e signal=!term", "children"), ("-qq -e execve", "children"), ("-e execveat", "children"),
])
def test_options_do_what_straces_do(engine: list[str], options: str, part: str, tmp_path: Path) -> None:
    assert any(assert_as_strace(engine, tmp_path, *options.split(), *decoded(part)))


@both_engines
def test_a_real_program(engine: list[str], tmp_path: Path) -> None:
    assert_as_strace(engine, tmp_path, "-y", "-e", "%file,getdents64,close", "ls", "-lR", "/usr/include/linux/can")


# The workload has seccomp deny its calls, so only ptrace sees them.
def test_every_call_has_as_many_arguments_as_in_strace() -> None:
    def arguments(lines: str) -> dict[str, int]:
        return {name: len(re.sub(r"\(.*?\)", "", inside).split(", ")) if inside else 0
                for name, inside in re.findall(r"^(\w+)\((.*)\) += -1 ENOSYS", lines, re.MULTILINE)}

    program = build("every_syscall.c", "-O2")
    ours, theirs = arguments(sonde("trace", "--ptrace", program).stderr), arguments(run("strace", program).stderr)
    differing = {name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]}
    assert len(ours.keys() & theirs.keys()) > 350
    # The kernel has none of these, or their arguments depend on a command that is not decoded.
    assert differing <= set("""
        _sysctl afs_syscall create_module epoll_ctl_old epoll_wait_old get_kernel_syms getpmsg lookup_dcookie
        nfsservctl putpmsg query_module security tuxcall vserver keyctl membarrier ptrace reboot syslog""".split())


@both_engines
def test_summary_counts_as_straces_does(engine: list[str], tmp_path: Path) -> None:
    def table(*tool: Word) -> list[list[str]]:
        lines = run(*tool, "-c", *decoded("files"), cwd=tmp_path).stderr.splitlines()
        return sorted(line.split() if line[0] in "%-" else line.split()[3:] for line in lines)

    assert table(SONDE, "trace", *engine) == table("strace", "-f")


@both_engines
def test_times(engine: list[str]) -> None:
    before = time.time()
    lines = [sonde("trace", *engine, "-T", flag, "-e", "clock_nanosleep", "sleep", "0.05", env={"TZ": "UTC"}).stderr
             for flag in ("-ttt", "-tt", "-t")]
    start, spent = map(float, re.findall(r"^(\d+\.\d{6}) clock_nanosleep.* = 0 <(\d\.\d{6})>$", lines[0], re.M)[0])
    assert spent >= 0.05 and before < start < start + spent < time.time()
    seconds = [time.strftime("%H:%M:%S", time.gmtime(second)) for second in range(int(before), int(time.time()) + 1)]
    assert re.match(r"(\S+)\.\d{6} clock", lines[1]) and lines[1][:8] in seconds and lines[2].split()[0] in seconds


@both_engines
def test_json_lines(engine: list[str]) -> None:
    script = r"printf 'é\n' >/dev/null; printf '\377%040d' 0 >/dev/null; cat /missing 2>/dev/null; kill $$"
    before = time.time_ns()
    events = events_of(engine, "-y", "-e", "write,openat", "-P", "/dev/null", "-P", "/missing", "sh", "-c", script)
    assert all(list(event)[:8] == "time_ns pid tid comm probe args ret duration_ns".split() for event in events)
    assert all(before < event["time_ns"] < time.time_ns() for event in events)
    text, binary = [event for event in events if event["probe"] == "syscall:write" and event["comm"] == "sh"]
    assert (text["args"], text["ret"], text["paths"]) == ({"fd": 1, "buf": "é\n", "count": 3}, 3, {"fd": "/dev/null"})
    assert (binary["args"]["buf"], binary["cut"]) == ([255] + [ord("0")] * 31, ["buf"])
    (failed,) = [event for event in events if "error" in event]
    assert (failed["comm"], failed["args"]["filename"], failed["args"]["flags"], failed["ret"], failed["error"]) == (
        "cat", "/missing", "O_RDONLY", -2, "ENOENT")
    assert [(event["probe"], event["args"]["signal"]) for event in events[-2:]] == [
        ("signal", "SIGTERM"), ("exit", "SIGTERM")]


@both_engines
def test_filters_and_further_values(engine: list[str], tmp_path: Path) -> None:
    done = sonde("trace", *engine, "-qq", "-e", "write", "--filter", "count == 45", "--show", "count * 2", "-s", "4",
                 "-e", "%file", "--filter", "retval == -17", *decoded("files"), cwd=tmp_path)
    assert done.stderr.splitlines() == [
        'write(4, "text"..., 45, count * 2=90)   = 45',
        'renameat2(AT_FDCWD, "renamed", AT_FDCWD, "hard", RENAME_NOREPLACE) = -1 EEXIST (File exists)']


@both_engines
def test_a_buffer_ends_at_its_count_and_a_descriptor_is_signed(engine: list[str]) -> None:
    script = """import ctypes, mmap, socket
ctypes.CDLL(None).write(1, b"text and more", 4)
mmap.mmap(-1, 12345)
ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
ours.send(b"long message")
theirs.recv_into(bytearray(4), 4, socket.MSG_TRUNC)"""
    done = sonde("trace", *engine, "-qq", "-e", "write", "--filter", 'buf == "text"', "--show", "buf",
                 "-e", "mmap", "--filter", "fd == -1 && len == 12345", "-e", "recvfrom",
                 "/usr/bin/python3", "-c", script)
    written, mapped, received = done.stderr.splitlines()
    assert written.startswith('write(1, "text", 4, buf=') and "more" not in written
    assert mapped.startswith("mmap(NULL, 12345,") and '"long", 4, MSG_TRUNC, NULL, NULL) = 12' in received
    assert "filled in by the call" in sonde("trace", *engine, "-e", "read", "--filter", 'buf ~ "a*"', "true").stderr


@both_engines
def test_an_exec_by_a_second_thread(engine: list[str]) -> None:
    script = "import os, threading; threading.Thread(target=os.execv, args=('/bin/true', ['true'])).start()"
    ends = re.findall(r"\+\+\+ (.*) \+\+\+", sonde("trace", *engine, "/usr/bin/python3", "-c", script).stderr)
    assert ends == ["superseded by execve", "exited with 0"]


@both_engines
def test_a_child_that_is_first_to_be_seen_is_named(engine: list[str]) -> None:
    assert re.match(r"\[pid +\d+\] uname", sonde("trace", *engine, "-e", "uname", "sh", "-c", "uname; true").stderr)


def test_a_limit_within_a_character_leaves_text() -> None:
    written = events_of(["--ptrace"], "-s", "2", "-e", "write", "echo", "aé")[0]
    assert (written["args"]["buf"], written["cut"]) == ("a", ["buf"])


def test_ctrl_c_leaves_the_command_time_to_tidy_up(tmp_path: Path) -> None:
    script = "trap 'sleep 0.2; echo tidy >done; exit' INT; echo >ready; while :; do sleep 0.05; done"
    terminal, its_end = os.openpty()
    words: list[Word] = ["setsid", "--ctty", SONDE, "trace", "-e", "none", "-o", os.devnull, "sh", "-c", script]
    with subprocess.Popen(words, stdin=its_end, cwd=tmp_path):
        wait_until((tmp_path / "ready").exists)
        os.write(terminal, b"\x03")
    wait_until((tmp_path / "done").exists)


@both_engines
@pytest.mark.parametrize("options, share", [([], 3), (["--no-follow"], 1)])
def test_threads_and_children(engine: list[str], options: list[str], share: int) -> None:
    done = sonde("trace", *engine, *options, "-e", "getppid", build("events.c", "-O2"), "family", "50")
    assert done.returncode == 0
    assert done.stderr.count("getppid(") * 3 == stated_calls(done.stdout)["getppid"] * share
    assert len(set(re.findall(r"^\[pid +(\d+)\] getppid", done.stderr, re.MULTILINE))) == share - 1


@both_engines
def test_a_running_process_and_a_call_that_waits(engine: list[str], tmp_path: Path) -> None:
    output = tmp_path / "trace"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as target:
        assert target.stdin is not None and target.stdout is not None
        stdin, stdout = target.stdin, target.stdout

        def echoes() -> bool:
            return bool(stdin.write(b"ping\n")) and stdout.readline() == b"ping\n"

        assert echoes()
        words: list[Word] = [SONDE, "trace", *engine, "-o", output, "-p", str(target.pid)]
        with subprocess.Popen(words) as tracer:
            wait_until(lambda: echoes() and output.exists() and 'write(1, "ping\\n", 5)' in output.read_text())
            wait_until(lambda: output.read_text().endswith("read(0, "))
            tracer.send_signal(signal.SIGINT)
        assert tracer.returncode == 0 and output.read_text().endswith("read(0,  <detached ...>\n")
        assert echoes() and "TracerPid:\t0\n" in Path(f"/proc/{target.pid}/status").read_text()
    assert target.returncode == 0


@needs_bpf
def test_lost_events_are_counted_and_marked(tmp_path: Path) -> None:
    # The reader is stopped while the calls are made.
    script = 'kill -STOP $PPID; "$0" family 20000; kill -CONT $PPID; sleep 0.2; "$0" family 1'
    done = sonde("trace", "--buffer", "1", "-e", "getppid", "-o", tmp_path / "trace", "bash", "-c", script,
                 build("events.c", "-O2"))
    text = (tmp_path / "trace").read_text()
    marked = sum(int(number.replace(",", "")) for number in re.findall(r"^--- (\S+) events? lost ---$", text, re.M))
    assert f"Warning: {marked:,} events lost" in done.stderr and "getppid(" in text[text.rindex(" lost ---"):]
    whole = sonde("trace", "-e", "getppid", "bash", "-c", script.replace("20000", "1"), build("events.c", "-O2"))
    others = len(whole.stderr.splitlines()) - whole.stderr.count("resumed>") - stated_calls(whole.stdout)["getppid"]
    shown = len(text.splitlines()) - text.count("resumed>") - text.count(" lost ---")
    # Whether SIGCHLD is blocked at the moment decides if two become one.
    assert abs(shown + marked - stated_calls(done.stdout)["getppid"] - others) <= 1


@both_engines
@pytest.mark.parametrize("selection", [[], ["-e", "write,openat"]], ids=["all", "some"])
@pytest.mark.parametrize("fault", ["closed pipe", "full disk", "killed"])
def test_the_target_outlives_its_trace(engine: list[str], selection: list[str], fault: str, tmp_path: Path) -> None:
    script = 'echo ready; read -r _; for i in 1 2 3 4 5; do cat "$0"; sleep 0.05; done; exit "$1"'
    (tmp_path / "file").write_text("text\n")
    status = {"closed pipe": 7, "full disk": 0, "killed": 0}[fault]
    output = [] if fault == "closed pipe" else ["-o", "/dev/full" if fault == "full disk" else os.devnull]
    words: list[Word] = [SONDE, "trace", *engine, *selection, *output, "sh", "-c", script, "file", str(status)]
    pipe = subprocess.PIPE
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=pipe, text=True, cwd=tmp_path) as tracer:
        assert tracer.stdin is not None and tracer.stdout is not None and tracer.stderr is not None
        assert tracer.stdout.readline() == "ready\n"
        if fault == "killed":
            tracer.kill()
        if fault == "closed pipe":
            tracer.stderr.close()
        tracer.stdin.write("\n")
        tracer.stdin.close()
        assert tracer.stdout.read() == "text\n" * 5
        assert fault != "full disk" or "No space left on device" in tracer.stderr.read()
    assert tracer.returncode == {"closed pipe": 7, "full disk": 1, "killed": -signal.SIGKILL}[fault]


@both_engines
def test_a_stopped_target_stays_stopped(engine: list[str]) -> None:
    script = """sleep 0.1 & kill -STOP $!; sleep 0.4; grep -c '^State:.[Tt]' /proc/$!/status; kill -CONT $!; wait $!"""
    assert check(SONDE, "trace", *engine, "-e", "kill", "sh", "-c", script) == "1\n"


def test_needs_no_privilege(public_folder: Path) -> None:
    tool, program = (shutil.copy(file, public_folder) for file in (SONDE, build("typed_calls.c", "-O2", "-g")))
    done = run(tool, "trace", "-e", "getppid,process_vm_readv,user:shown_nest,user:shown_text", "-e", "write",
               "--filter", "fd == 2", program, **as_nobody())
    note, *lines = done.stderr.splitlines()
    assert done.returncode == 0 and "ptrace" in note and "root" in note
    assert Counter(line.split("(")[0] for line in lines) == Counter([
        "shown_text", "shown_nest", "  shown_nest", "    shown_nest", "      getppid",
        "    } shown_nest", "  } shown_nest", "} shown_nest", "+++ exited with 0 +++"])


@needs_bpf
def test_running_as_another_user() -> None:
    done = sonde("trace", "-u", "nobody", "-e", "geteuid", "id", "-u", cwd="/")
    assert done.stdout == f"{NOBODY}\n" and re.search(rf"^geteuid\(\) += {NOBODY}$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize("words, status, message", [
    ("", USAGE_ERROR, "no command to trace"),
    ("-e trace=wirte true", USAGE_ERROR, "did you mean write"),
    ("-e trace=%nett true", USAGE_ERROR, "no class of system calls"),
    ("-e inject=write true", USAGE_ERROR, "-e inject= is not supported"),
    ("-e signal=FOO true", USAGE_ERROR, "no signal called 'FOO'"),
    ("-e write --filter cuont>1 true", FAILURE, "did you mean count"),
    ("-e write --show nothing true", FAILURE, "there is no 'nothing' here"),
    ("-ff true", USAGE_ERROR, "-ff is not supported"),
    ("-v true", USAGE_ERROR, "-v is not supported"),
    ("-z -Z true", USAGE_ERROR, "only one of"),
    ("-c -T true", USAGE_ERROR, "-c prints no events"),
    ("-s 2000000 true", USAGE_ERROR, "from 0 to 1048576"),
    ("-o trace.csv true", USAGE_ERROR, "use .jsonl, .html"),
    ("-Z -e user:main true", USAGE_ERROR, "none is traced"),
])
def test_mistakes(words: str, status: int, message: str, tmp_path: Path) -> None:
    done = sonde("trace", *words.split(), cwd=tmp_path)
    assert message in done.stderr
    assert done.returncode == status, done.stderr
