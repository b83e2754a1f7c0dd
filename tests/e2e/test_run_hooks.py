"""Scripts whose handlers run inside the program. The tests that hold both engines to one answer are in the other
files on `run`."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import FAILURE, SONDE, Word, as_nobody, check, needs_bpf, run, sonde, stated_calls, wait_until
from residents import assert_left_alone
from test_run_probes import EXAMPLES, SHOW, Ran, build, probed
from test_trace_functions import ENGINES

LINKINGS = [((), "gcc"), (("-static",), "gcc"), ((), "musl-gcc")]


@pytest.mark.parametrize("flags, compiler", LINKINGS)
def test_an_ordinary_user_profiles_a_program(public_folder: Path, flags: tuple[str, ...], compiler: str) -> None:
    tool, script, program = (shutil.copy(file, public_folder) for file in (
        SONDE, EXAMPLES / "profile.stp", build("recursion.c", "-O0", *flags, compiler=compiler)))
    done = run(tool, "run", script, program, "-c", f"{program} 20", cwd=public_folder, **as_nobody())
    assert done.returncode == 0, done.stderr
    calls = {name: int(count) for count, name in re.findall(r"^ *(\d+) (\S+) +\d+$", done.stdout, re.MULTILINE)}
    stated = stated_calls(done.stdout)
    assert stated and {name: calls[name] for name in stated} == stated and calls["main"] == 1


def test_an_ordinary_user_is_told_what_needs_the_kernel(public_folder: Path) -> None:
    tool, program = (shutil.copy(file, public_folder) for file in (SONDE, probed()))
    done = run(tool, "run", "-c", program, "-e", 'probe process.function("main") { println(ppid()) }', **as_nobody())
    assert done.returncode == FAILURE and "<input>:1:" in done.stderr and "root" in done.stderr


def test_a_running_process_is_hooked_and_left() -> None:
    script = 'global n probe process.library("libc").function("write").return { n["bytes"] += returnval() }' + SHOW
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as cat:
        assert cat.stdin and cat.stdout
        assert cat.stdin.write(b"a") == 1 and cat.stdout.read(1) == b"a"
        words: list[Word] = [SONDE, "run", "--engine", "hooks", "--vp", "00001", "-x", str(cat.pid), "-e", script]
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            assert process.stderr and "starting run" in process.stderr.readline()
            for text in (b"seven b", b"ytes"):
                assert cat.stdin.write(text) == len(text) and cat.stdout.read(100) == text
            # The second write has surely returned only once cat is reading again.
            wait_until(lambda: Path(f"/proc/{cat.pid}/syscall").read_text().startswith("0 "))
            process.terminate()
            assert process.communicate()[0] == "bytes 11\n"
        assert_left_alone(cat.pid)


LOOK = """global n probe process.function("look") {
            try { n["read"] += $where->value == 7 } catch { n["failed"]++ }; n["look"]++ }""" + SHOW


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("how", ["munmap", "syscall", "generated", "mprotect", "mremap", "mmap", "brk", "truncate"])
def test_a_page_that_has_gone_is_the_scripts_error(how: str, engine: str) -> None:
    ran = Ran(LOOK, build("vanishing.c", "-O2", "-g"), how, engine=engine)
    assert ran.counts == ran.stated


@pytest.mark.parametrize("flags, compiler", LINKINGS)
def test_a_page_may_go_while_another_thread_reads_it(flags: tuple[str, ...], compiler: str) -> None:
    ran = Ran(LOOK, build("vanishing.c", "-O2", "-g", *flags, compiler=compiler), "race", engine="hooks")
    assert ran.counts["read"] + ran.counts["failed"] == ran.counts["look"] == ran.stated["look"]


def test_a_filter_survives_a_page_that_has_gone() -> None:
    done = sonde("stat", "--engine", "hooks", "-e", "user:look", "--filter", "where->value == 7",
                 build("vanishing.c", "-O2", "-g"), "munmap")
    assert done.returncode == 0 and re.search(rf"\b{stated_calls(done.stdout)['read']} +user:\S*look", done.stderr)


def test_an_uncaught_bad_address_is_an_error_that_names_it() -> None:
    command = f"{build('vanishing.c', '-O2', '-g')} munmap"
    done = sonde("run", "--engine", "hooks", "-c", command, "-e",
                 'global sum probe process.function("look") { sum += $where->value } probe error { println(sum) }')
    assert done.returncode == FAILURE and re.search(r"ERROR: .*0x[0-9a-f]+", done.stderr)
    assert f"{7 * 100}\n" in done.stdout


@pytest.mark.parametrize("how", ["signals", "jumps", "forks", "kills"])
def test_handlers_stay_atomic_when_something_cuts_in(how: str) -> None:
    ran = Ran("""global a, b, rows, n
                 probe process.function("step") {
                   if (a + b != 0 || rows[a % 4] != a) n["torn"]++
                   delete rows[a % 4]; a = 1 + a; b = -a; rows[a % 4] = a
                   n["steps"] += $counts; if (pid() != $own_pid) n["wrong_pid"]++ }
                 probe timer.ms(1) { if (a + b != 0) n["torn"]++ }""" + SHOW,
              build("disturbed.c", "-O2", "-g"), how, engine="hooks")
    assert ran.counts == ran.stated and ran.said == ""


@pytest.mark.parametrize("how", ["signals", "forks", "kills"])
def test_a_plain_count_stays_exact_when_something_cuts_in(how: str) -> None:
    ran = Ran('global n probe process.function("step") { n += $counts } probe end { println("steps ", n) }',
              build("disturbed.c", "-O2", "-g"), how, engine="hooks")
    assert ran.counts == ran.stated


def test_a_loop_is_bounded() -> None:
    ran = Ran('global n probe process.function("handle") { while (1) n++ }', probed(), engine="hooks", status=FAILURE)
    assert "MAXACTION" in ran.said


def test_a_table_is_bounded() -> None:
    ran = Ran('global n[5] probe process.function("handle") { n[$order->total]++ }', probed(), engine="hooks",
              status=FAILURE)
    assert "size limit (5) of 'n'" in ran.said


def test_a_tail_call_returns_what_its_callee_does() -> None:
    ran = Ran("""global n probe process.function("indirect").return, process.function("swapped").return {
                   n[ppfunc()] += $return == 21345687 }""" + SHOW,
              build("tail_calls.c", "-O2", "-g"), engine="hooks")
    assert ran.counts == {name: ran.stated[name] for name in ("indirect", "swapped")} and ran.said == ""


def test_each_handlers_place_is_described() -> None:
    described = check(SONDE, "run", "-p2", "-c", probed(), "-e", 'global n probe process.function("handle") { n++ }')
    assert "in a hook" in described and "uprobes" not in described


@needs_bpf
@pytest.mark.parametrize("script, reason", [
    ("probe syscall.getppid { n++ }", "syscall.getppid is seen only in the kernel"),
    ('probe process.function("main") { n = ppid() }', "reads the kernel's memory at <input>:1:"),
    ('probe process.function("main") { print_ubacktrace() }', "takes a stack"),
    ('probe end { system("true") }', "calls system()"),
])
def test_the_reason_for_uprobes_is_given(script: str, reason: str) -> None:
    words: list[Word] = ["-c", probed(), "-e", f'global n probe process.function("handle") {{ n++ }} {script}']
    described = check(SONDE, "run", "-p2", *words)
    assert reason in described.partition("# uprobes are used, because")[2] and "in a hook" not in described
    if "system" not in script:
        refused = sonde("run", "--engine", "hooks", *words)
        assert refused.returncode == FAILURE and reason in refused.stderr


@pytest.mark.parametrize("engine", ENGINES)
def test_the_clock_agrees_with_the_order_of_handlers(engine: str) -> None:
    ran = Ran("""global n, last, started
                 probe process.function("step") { before = last; last = gettimeofday_ns(); n["early"] += last < before }
                 probe process.function("step") { started = gettimeofday_ns() }
                 probe process.function("step").return { n["early"] += gettimeofday_ns() < started; n["steps"]++ }"""
              + SHOW, build("contended.c", "-O2", "-g"), "20000", engine=engine)
    assert ran.counts == ran.stated


def test_returns_that_a_backtrace_hides_are_counted() -> None:
    ran = Ran('global n probe process.function("*_of_backtrace").return { n[ppfunc()]++ }' + SHOW,
              build("own_backtrace.c", "-O2", "-g", "-static"), engine="hooks")
    missed = re.search(r"(\d+) calls? could not be followed to the return", ran.said)
    assert ran.counts.total() + (int(missed[1]) if missed else 0) == ran.stated.total()


def test_caught_exceptions_hide_no_return() -> None:
    ran = Ran('global n probe process.function("catcher").return { n[ppfunc()]++ }'
              'probe process.function("thrower").return { n["unused"] = 0 }' + SHOW,
              build("throwing.cc", "-O2", "-g", "-static"), engine="hooks")
    assert ran.counts["catcher"] == ran.stated["catcher"] > 0 and ran.said == ""
