"""Scripts that have hooks beside the kernel's probes."""

import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from harness import FAILURE, SONDE, Word, check, needs_bpf, sonde, wait_until
from residents import assert_left_alone
from test_run_context import asked_about
from test_run_probes import SHOW, Ran, events

pytestmark = needs_bpf
STEP = 'probe process.function("step")'
MARKED = "probe syscall.getpgid"


def places_of(script: str) -> str:
    return check(SONDE, "run", "-p2", "-c", asked_about(), "-e", script)


def test_both_add_to_the_same_globals_and_read_the_same_constants() -> None:
    script = f"""global n, total, weight = 3, names, sizes
                 probe begin {{ names[0] = "even"; names[1] = "odd" }}
                 {STEP} {{ n["step"]++; n[names[$number % 2]] += weight; total++; sizes <<< 1 }}
                 {MARKED} {{ n["call"]++; n[names[pid % 2]] += weight; total++; sizes <<< 5 }}
                 probe end {{ n["total"] = total; n["mean"] = @avg(sizes); n["least"] = @min(sizes) }}""" + SHOW
    ran = Ran(script, asked_about(), "alternate", engine="hooks")
    rounds = ran.stated["rounds"]
    assert ran.counts == {"step": rounds, "call": rounds, "even": 3 * rounds, "odd": 3 * rounds, "total": 2 * rounds,
                          "mean": 3, "least": 1} and ran.said == ""
    places = places_of(script)
    assert "total:long /* in the kernel and in shared memory */" in places
    assert "/* in a hook */" in places and "syscall.getpgid /* in the kernel */" in places


@pytest.mark.parametrize("timer", ["", 'global m probe timer.ms(1) { total = m + last["1"]; delete last }'],
                         ids=["alone", "with a timer"])
def test_each_threads_lines_are_in_order(timer: str) -> None:
    ran = Ran(f"""global last {STEP} {{ printdln(" ", tid(), 2 * $number)
                                        {'m++; last[sprint($number % 9)]++' if timer else ''} }}
                  {MARKED} {{ printdln(" ", tid(), 2 * (pid - 1000000000) + 1) }} {timer}""",
              asked_about(), "alternate", engine="hooks")
    by_thread = defaultdict(list)
    for thread, number in map(str.split, ran.lines):
        by_thread[thread].append(int(number))
    assert list(by_thread.values()) == 3 * [list(range(2 * ran.stated["rounds"] // 3))]


def test_a_timer_takes_each_engines_counts_and_loses_none() -> None:
    ran = Ran(f"""global steps, calls, n, stepped, called
                  {STEP} {{ steps[$number % 7]++ }} {MARKED} {{ calls[pid % 7]++ }}
                  probe timer.ms(1), end {{ foreach (k in steps) stepped += steps[k]; delete steps }}
                  probe timer.ms(1), end {{ foreach (k in calls) called += calls[k]; delete calls }}
                  probe end(1) {{ printdln(" ", stepped, called) }}""", asked_about(), "alternate", engine="hooks")
    assert ran.lines == [f"{ran.stated['rounds']} {ran.stated['rounds']}"]


@pytest.mark.parametrize("wrapper", [(), ("env", "env")], ids=["itself", "after exec"])
def test_system_calls_are_those_of_the_program_alone(wrapper: tuple[str, ...]) -> None:
    script = f"""global n probe syscall.*, syscall.*.return {{ n[name . (is_return() ? " end" : "")]++ }}
                 probe process("{asked_about()}").function("*").return {{ n[ppfunc()] += $$parms != "?" }}""" + SHOW
    hooked, probed = (Ran(script, *wrapper, asked_about(), "values", engine=engine) for engine in ("hooks", "uprobes"))
    assert hooked.counts == probed.counts and hooked.counts["write"] == hooked.counts["restock"] == 1


def test_an_error_in_one_ends_both() -> None:
    ran = Ran(f'global n {STEP} {{ n++ }} {MARKED} {{ println(1 / (pid - 1000000005)) }} probe error {{ log("over") }}',
              asked_about(), "alternate", engine="hooks", status=FAILURE)
    assert "division by 0" in ran.said and ran.lines[-1] == "over"


def test_a_running_process_has_both_and_is_left_alone() -> None:
    script = """global n probe process.library("libc").function("write") { n["hooked"] += long_arg(3) }
                probe syscall.* { n[name]++ }""" + SHOW
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as cat:
        assert cat.stdin and cat.stdout
        assert cat.stdin.write(b"a") == 1 and cat.stdout.read(1) == b"a"
        words: list[Word] = ["--engine", "hooks", "--target-only", "--vp", "00001", "-x", str(cat.pid), "-e", script]
        with subprocess.Popen([SONDE, "run", *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                              text=True) as process:
            assert process.stderr and "starting run" in process.stderr.readline()
            assert cat.stdin.write(b"seven b") == 7 and cat.stdout.read(100) == b"seven b"
            wait_until(lambda: Path(f"/proc/{cat.pid}/syscall").read_text().startswith("0 "))
            process.terminate()
            counts = dict(map(str.split, process.communicate()[0].splitlines()))
        assert counts == {"hooked": "7", "write": "1", "read": "1"}
        assert_left_alone(cat.pid)


@pytest.mark.parametrize("script, reason", [
    (f"{MARKED} {{ if (n) println(1) }}", "do more with 'n' than add to it"),
    (f"{MARKED} {{ exit() }}", "must stop the kernel's handlers and the program's at one moment"),
    (f"global m {MARKED} {{ m++ }} probe timer.s(1) {{ println(m - n) }}", "must see the kernel's globals"),
    (f"{MARKED} {{ print_ubacktrace() }}", "would see the hooks' code"),
    (f"{MARKED} {{}} probe process.end {{}}", "only the kernel knows the order"),
    ('probe kernel.trace("sched_switch") {}', "would see the work of hooking"),
])
def test_what_the_two_cannot_share_runs_in_the_kernel(script: str, reason: str) -> None:
    script = f"global n {STEP} {{ n++ }} {script}"
    places = places_of(script)
    assert reason in places.partition("# uprobes are used, because")[2] and "in a hook" not in places
    refused = sonde("run", "--engine", "hooks", "-c", asked_about(), "-e", script)
    assert refused.returncode == FAILURE and reason in refused.stderr


def test_a_script_without_a_programs_probes_hooks_nothing() -> None:
    script = f'global n probe process("{events()}").begin, syscall.getppid {{ n++ }}'
    places = check(SONDE, "run", "-p2", "-c", events(), "-e", script)
    assert "n:long /* in the kernel */" in places and "hook" not in places
