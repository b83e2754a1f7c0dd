"""Completion: what sonde answers, and what pressing Tab does in real shells."""

import os
import pty
import re
import select
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness import ROOT, SONDE, TIMEOUT_SECONDS, build, check, needs_tracepoints
from helps import commands, options_of


def candidates(before: str, after: str = "", cwd: Path = ROOT) -> list[str]:
    kind, _, *lines = check(SONDE, "--complete", before, after, cwd=cwd).splitlines()
    assert kind == "words"
    return [line.split("\t")[0] for line in lines]


def test_every_command_and_option_is_offered() -> None:
    assert candidates("sonde ") == candidates("sonde help ") == sorted(commands())
    for command in commands():
        assert candidates(f"sonde {command} -") == sorted(name for one in options_of(command) for name in one.names)


@pytest.mark.parametrize("before, wanted", [
    ("stat -e task-cl", ["task-clock"]),
    ("stat -e {cs,task-cl", ["task-clock"]),
    ("stat -etask-cl", ["task-clock"]),
    ("trace -fye trace=%netw", ["%network"]),
    ("trace -e syscall:getpp", ["syscall:getppid"]),
    ("list kern", ["kernel:"]),
    ("list trace", ["tracepoint", "tracers"]),
    ("callers --depth 2 user:libc:getpp", ["user:libc:getppid"]),
    ("graph user:main -l user:libc:getpp", ["user:libc:getppid"]),
    ("probe -x libc getpp", ["getppid"]),
    ("profile -e user:libtinf", ["user:libtinfo:"]),
    ("profile -e user:no-such-object:", []),
    ("profile -e 'user:libc:[", []),
    ("profile -p 2147483647 -e user:no_such", []),
    ("profile -e \\", ["user:"]),
    ("no-such-command -", []),
    ("trace -e stat", ["status=", "statx"]),
    ("trace -e status=f", ["failed"]),
    ("trace -e signal=SIGINT,SIGCH", ["SIGCHLD"]),
    ("trace -e '!getpp", ["getppid"]),
    ("trace -e trace=task-cl", []),
    ("report --sort dso,sym", ["symbol"]),
    ("report -g graph,0.5,calle", ["callee", "caller"]),
    ("record --call-graph d", ["dwarf"]),
    ("callers malloc_us", ["malloc_usable_size"]),
    ("profile -e user:sha256s", ["user:sha256sum:"]),
    ("profile -e task-cl", []),
    ("profile -e sched:", []),
    ("ftrace -e user:", []),
    pytest.param("stat -e sched:sched_swi", ["sched:sched_switch"], marks=needs_tracepoints),
    pytest.param("ftrace -e raw_sysc", ["raw_syscalls:"], marks=needs_tracepoints),
    pytest.param("ftrace -C mono_", ["mono_raw"], marks=needs_tracepoints),
])
def test_probe_names(before: str, wanted: list[str]) -> None:
    offered = candidates(f"sonde {before}")
    assert set(wanted) <= set(offered) and bool(wanted) == bool(offered)


def test_kernel_functions_are_those_that_list_shows() -> None:
    listed = [line.split()[0] for line in check(SONDE, "list", "kernel:vfs_w*").splitlines()]
    assert "kernel:vfs_write" in listed and candidates("sonde profile -e kernel:vfs_w") == listed
    assert candidates("sonde graph vfs_w") == [name.removeprefix("kernel:") for name in listed]


