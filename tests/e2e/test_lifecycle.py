"""How a run starts and ends, and what it needs."""

import json
import os
import select
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import (FAILURE, NOBODY, SONDE, TIMEOUT_SECONDS, Completed, Profiled, Word, as_nobody, build, check,
                     profile, profile_unharmed, run, sonde)


def start_waiting(*options: Word) -> "subprocess.Popen[str]":
    """Starts sonde on a workload, and returns once that waits for a line of input."""
    words: list[Word] = [SONDE, "profile", *options, "--", build("endings.c", "-O2"), "wait"]
    process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert process.stdout is not None and "ready\n" in process.stdout
    return process


def rest_of_output(process: "subprocess.Popen[str]") -> str:
    assert process.stdout is not None
    return process.stdout.read()


@pytest.mark.parametrize("how, status", [("exit", 42), ("crash", 139), ("kill", 137)])
@pytest.mark.parametrize("wrapper", [[], ["sh", "-c", '"$0" "$@"; exit $?']], ids=["launched", "grandchild"])
def test_result_survives_the_target(wrapper: list[str], how: str, status: int) -> None:
    profiled = profile([], *wrapper, build("endings.c", "-O2"), how)
    assert profiled.done.returncode == status
    profiled.assert_stated_calls()
    # The call that never returned slept for 20 ms.
    assert profiled.row("ends")["total_ns"] >= profiled.row("ends")["self_ns"] > 19_000_000
    assert profiled.result["losses"] == {}


@pytest.mark.parametrize("options", [[], ["--calls-only"]], ids=str)
def test_target_survives_sonde(options: list[str], tmp_path: Path) -> None:
    with start_waiting(*options, "-o", tmp_path / "never.json") as process:
        process.kill()
        process.wait(TIMEOUT_SECONDS)
        assert process.stdin is not None
        print(file=process.stdin, flush=True)
        assert rest_of_output(process) == "survived\n"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_prints_the_result_and_ends_the_command(stop: signal.Signals, tmp_path: Path) -> None:
    output = tmp_path / "profile.json"
    with start_waiting("-o", output) as process:
        process.send_signal(stop)
        assert rest_of_output(process) == "terminated\n"
        assert process.wait(TIMEOUT_SECONDS) == 0
    calls = {row["name"]: row["calls"] for row in json.loads(output.read_text())["functions"]}
    assert calls["work"] == 1234 and "on_term" not in calls


def test_duration_ends_the_run() -> None:
    profiled = profile(["--duration", "2"], "sleep", "1000")
    assert profiled.done.returncode == 0
    assert profiled.result["elapsed_ns"] >= 2_000_000_000 and "still running" in profiled.notes


def test_times_lie_between_the_workloads_own_readings() -> None:
    profiled = profile([], build("durations.cc", "-O2"))
    bounds: dict[str, tuple[int, int]] = {}
    for _, name, low, high in map(str.split, profiled.done.stdout.splitlines()):
        before = bounds.get(name, (0, 0))
        bounds[name] = (before[0] + int(low), before[1] + int(high))
    assert len(bounds) == 7
    for name, (least, most) in bounds.items():
        row = profiled.row(name)
        assert 0.99 * least <= row["total_ns"] <= 1.01 * most, name
        # A wait for a child is not in the self time.
        assert 0.99 * least / (3 if name == "forks" else 1) <= row["self_ns"] <= row["total_ns"], name
        assert 0.99 * least / (2 if name == "forks" else 1) <= row["max_ns"] <= row["total_ns"], name


def test_needs_no_privilege(public_folder: Path) -> None:
    tool, program = (shutil.copy(file, public_folder) for file in (SONDE, build("processes.c", "-O2")))
    assert "CapEff:\t0000000000000000" in check("cat", "/proc/self/status", **as_nobody())
    output = public_folder / "profile.json"
    done = run(tool, "profile", "-o", output, program, cwd=public_folder, **as_nobody())
    assert done.returncode == 0, done.stderr
    Profiled(done, json.loads(output.read_text())).assert_stated_calls()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")
def test_follows_a_command_that_changes_user(public_folder: Path) -> None:
    program = shutil.copy(build("processes.c", "-O2"), public_folder)
    drop = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    profile_unharmed([], *drop, program).assert_stated_calls()


