"""Scripts whose handlers run inside the program. The tests that hold both engines to one answer are in the other
files on `run`."""

import operator
import os
import random
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

import harness
from harness import FAILURE, SONDE, WORKLOADS, Word, as_nobody, check, needs_bpf, run, sonde, stated_calls, wait_until
from residents import assert_left_alone
from test_run_context import asked_about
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
    done = run(tool, "run", "-c", program, "-e", 'probe process.function("main") { println(pexecname()) }',
               **as_nobody())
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


def test_a_joined_process_may_have_generated_code_that_unmaps_a_page() -> None:
    with subprocess.Popen([build("vanishing.c", "-O2", "-g"), "joined"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          text=True) as target:
        assert target.stdout and target.stdout.readline() == "joined\n"
        words: list[Word] = [SONDE, "run", "--engine", "hooks", "--vp", "00001", "-x", str(target.pid), "-e", LOOK]
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            assert process.stderr and "starting run" in process.stderr.readline()
            stated = stated_calls(target.communicate("\n")[0])
            counts = {name: int(count) for name, count in map(str.split, process.communicate()[0].splitlines())}
    assert target.returncode == 0 and counts == stated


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
    ('probe process.function("main") { n = task_utime() }', "reads the kernel's memory at <input>:1:"),
    ("probe process.end { print_ubacktrace() }", "takes a stack"),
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


@pytest.mark.parametrize("compiler, flags", [("gcc", ("-static",)), ("gcc", ()), ("clang", ("-static",))])
def test_a_backtrace_hides_no_return(compiler: str, flags: tuple[str, ...]) -> None:
    # Beside a probe of the kernel's, even a dynamic program has an injected agent.
    beside = " probe syscall.getpgid {}" if not flags and os.geteuid() == 0 else ""
    ran = Ran('global n probe process.function("*_of_backtrace").return { n[ppfunc()]++ }' + SHOW + beside,
              build("own_backtrace.c", "-O2", "-g", *flags, compiler=compiler), engine="hooks")
    assert ran.counts == ran.stated and ran.said == ""


def test_rusts_caught_panics_and_backtraces_hide_no_return() -> None:
    program = harness.build("surviving_panics.rs", "-O", "-Ctarget-feature=+crt-static", compiler="rustc")
    ran = Ran("""global n probe process.function("*::catcher").return { n["catcher"]++ }
                 probe process.function("*::looker").return { n["looker"]++ }
                 probe process.function("*::fails").return { n["fails"]++ }""" + SHOW, program, engine="hooks")
    assert ran.counts == ran.stated and ran.said == ""


def test_returns_that_an_unnamed_unwinder_hides_are_counted() -> None:
    program = build("own_backtrace.c", "-O2", "-static", "-Wl,--retain-symbols-file=/dev/null", "-rdynamic")
    ran = Ran('global n probe process.function("*").return { n["all"]++ }' + SHOW, program, engine="hooks")
    assert "could not be followed to the return" in ran.said


@pytest.mark.parametrize("source", ["exceptions.cc", "thread_exits.cc"])
def test_a_call_that_is_unwound_has_not_missed_its_return(source: str) -> None:
    ran = Ran('global n probe process.function("*@*/workloads/*").return { n["any"]++ }' + SHOW,
              build(source, "-O2", "-g", "-static"), "30", engine="hooks")
    assert ran.counts["any"] > 0 and "could not be followed" not in ran.said


def test_caught_exceptions_hide_no_return() -> None:
    ran = Ran('global n probe process.function("catcher").return { n[ppfunc()]++ }'
              'probe process.function("thrower").return { n["unused"] = 0 }' + SHOW,
              build("throwing.cc", "-O2", "-g", "-static"), engine="hooks")
    assert ran.counts["catcher"] == ran.stated["catcher"] > 0 and ran.said == ""


def random_expression(chance: random.Random, rows: list[tuple[int, ...]], depth: int) -> tuple[str, list[int]]:
    """Returns an expression over the arguments of mix(), and its value for each row of those."""
    def wrapped(value: int) -> int:
        return (value + 2**63) % 2**64 - 2**63

    if depth == 0:
        if chance.random() < 0.3:
            constant = chance.choice([0, 1, 63, 2**31, 2**40 + 5])
            return str(constant), [constant] * len(rows)
        position = chance.randrange(3)
        return "$" + "abc"[position], [row[position] for row in rows]
    operations: dict[str, Callable[[int, int], int]] = {
        "+": operator.add, "-": operator.sub, "*": operator.mul, "&": operator.and_, "|": operator.or_,
        "^": operator.xor, "<": operator.lt, "==": operator.eq, ">=": operator.ge,
        "<<": lambda a, b: a << b % 64, ">>": lambda a, b: a >> b % 64, "&&": lambda a, b: bool(a and b)}
    sign = chance.choice(list(operations))
    (left, lefts), (right, rights) = (random_expression(chance, rows, chance.randrange(depth)) for _ in range(2))
    if sign in ("<<", ">>"):
        right = f"({right} & 63)"
    return f"({left} {sign} {right})", [wrapped(operations[sign](a, b)) for a, b in zip(lefts, rights)]


@pytest.mark.parametrize("seed", range(20))
def test_a_shortcut_computes_what_python_does(seed: int) -> None:
    chance = random.Random(seed)
    numbers = [chance.randrange(-2**63, 2**63) >> chance.randrange(64) for _ in range(60)]
    rows: list[tuple[int, ...]] = list(zip(numbers, numbers[1:], numbers[2:]))
    (test, outcomes), (amount, amounts) = (random_expression(chance, rows, 3) for _ in range(2))
    ran = Ran(f'global n probe process.function("mix") {{ if ({test}) n += {amount} }} probe end {{ println(n) }}',
              asked_about(), "mix", *map(str, numbers), engine="hooks")
    assert int(ran.lines[0]) % 2**64 == sum(value for value, passes in zip(amounts, outcomes) if passes) % 2**64


@pytest.mark.parametrize("script", [
    'probe process.function("leaf") { n["leaf"]++ }',
    'probe process.function("leaf").return { n["leaf"] += $return == @entry($value) + 1 }'], ids=["shortcut", "whole"])
def test_a_handler_can_be_unwound_at_each_instruction(script: str) -> None:
    program = build("single_step.c", WORKLOADS / "entries_x86_64.S", "-O2", "-g", "-fomit-frame-pointer")
    ran = Ran(f"global n {script}" + SHOW, program, engine="hooks")
    assert ran.counts == {"leaf": ran.stated["leaf"]}


def test_a_usual_read_makes_no_system_call(tmp_path: Path) -> None:
    script = 'global n probe process.function("direct") { n["read"] += user_long(register("rsp")) != 0 }' + SHOW
    printed = check("strace", "-f", "-qq", "-e", "trace=process_vm_readv,rt_sigprocmask", "-o", tmp_path / "calls",
                    SONDE, "run", "--engine", "hooks", "-e", script, "-c", f"{build('recursion.c', '-O2')} 20000")
    assert "read 20000" in printed and len((tmp_path / "calls").read_text().splitlines()) < 2000