def test_functions_of_the_command_or_the_process() -> None:
    program = build("scoped.cc", "-O0")
    assert candidates("sonde profile -e user:mai", f" -- {program}") == ["user:main"]
    with subprocess.Popen(["bash", "-c", "echo; read"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        assert shell.stdout and shell.stdout.readline()
        assert "user:execute_command" in candidates(f"sonde profile -p {shell.pid} -e user:execute_c")
        assert candidates(f"sonde profile --pid={shell.pid} -e user:libt") == ["user:libtinfo:"]


def test_a_hostile_name_is_not_offered(tmp_path: Path) -> None:
    for name in ("x';reboot;'", "x$(reboot)", "x\x1b[2J", "x\ny", "xplain"):
        (tmp_path / name).touch(0o755)
    assert candidates("sonde list 'user:./x", cwd=tmp_path) == ["user:./xplain:"]


SET_UP = {
    "bash": "source /usr/share/bash-completion/bash_completion; source {folder}/sonde.bash",
    "plain bash": "source {folder}/sonde.bash",
    "zsh": "fpath=({folder} $fpath); autoload compinit; compinit -u -D",
}
# Ctrl-T prints the line between two marks and clears it.
SHOW_LINE = {
    "bash": r"""show() { printf '\1%s\2' "$READLINE_LINE"; READLINE_LINE=; }; bind -x '"\C-t": show'""",
    "zsh": r"""show() { printf '\1%s\2' "$BUFFER"; BUFFER=; }; zle -N show; bindkey -e; bindkey '^T' show""",
}


class Shell:
    def __init__(self, name: str, folder: Path) -> None:
        program = name.split()[-1]
        self.terminal, inner = pty.openpty()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", program, "--norc" if program == "bash" else "-f", "-i"], cwd=folder,
            stdin=inner, stdout=inner, stderr=inner,
            env={"PATH": f"{SONDE.parent}:/usr/bin", "TERM": "vt100", "HOME": str(folder), "INPUTRC": "/dev/null"})
        os.close(inner)
        self.send(f"{SET_UP[name].format(folder=folder)}; {SHOW_LINE[program]}; PS1=ready$((1+1))\n")
        self.read_until(b"ready2")

    def send(self, keys: str) -> None:
        os.write(self.terminal, keys.encode())

    def read_until(self, end: bytes) -> bytes:
        seen = b""
        while not seen.endswith(end):
            assert select.select([self.terminal], [], [], TIMEOUT_SECONDS)[0], seen
            seen += os.read(self.terminal, 1)
        return seen[:-len(end)]

    def line_after(self, keys: str) -> str:
        self.send(keys + "\x14")
        line = self.read_until(b"\x02").rpartition(b"\x01")[2].decode()
        # Keys that come before the line editor has the terminal again are the terminal driver's.
        self.send("\n")
        self.read_until(b"\n")
        self.read_until(b"ready2")
        return line


@pytest.fixture(params=SET_UP)
def shell(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Shell]:
    shutil.copy(ROOT / "packaging/sonde.bash", tmp_path)
    shutil.copy(ROOT / "packaging/sonde.zsh", tmp_path / "_sonde")
    shutil.copy(build("shapes.cc", "-O0"), tmp_path / "app")
    (tmp_path / "my recording.data").touch()
    started = Shell(request.param, tmp_path)
    yield started
    started.process.kill()
    started.process.wait()
    os.close(started.terminal)


# "|" is the Tab key. What follows it in brackets is what the shell must add.
KEYS = [
    "prof|[ile ]",
    "profile --calls-|[only ]",
    "profile --engine u|[probes ]",
    "profile --engine=h|[ooks ]",
    "profile --user nobo|[dy ]",
    "stat -e usd|[t:]",
    "trace -e status=f|[ailed ]",
    "stat -e syscall:getpp|[id ]",
    "stat --event=cs,user:libc:getpp|[id ]",
    "stat -e 'user:libc:getpp|[id' ]",
    'stat -e "cs,syscall:getpp|[id" ]',
    "profile -e user:./ap|[p:]mai|[n ]",
    "report my|[\\ recording.data ]",
    "trace -e user:libc:getenv -- sha256s|[um ]",
    "trace -e user:libc:getenv cat my|[\\ recording.data ]",
]


def test_the_tab_key(shell: Shell, request: pytest.FixtureRequest) -> None:
    for keys in KEYS:
        pressed = re.sub(r"\|\[.*?\]", "\t", keys)
        wanted = keys.replace("|[", "").replace("]", "")
        assert shell.line_after("sonde " + pressed) == "sonde " + wanted
    if "plain" not in request.node.name:
        nested = "sonde stat --event=syscall:write sonde stat --event=syscall:getpp"
        assert shell.line_after(nested + "\t") == nested + "id "