def go_program(folder: Path) -> Path:
    (folder / "main.go").write_text('package main\nfunc main() { println("ran") }\n')
    check("go", "build", "-o", "program", "main.go", cwd=folder)
    return folder / "program"


def test_go_calls_cannot_each_be_timed_by_hooks(tmp_path: Path) -> None:
    done = sonde("profile", "--engine", "hooks", "--every-call", go_program(tmp_path))
    assert done.returncode == 1 and "is a Go program" in done.stderr and "needs a uprobe" in done.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_setuid_program_is_refused(public_folder: Path) -> None:
    program = shutil.copy(build("library_calls.c", "-O2"), public_folder)
    os.chown(program, NOBODY, NOBODY)
    os.chmod(program, 0o4700)
    done = sonde("profile", "--engine", "hooks", program)
    assert done.returncode == 1 and "is setuid" in done.stderr and "a copy" in done.stderr


@pytest.mark.parametrize("compiler, flags", [("gcc", ["-static"]), ("gcc", ["-static-pie"]), ("musl-gcc", [])], ids=str)
def test_an_injected_program_finds_its_surroundings_as_ever(compiler: str, flags: list[str]) -> None:
    program = build("surroundings.c", "-O2", *flags, compiler=compiler)
    for profiled in (profile_unharmed([], program), profile_unharmed([], "env", program)):
        assert profiled.calls["main"] == 1 and not profiled.result["losses"]


def test_inner_sonde_keeps_its_command(tmp_path: Path) -> None:
    inner = tmp_path / "inner.json"
    outer = profile([], SONDE, "profile", "-o", inner, build("tail_calls.c", "-O2"))
    Profiled(outer.done, json.loads(inner.read_text())).assert_stated_calls()
    assert "unreachable_loads" in outer.result["losses"]


def test_commands_that_cannot_run(tmp_path: Path) -> None:
    (tmp_path / "plain").write_text("true\n")
    (tmp_path / "orphan").write_text("#!/no/such/interpreter\n")
    (tmp_path / "orphan").chmod(0o755)
    for command, status, message in [
        ("no-such-command", 127, "no such command in PATH"),
        ("orphan", 127, "did you mean ./orphan?"),
        ("./plain", 126, "Permission denied"),
        ("./orphan", 126, "interpreter: No such file"),
    ]:
        done = sonde("profile", command, cwd=tmp_path)
        assert done.returncode == status and message in done.stderr


@pytest.mark.parametrize("command", ["trace --ptrace -e getppid", "graph user:libc:getppid", "stat -I 100 -e cs"])
def test_a_stream_file_is_emptied_only_by_a_run_that_begins(command: str, tmp_path: Path) -> None:
    (tmp_path / "orphan").write_text("#!/no/such/interpreter\n")
    (tmp_path / "orphan").chmod(0o755)
    (tmp_path / "out").write_text("precious")
    name, *options = command.split()
    assert sonde(name, "-o", "out", *options, "./orphan", cwd=tmp_path).returncode == 126
    assert (tmp_path / "out").read_text() == "precious"
    assert sonde(name, "-o", "out", *options, "true", cwd=tmp_path).returncode == 0
    assert "precious" not in (tmp_path / "out").read_text()


@pytest.mark.parametrize(
    "command",
    [
        "profile -o out.json -e",
        "profile -o out.txt -e",
        "stat -o out.txt -e",
        "stat -o out.csv -r 2 -e",
        "callers -o out.folded",
        "callers -o out.txt",
        "trace -o out.txt -e",
        "trace -o out.txt -c -e",
        "trace -o out.jsonl -e",
        "trace -o out.pftrace -e",
        "graph -o out.txt",
        "graph -o out.html",
        "graph -o out.json --summary",
    ],
)
def test_a_file_is_not_given_up_when_no_probe_matches(command: str, tmp_path: Path) -> None:
    words = command.split()
    file = tmp_path / words[2]
    file.write_text("precious")
    done = sonde(*words, "user:libc:nanoslep", "--", "sleep", "0.05", cwd=tmp_path)
    assert done.returncode == 1 and "no function matches 'user:libc:nanoslep'" in done.stderr
    assert list(tmp_path.iterdir()) == [file] and file.read_text() == "precious"
    done = sonde(*words, "user:libc:nanoslep,user:libc:nanosleep", "--", "sleep", "0.05", cwd=tmp_path)
    assert done.returncode == 1 and "no function matches 'user:libc:nanoslep'" in done.stderr
    assert b"precious" not in file.read_bytes() and b"nanosleep" in file.read_bytes()


