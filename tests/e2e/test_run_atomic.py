"""A handler is atomic over the globals that it uses, against other CPUs and against sonde's own side."""

import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import SONDE, build, needs_bpf, sonde, wait_until

pytestmark = needs_bpf
ROUNDS = 20000
CALLS = 2 * ROUNDS


def contended(name: str = "") -> Path:
    return build("contended.c", "-O2", "-g", f"-DFOR_{name}")


def skipped_in(said: str) -> int:
    found = re.search(r"([\d,]+) handlers? (was|were) skipped", said)
    return int(found[1].replace(",", "")) if found else 0


# Each is the globals, an event's handler, a timer's, and statements that set `calls` and `torn` at the end.
SCRIPTS = {
    "test_then_set": (
        "seen[30000]", "if ($offset in seen) seen[$offset]++ else seen[$offset] = 1", "",
        "foreach (k in seen) calls += seen[k]"),
    "strings": (
        "last", 'last = tid() == pid() ? "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa" : "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb"; '
        'copy = last; if (isinstr(copy, "a") && isinstr(copy, "b")) torn++; calls++', "", ""),
    "two_numbers": ("a, b", "old = a; a = 1 + old; b = 0 - a; calls++", "if (a + b != 0) torn++", "torn += calls - a"),
    "timer_changes_two": ("a, b", "if (a + b != 0) torn++; calls++", "a += 3; b -= 3", ""),
    "timer_resets_number": ("n", "n = 1 + n", "calls += n; n = 0", "calls += n"),
    "timer_empties_array": (
        "n", "if (($offset & 7) in n) n[$offset & 7]++ else n[$offset & 7] = 1",
        "foreach (k in n) calls += n[k]; delete n", "foreach (k in n) calls += n[k]"),
    "timer_empties_own_rows": (
        "n", "n[tid()] = 1 + n[tid()]", "foreach (k in n) calls += n[k]; delete n", "foreach (k in n) calls += n[k]"),
    "timer_empties_statistics": (
        "s", "s <<< 2; if (@sum(s) != 2 * @count(s)) torn++", "calls += @count(s); delete s", "calls += @count(s)"),
    "timer_moves_key": (
        "epoch, n", "n[epoch]++", "calls += n[epoch]; delete n[epoch]; epoch++", "calls += n[epoch]"),
    "timer_prunes": (
        "n", "if (n[$offset & 7]++ < 0) torn++", "foreach (k in n) { calls += n[k]; delete n[k] }",
        "foreach (k in n) calls += n[k]"),
    "kernel_and_gathered": ("a, b", "a = 1 + a; b++", "if (a != b) torn++", "calls = a"),
    "gathered_and_deferred": (
        "a, names", 'a++; names[sprint($offset & 1)]++', 'if (a != names["0"] + names["1"]) torn++', "calls = a"),
    "deferred_in_order": (
        "a, latest", 'a = 1 + a; n = strtol(sprint(a), 10); if (n != latest + 1) torn++; latest = n',
        "if (a != latest) torn++", "calls = a"),
}


@pytest.mark.parametrize("name, engine", [(name, engine) for name in SCRIPTS for engine in ("tracepoint", "hooks")]
                         + [("test_then_set", "uprobes"), ("two_numbers", "uprobes")])
def test_no_update_is_lost_or_seen_halfway(name: str, engine: str) -> None:
    point = "syscall.lseek" if engine == "tracepoint" else 'process.function("step")'
    choice = [] if engine == "tracepoint" else ["--engine", engine]
    names, on_event, on_timer, at_end = SCRIPTS[name]
    script = f"""global calls, torn, {names}
        probe {point} {{ {on_event} }} probe timer.us(200) {{ {on_timer} }}
        probe end {{ {at_end}; printf("%d calls, %d torn\\n", calls, torn) }}"""
    program = contended(name if engine == "uprobes" else "")
    done = sonde("run", "-w", *choice, "--target-only", "-c", f"{program} {ROUNDS}", "-e", script)
    calls, torn = map(int, re.findall(r"(\d+) calls, (-?\d+) torn", done.stdout + "\n0 calls, 0 torn")[0])
    # Only a CPU that the machine takes away for a long time causes skips, and they may be the timer's.
    assert CALLS - skipped_in(done.stderr) <= calls <= CALLS and torn == 0, done.stdout + done.stderr


def test_exit_is_the_last_change() -> None:
    script = 'global n probe syscall.lseek { if (++n == 5000) exit() } probe end { println("n ", n) }'
    assert "n 5000\n" in sonde("run", "--target-only", "-c", f"{contended()} {ROUNDS}", "-e", script).stdout


def test_a_handler_that_interrupts_the_holder_is_counted() -> None:
    script = """global a, b, torn, calls
        probe syscall.lseek { a++; for (i = 0; i < 100; i++) b = i; a--; calls++ }
        probe timer.profile.freq.hz(4000) { if (a != 0) torn++ }
        probe end { printf("%d calls, %d torn\\n", calls, torn) }"""
    done = sonde("run", "--target-only", "-c", f"{contended()} {ROUNDS}", "-e", script)
    calls, torn = map(int, re.findall(r"(\d+) calls, (\d+) torn", done.stdout)[0])
    assert CALLS - skipped_in(done.stderr) <= calls <= CALLS and torn == 0


def test_a_stopped_sonde_holds_no_lock(tmp_path: Path) -> None:
    script = """global n, calls probe syscall.lseek { if (execname() == "contended") n = 1 + n }
        probe timer.us(100) { calls += n; n = 0 } probe end { println("all ", calls + n) }"""
    command = f"touch ready; while test ! -e go; do sleep 0.01; done; {contended()} {ROUNDS} >stated; touch done"
    with subprocess.Popen([SONDE, "run", "-e", script, "--target-only", "-c", command], cwd=tmp_path,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until((tmp_path / "ready").exists)
            process.send_signal(signal.SIGSTOP)
            (tmp_path / "go").touch()
            wait_until((tmp_path / "done").exists)
        finally:
            process.send_signal(signal.SIGCONT)
        printed, said = process.communicate()
    assert printed == f"all {CALLS - skipped_in(said)}\n"


@pytest.mark.parametrize("script, locks", [
    ("global n, s probe syscall.read { n[execname()]++; s <<< $count } probe timer.s(1) { delete n; delete s }", []),
    ("global t, s probe syscall.read { t[tid()] = gettimeofday_ns() } probe syscall.read.return { me = tid(); "
     "if (me in t) s <<< gettimeofday_ns() - t[me]; delete t[me] }", []),
    ("global s probe syscall.read.return { s <<< gettimeofday_ns() - @entry(gettimeofday_ns()) }", []),
    ("global on = 1, n probe syscall.read { if (on) n++ }", []),
    ("global on, n probe syscall.read { if (on) n++ } probe timer.s(1) { on = !on }", ["sharing", "holding"]),
    ("global t probe syscall.read { if ($fd) me = tid(); t[me] *= 2 }", ["holding"]),
    ("global t probe syscall.read { t[pid()] *= 2 }", ["holding"]),
    ("global t probe syscall.read { t[tid(), 1] *= 2 } probe syscall.write { t[1, tid()] *= 2 }",
     ["holding", "sharing"]),
])
def test_only_handlers_that_conflict_take_a_lock(script: str, locks: list[str]) -> None:
    described = sonde("run", "-p2", "-e", script)
    assert described.returncode == 0 and "in sonde, because" not in described.stdout
    assert sorted(re.findall(r"(holding|sharing) lock", described.stdout)) == sorted(locks)
