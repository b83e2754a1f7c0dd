"""Hooks in running processes: they count what the process states, harm nothing, and leave it as it was."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import (FAILURE, SONDE, WORKLOADS, Word, as_nobody, build, check, function_symbols, needs_bpf, run, sonde,
                     wait_until)
from residents import assert_left_alone, changed_code, has_run_in_it, held_threads, mappings, resident

LINKINGS: dict[str, tuple[str, list[str]]] = {
    "glibc": ("gcc", []), "static": ("gcc", ["-static"]), "static-pie": ("gcc", ["-static-pie"]),
    "musl": ("musl-gcc", []), "static-musl": ("musl-gcc", ["-static"])}
MODES: dict[str, list[str]] = {"counted": ["--calls-only"], "sampled": [], "timed": ["-e", "user:leaf,user:branch"]}

YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
needs_user_ptrace = pytest.mark.skipif(YAMA.exists() and YAMA.read_text() != "0\n", reason="Yama forbids it")
pytestmark = [] if os.geteuid() == 0 else needs_user_ptrace


def joined(linking: str = "glibc") -> Path:
    compiler, flags = LINKINGS[linking]
    return build("joined.c", WORKLOADS / "joined_x86_64.S", "-O2", *flags, compiler=compiler)


def add_plugin(folder: Path, linking: str = "glibc") -> None:
    shutil.copy(build("plugin.c", "-O2", "-shared", "-fPIC", compiler=LINKINGS[linking][0]), folder / "plugin.so")


def keeper_of(tracer: int) -> int:
    children = Path(f"/proc/{tracer}/task/{tracer}/children").read_text().split()
    return next(int(pid) for pid in children if Path(f"/proc/{pid}/comm").read_text() == "hook-keeper\n")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("linking", LINKINGS)
def test_threads_forks_and_programs_are_counted(linking: str, mode: str, tmp_path: Path) -> None:
    with resident(joined(linking), tmp_path) as target:
        target.assert_counts(MODES[mode], "branch", "elder", "threads", "fork", "exec")


@pytest.mark.parametrize("linking", ["glibc", "musl"])
def test_a_library_that_is_loaded_later_is_hooked_and_unhooked(linking: str, tmp_path: Path) -> None:
    add_plugin(tmp_path, linking)
    with resident(joined(linking), tmp_path) as target:
        # musl never unloads a library, so its constructor runs only once.
        loads = ["load", "load", "keep"] if linking == "glibc" else ["keep"]
        target.assert_counts(["-e", f"user:{tmp_path}/plugin.so:*"], *loads)


def test_a_library_that_comes_and_goes_during_the_join_is_hooked(tmp_path: Path) -> None:
    add_plugin(tmp_path)
    with resident(joined(), tmp_path) as target:
        for _ in range(30):
            target.ask("reload")
            target.assert_counts(["--calls-only", "-e", f"user:leaf,user:{tmp_path}/plugin.so:*"], "use-reloaded")


@needs_user_ptrace
def test_an_ordinary_user_joins_with_every_command(public_folder: Path) -> None:
    with resident(joined(), public_folder, as_user=True) as target:
        target.assert_counts([], "threads", "exec", as_user=True)
        assert re.search(r" 5 +user:leaf", target.sonde(["stat", "-e", "user:leaf"], "branch", as_user=True).stderr)
        traced = target.sonde(["trace", "-e", "user:branch"], "branch", as_user=True).stderr
        assert re.search(r"branch\(arg1=5, .*\) = 35 <", traced)
        stacks = target.sonde(["callers", "user:leaf", "--format", "folded"], "branch", as_user=True).stderr
        assert re.search(r"main;(obey;)?branch;leaf 5$", stacks, re.MULTILINE), stacks
        assert target.sonde(["graph", "user:branch"], "branch", as_user=True).stderr.count("leaf(") == 5
        assert_left_alone(target.pid)


def test_only_the_named_thread_and_its_heirs_are_counted(tmp_path: Path) -> None:
    with resident(joined(), tmp_path) as target:
        calls = target.profile(["-t", str(target.stated("elder")[0])], "threads", "exec", "elder").calls
        assert (calls["branch"], calls["leaf"]) == (2, 200007)
        assert_left_alone(target.pid)


@pytest.mark.parametrize("mode", ["counted", "sampled"])
@pytest.mark.parametrize("ends_in_run", [True, False])
@pytest.mark.parametrize("linking", ["glibc", "static-musl"])
def test_waits_go_on_even_within_a_patch(linking: str, ends_in_run: bool, mode: str, tmp_path: Path) -> None:
    with resident(joined(linking), tmp_path, "begin-waits") as target:
        target.assert_counts(MODES[mode], "branch")
        profiled = target.assert_counts(MODES[mode], "branch", *(["end-waits"] if ends_in_run else []))
        assert "read_at_entry" not in profiled.skipped and "spin_at_entry" not in profiled.skipped
        if not ends_in_run:
            target.ask("end-waits")


@pytest.mark.parametrize("first_thread", ["stays", "ends"])
def test_a_process_that_shares_its_memory_is_refused(first_thread: str) -> None:
    with subprocess.Popen([build("memory_sharer.c", "-O2"), first_thread], text=True, stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as target:
        assert target.stdout is not None
        child = int(target.stdout.readline())
        done = sonde("stat", "--engine", "hooks", "-e", "user:await_end_of_input", "-p", str(target.pid),
                     "--duration", "0.01")
        assert done.returncode == FAILURE and f"shares its memory with process {child}" in done.stderr
    assert target.returncode == 0


def test_waits_that_begin_in_a_stub_go_on(tmp_path: Path) -> None:
    with resident(joined(), tmp_path) as target:
        calls = target.profile([], "begin-waits").calls
        assert (calls["read_at_entry"], calls["spin_at_entry"]) == (2, 2)
        assert_left_alone(target.pid)
        target.ask("end-waits")


@pytest.mark.parametrize("flags", [[], ["-static-libstdc++", "-static-libgcc", "-s"], ["-static"], ["-static", "-s"]],
                         ids=" ".join)
def test_calls_outlive_the_run(flags: list[str], tmp_path: Path) -> None:
    with resident(build("unfinished.cc", "-O2", "-std=c++20", *flags), tmp_path) as target:
        for during in (["begin"], ["catch", "begin", "end", "begin"]):
            if "-s" in flags:
                profiled = target.profile([], *during)
                assert any(row["total_ns"] for row in profiled.result["functions"])
                assert_left_alone(target.pid)
            else:
                target.assert_counts([], *during)
            target.ask("end")
        assert target.output.count("the coroutine has ended") == 3 and "foreign exception was caught" in target.output


def test_a_call_that_catches_is_followed_to_its_return(tmp_path: Path) -> None:
    with resident(build("unfinished.cc", "-O2", "-g", "-std=c++20"), tmp_path) as target:
        assert "catch_and_return() = 42 <" in target.sonde(["trace", "-e", "user:catch_and_return"], "catch").stderr


def test_a_thread_within_malloc_is_no_obstacle(tmp_path: Path) -> None:
    with resident(joined(), tmp_path, "allocate") as target:
        for _ in range(5):
            profiled = target.assert_counts(["-e", "user:*", "-e", "user:libc:*"], "branch")
            assert profiled.result["hooked_functions"] > 1000


def test_children_that_outlive_the_run_are_unhooked(tmp_path: Path) -> None:
    with resident(joined(), tmp_path) as target:
        target.profile([], "leave-fork", "leave-exec")
        assert len(target.stated("child")) == 2
        for pid in [target.pid, *target.stated("child")]:
            assert_left_alone(pid)


def test_children_that_are_forked_during_the_join_are_hooked(tmp_path: Path) -> None:
    with resident(joined(), tmp_path, "breed") as target:
        with target.hooked("--descendants"):
            target.ask("stop-breeding")
            assert all(changed_code(child) for child in target.stated("child"))
        for child in target.stated("child"):
            assert_left_alone(child)


def test_a_process_that_keeps_running_other_programs_is_joined() -> None:
    script = 'i=0; while [ $((i += 1)) -lt 20000 ]; do :; done; exec sh -c "$0" "$0"'
    with subprocess.Popen(["sh", "-c", script, script]) as target:
        try:
            for _ in range(10):
                check(SONDE, "profile", "--engine", "hooks", "-p", str(target.pid), "--duration", "0.01")
            assert target.poll() is None
        finally:
            target.kill()


def test_what_stays_is_small_and_is_reused(tmp_path: Path) -> None:
    def mapped(pid: int) -> list[tuple[str, str]]:
        return [(span, rights) for span, rights, *_ in mappings(pid)]

    with resident(joined(), tmp_path, "branch") as target:
        before = set(mapped(target.pid))
        target.assert_counts([], "branch")
        after = mapped(target.pid)
        sizes = [-int(start, 16) + int(end, 16) for start, end in (span.split("-") for span, _ in set(after) - before)]
        assert 0 < sum(sizes) < 2 << 20
        for options in MODES.values():
            target.assert_counts(options, "branch")
        assert mapped(target.pid) == after


def test_a_stopped_process_stays_stopped(tmp_path: Path) -> None:
    with resident(joined(), tmp_path) as target:
        target.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: len(held_threads(target.pid)) == 2)
        assert sonde("profile", "--engine", "hooks", "-p", str(target.pid), "--duration", "0.05").returncode == 0
        wait_until(lambda: len(held_threads(target.pid)) == 2)
        assert not changed_code(target.pid) and not has_run_in_it(target.pid)
        target.process.send_signal(signal.SIGCONT)


def test_the_keeper_unhooks_after_sigkill(tmp_path: Path) -> None:
    with resident(joined(), tmp_path, "allocate") as target, target.hooked() as tracer:
        target.ask("leave-fork")
        assert changed_code(target.pid)
        tracer.kill()
        for pid in [target.pid, *target.stated("child")]:
            wait_until(lambda: not has_run_in_it(pid) and not held_threads(pid))
            assert_left_alone(pid)


def test_the_next_run_unhooks_if_the_keeper_was_killed_too(tmp_path: Path) -> None:
    add_plugin(tmp_path)
    with resident(joined(), tmp_path) as target:
        with target.hooked() as tracer:
            os.kill(keeper_of(tracer.pid), signal.SIGKILL)
            tracer.kill()
        target.ask("threads", "load", "exec")
        assert changed_code(target.pid)
        target.assert_counts([], "threads")


def test_code_that_was_moved_or_whose_file_was_replaced_is_hooked(tmp_path: Path) -> None:
    with resident(joined(), tmp_path, "move-code") as target:
        (tmp_path / "resident").unlink()
        shutil.copy("/usr/bin/true", tmp_path / "resident")
        target.assert_counts([], "threads")


@pytest.mark.parametrize("as_user", [False, pytest.param(True, marks=needs_user_ptrace)])
def test_a_process_in_a_container_is_hooked(as_user: bool, public_folder: Path) -> None:
    contain = ["unshare", "--map-root-user", "--net", "--mount", "--pid", "--kill-child"]
    if run(*contain, "true", **as_nobody()).returncode != 0:
        pytest.skip("needs user namespaces")
    add_plugin(public_folder)
    hide = ["sh", "-c", 'mount -t tmpfs none /proc && exec "$0"']
    with resident(joined(), public_folder, wrapper=[*contain, *hide], as_user=True) as target:
        target.pid = int(Path(f"/proc/{target.pid}/task/{target.pid}/children").read_text())
        target.assert_counts(["-e", "user:*", "-e", f"user:{public_folder}/plugin.so:*"], "threads", "fork", "load",
                             as_user=as_user)


def refusal(pid: int, tool: Word = SONDE, as_user: bool = False) -> str:
    done = run(tool, "profile", "--engine", "hooks", "-p", str(pid), "--duration", "0.05",
               **(as_nobody() if as_user else {}))
    assert done.returncode == FAILURE, done.stderr
    return done.stderr


def test_a_second_sonde_is_refused(tmp_path: Path) -> None:
    with resident(joined(), tmp_path) as target:
        with target.hooked():
            assert "hooked by another sonde" in refusal(target.pid)
            target.ask("threads")
        assert_left_alone(target.pid)


def test_a_debugger_is_named_and_awaited(tmp_path: Path) -> None:
    with resident(joined(), tmp_path) as target:
        with target.hooked() as tracer:
            debugger = subprocess.Popen(["strace", "-o", os.devnull, "-p", str(target.pid)])
            wait_until(lambda: held_threads(target.pid))
            assert "still has its hooks, since it is being traced by strace" in tracer.communicate()[1]
        target.ask("threads")
        debugger.terminate()
        debugger.wait()
        wait_until(lambda: not has_run_in_it(target.pid) and not held_threads(target.pid))
        assert_left_alone(target.pid)
        with subprocess.Popen(["strace", "-o", os.devnull, "-p", str(target.pid)]) as debugger:
            wait_until(lambda: held_threads(target.pid))
            assert "being traced by strace" in refusal(target.pid)
            debugger.terminate()


@needs_bpf
def test_another_tools_uprobe_is_left_alone(tmp_path: Path) -> None:
    with resident(joined(), tmp_path) as target:
        with target.hooked("--engine", "uprobes", "--calls-only", "-e", "user:leaf") as prober:
            profiled = target.profile([], "branch")
            assert "another tracer's probe" in profiled.skipped["leaf"] and profiled.calls["branch"] == 1
            target.ask("branch")
            assert re.search(r"^ +10 +leaf", prober.communicate()[1], re.MULTILINE)
        assert_left_alone(target.pid)


@needs_root
@pytest.mark.parametrize("rule", ["forbid-mremap", "forbid-mprotect-exec"])
def test_a_sandbox_is_joined_where_that_is_safe(rule: str, tmp_path: Path) -> None:
    with resident(joined(), tmp_path, rule) as target:
        target.assert_counts([], "threads", "elder", "fork")


@needs_root
@pytest.mark.parametrize("rule", ["forbid-socket", "forbid-mmap-exec"])
def test_a_sandbox_that_would_kill_is_refused(rule: str, tmp_path: Path) -> None:
    with resident(joined(), tmp_path, rule) as target:
        before = mappings(target.pid)
        assert "seccomp filter forbids" in refusal(target.pid)
        assert mappings(target.pid) == before
        target.ask("threads")


@pytest.mark.parametrize("linking", LINKINGS)
def test_a_sandbox_may_begin_during_the_run(linking: str, tmp_path: Path) -> None:
    with resident(joined(linking), tmp_path) as target:
        target.assert_counts([], "forbid-tgkill", "forbid-mremap", "threads", "fork")


@pytest.mark.parametrize("linking", ["static", "static-musl"])
def test_a_stripped_programs_sandbox_and_exec_are_seen(linking: str, tmp_path: Path) -> None:
    leaf = dict(function_symbols(joined(linking)))["leaf"]
    check("strip", "-o", tmp_path / "stripped", joined(linking))
    with resident(tmp_path / "stripped", tmp_path) as target:
        calls = target.profile([], "exec", "forbid-tgkill", "threads").calls
        assert calls[f"resident+{leaf:#x}"] == target.new_calls()["leaf"]
        assert_left_alone(target.pid)


@needs_root
@needs_user_ptrace
@pytest.mark.parametrize("words, is_own, cause", [([], False, "another user's"), (["undumpable"], True, "not dumpable"),
                                                  (["forbid-mremap"], True, "only root can read that")])
def test_a_refusal_names_its_cause(words: list[str], is_own: bool, cause: str, public_folder: Path) -> None:
    with resident(joined(), public_folder, *words, as_user=is_own) as target:
        assert cause in refusal(target.pid, shutil.copy(SONDE, public_folder), as_user=True)


@needs_bpf
def test_uprobes_stand_in_and_say_why(tmp_path: Path) -> None:
    with resident(joined(), tmp_path, "forbid-socket") as target:
        profiled = target.assert_counts(["--engine", "auto", "-e", "user:leaf,user:branch"], "branch")
        assert "the kernel's probes are used" in profiled.notes and "seccomp" in profiled.notes


@needs_user_ptrace
def test_ptrace_cannot_serve_both_hooks_and_system_calls(public_folder: Path) -> None:
    options = ["trace", "--ptrace", "--engine", "hooks", "-e", "user:leaf,syscall:write"]
    with resident(joined(), public_folder) as target:
        assert "separate runs" in target.sonde(options, "branch").stderr
    assert "separate runs" in sonde(*options, joined("static"), "exit").stderr


def test_a_command_may_run_any_kind_of_program(tmp_path: Path) -> None:
    for first, second in [("glibc", "static"), ("static", "musl"), ("musl", "static-musl"), ("static-musl", "glibc")]:
        shutil.copy(joined(second), tmp_path / "other")
        done = check(SONDE, "stat", "--engine", "hooks", "-e", "user:leaf", "-o", "counts.csv", joined(first),
                     "exec-other", "exit", cwd=tmp_path)
        assert "calls leaf 11\n" in done and "calls leaf 5\n" in done
        assert re.search(r"\b16\b", (tmp_path / "counts.csv").read_text())
