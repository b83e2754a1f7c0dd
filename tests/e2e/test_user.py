"""--user, in every command that launches one."""

import grp
import json
import os
import pwd
import shutil
from pathlib import Path

import pytest
from harness import NOBODY, SONDE, as_nobody, build, needs_bpf, needs_tracepoints, run, sonde, stated_calls

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")

# Says who it is, and calls geteuid() on the way.
INTRODUCTION = "id -u; id -g; id -G; echo $HOME $USER $LOGNAME; grep ^Cap[IPEA] /proc/self/status | cut -f2 | uniq"
NO_CAPABILITIES = "0" * 16


def launch(options: str, user: str, script: str) -> list[str]:
    command = ["-c", f"sh -c '{script}'"] if options.startswith("run") else ["--", "sh", "-c", script]
    return [*options.split(), "--user", user, *command]


@pytest.mark.parametrize("options, evidence", [
    ("stat -e page-faults", "page-faults"),
    ("stat -e user:libc:geteuid", "geteuid"),
    ("profile -e user:libc:geteuid", "geteuid"),
    ("callers user:libc:geteuid", "geteuid"),
    ("graph user:libc:geteuid", "geteuid()"),
    ("record -e page-faults -c 1", " samples to perf.data"),
    ("trace --ptrace -e geteuid", f"= {NOBODY}"),
    pytest.param("trace -e geteuid", f"= {NOBODY}", marks=needs_bpf),
    pytest.param("profile --engine uprobes -e user:libc:geteuid", "geteuid", marks=needs_bpf),
    pytest.param("ftrace -F -c -e syscalls:sys_enter_geteuid", " events to trace.dat", marks=needs_tracepoints),
    pytest.param("run --target-only -e probe/**/syscall.geteuid{warn(sprint(uid()))}", f"{NOBODY}", marks=needs_bpf),
])
def test_the_command_runs_as_the_user_and_is_seen(options: str, evidence: str, public_folder: Path) -> None:
    account = pwd.getpwuid(NOBODY)
    done = sonde(*launch(options, account.pw_name, INTRODUCTION), cwd=public_folder, extra_groups=[4242])
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == [
        f"{NOBODY}", f"{account.pw_gid}", f"{account.pw_gid}", f"{account.pw_dir} {account.pw_name} {account.pw_name}",
        NO_CAPABILITIES]
    assert evidence in done.stderr and "wrote 0" not in done.stderr


def test_counts_are_exact_and_the_result_is_sondes(public_folder: Path) -> None:
    program = shutil.copy(build("threads.c", "-O2"), public_folder)
    done = sonde("profile", "--user", "4321:8765", "-o", "out.json", program, cwd=public_folder)
    counted = {row["name"]: row["calls"] for row in json.loads((public_folder / "out.json").read_text())["functions"]}
    stated = stated_calls(done.stdout)
    assert stated and {name: counted[name] for name in stated} == stated
    assert (public_folder / "out.json").stat().st_uid == 0


@pytest.mark.parametrize("user, expected", [
    ("4321:8765", "4321 8765 / 4321"),
    (f"{NOBODY}:8765", f"{NOBODY} 8765 {pwd.getpwuid(NOBODY).pw_dir} nobody"),
    ("nobody:daemon", f"{NOBODY} {grp.getgrnam('daemon').gr_gid} {pwd.getpwuid(NOBODY).pw_dir} nobody"),
])
def test_a_group_of_ones_choice_and_nothing_of_roots(user: str, expected: str) -> None:
    done = sonde(*launch("stat -e cs", user, "id -u; id -G; echo $HOME $USER"), cwd="/",
                 env={"HOME": "/root", "USER": "root"})
    assert done.stdout.split() == expected.split()


def test_whether_a_setuid_program_can_be_hooked_depends_on_the_user(public_folder: Path) -> None:
    program = Path(shutil.copy("/usr/bin/id", public_folder))
    os.chown(program, 4321, 4321)
    program.chmod(0o4755)
    words = ["profile", "--engine", "hooks", "-e", "user:libc:geteuid"]
    assert sonde(*words, "--user", "4321:4321", program, "-u").stdout == "4321\n"
    refused = sonde(*words, "--user", "nobody", program, "-u")
    assert refused.returncode == 1 and "is setuid" in refused.stderr and not refused.stdout


def test_capabilities_stand_in_for_root_and_are_not_passed_on(public_folder: Path) -> None:
    held = "+setuid,+setgid"
    capable = ["setpriv", "--reuid=4321", "--regid=4321", "--clear-groups", f"--inh-caps={held}",
               f"--ambient-caps={held}", shutil.copy(SONDE, public_folder)]
    refused = run(*capable, *launch("stat -e user:libc:geteuid", "nobody", "id"), cwd="/")
    assert refused.returncode == 1 and "takes hooks only from root" in refused.stderr and not refused.stdout
    done = run(*capable, *launch("stat -e duration_time", "nobody", INTRODUCTION), cwd="/")
    lines = done.stdout.splitlines()
    assert (done.returncode, lines[0], lines[4:]) == (0, f"{NOBODY}", [NO_CAPABILITIES]), done.stderr


@pytest.mark.parametrize("words, message", [
    ("stat --user no-such-user true", "there is no user called 'no-such-user'"),
    ("stat --user 4294967295:0 true", "there is no user"),
    ("stat --user 4321 true", "give one, as in 4321:4321"),
    ("stat --user nobody:no-such-group true", "there is no group called 'no-such-group'"),
    ("profile --user nobody -p 1", "--user needs a command"),
    ("ftrace --user nobody -e sched -P 1", "--user needs a command"),
    ("run --user nobody -e probe/**/oneshot{}", "--user needs a command"),
    ("record -u nobody true", "--user runs the command as a user"),
])
def test_mistakes(words: str, message: str) -> None:
    done = sonde(*words.split())
    assert done.returncode == 2 and message in done.stderr


def test_a_program_out_of_the_users_reach(tmp_path: Path) -> None:
    tmp_path.chmod(0o700)
    done = sonde("stat", "--user", "nobody", shutil.copy("/usr/bin/id", tmp_path))
    assert done.returncode == 126 and "/id as user nobody: Permission denied" in done.stderr


def test_without_the_right_nothing_runs(public_folder: Path) -> None:
    words = [shutil.copy(SONDE, public_folder), "stat", "--user", "root", "id"]
    for done in (run(*words, **as_nobody()), run("setpriv", "--bounding-set=-setuid", *words)):
        assert done.returncode == 2 and "CAP_SETUID" in done.stderr and not done.stdout