def test_a_script_is_not_replaced_by_its_output(tmp_path: Path) -> None:
    (tmp_path / "s.stp").write_text("probe oneshot {}")
    done = sonde("run", "-o", "./s.stp", "s.stp", cwd=tmp_path)
    assert done.returncode == 2 and "is the script" in done.stderr
    assert (tmp_path / "s.stp").read_text() == "probe oneshot {}"


def count_nested_shells(descriptors: int) -> Completed:
    """The 40 shells are all alive at once, and each has one sleep."""
    script = '[ $1 = 0 ] || { sh -c "$0" "$0" $(($1 - 1)); sleep 0.001; }'
    return run("prlimit", f"--nofile={descriptors}", SONDE, "stat", "-x,", "-e", "user:libc:nanosleep",
               "sh", "-c", script, script, "40")


@pytest.mark.parametrize("descriptors", [24, 32, 40])
def test_a_count_says_that_descriptors_ran_out(descriptors: int) -> None:
    done = count_nested_shells(descriptors)
    assert done.returncode == FAILURE and "Too many open files" in done.stderr, done.stderr


def test_a_count_is_whole_with_enough_descriptors() -> None:
    done = count_nested_shells(256)
    assert done.returncode == 0 and done.stderr.startswith("40,"), done.stderr


def test_a_duration_may_have_a_unit() -> None:
    assert sonde("stat", "--duration", "50ms", "--no-follow", "sleep", "1000").returncode == 0
    assert sonde("stat", "--duration", "1h", "sh", "-c", "sleep 0.1; exit 7").returncode == 7


@pytest.mark.parametrize("number", [signal.SIGQUIT, signal.SIGUSR1])
def test_signals_for_the_command_do_not_end_sonde(number: signal.Signals, tmp_path: Path) -> None:
    with start_waiting("-o", tmp_path / "profile.json") as process:
        process.send_signal(number)
        assert process.communicate("\n", TIMEOUT_SECONDS)[0] == "survived\n"
    assert process.returncode == 0 and (tmp_path / "profile.json").exists()


def test_pipe_closes_when_the_command_closes_it() -> None:
    words: list[Word] = [SONDE, "profile", "-o", os.devnull, "sh", "-c", "exec >&-; read line"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None and select.select([process.stdout], [], [], TIMEOUT_SECONDS)[0]
        assert process.stdout.read() == "" and process.poll() is None


@pytest.mark.skipif(os.geteuid() != 0, reason="attaching may need privilege")
def test_debugger_can_unwind_a_hooked_process() -> None:
    with start_waiting("-o", os.devnull) as process:
        target = check("pgrep", "-P", str(process.pid)).strip()
        stack = run("gdb", "-nx", "-batch", "-p", target, "-ex", "backtrace").stdout
        process.terminate()
    assert " ends ()" in stack and " main ()" in stack


@pytest.mark.parametrize("limit, cause", [("-v 16000", "ulimit -v"), ("-d 1500", "ulimit -d")])
def test_tight_memory_limit_is_named(limit: str, cause: str) -> None:
    assert cause in profile_unharmed([], "sh", "-c", f"ulimit {limit}; /bin/echo ran").notes


def test_file_size_limit_is_named() -> None:
    done = run("sh", "-c", 'ulimit -f 100; exec "$0" profile echo ran', SONDE)
    assert (done.returncode, done.stdout) == (1, "") and "File too large" in done.stderr


def test_file_that_is_rewritten_in_place_is_planned_again(tmp_path: Path) -> None:
    for name in ("one", "two"):
        check("objcopy", f"--redefine-sym=leaf={name}", build("shapes.cc", "-O2"), tmp_path / name)
        os.utime(tmp_path / name, (1, 1))
    calls = profile([], "sh", "-c", "cp -p one same; ./same; cp -p two same; ./same", cwd=tmp_path).calls
    assert (calls["one"], calls["two"]) == (40, 40)
