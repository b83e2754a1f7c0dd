"""The script language and the command line of `sonde run`. Only a handler that runs in the kernel needs root."""

import os
import pty
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import (FAILURE, NOT_FOUND, ROOT, SONDE, USAGE_ERROR, Completed, Word, as_nobody, build, check, needs_bpf,
                     run, sonde)
from random_scripts import random_script

sys.path.append(str(ROOT / "tests/guest"))

from systemtap_examples import examples  # noqa: E402

SCRIPTS = ROOT / "tests/scripts"
CASES = dict(case.split("\n", 1) for case in (SCRIPTS / "language.stp").read_text().split("# case: ")[1:])
ANSWERS = dict(case.split("\n", 1) for case in re.split(r"(?m)^== ", (SCRIPTS / "language.out").read_text())[1:])
# The workload makes the first call once, and the second three times.
ONCE, THRICE = "syscall.wait4", "syscall.getppid"


def script(text: str, *words: Word) -> Completed:
    return sonde("run", "-e", text, *words)


def output_in_kernel(text: str, folder: Path, *words: Word) -> str:
    command = f"{build('events.c', '-O2')} family 1"
    check(SONDE, "run", "-w", "-o", folder / "out", "--target-only", "-c", command, "-e", text, *words)
    return (folder / "out").read_text()


@pytest.mark.parametrize("name", CASES)
def test_prints_what_systemtap_prints(name: str) -> None:
    done = script(CASES[name] + "probe begin(1) { exit() }", "begin", "-w")
    assert (done.stdout, done.stderr) == (f"== {name}\n{ANSWERS[name]}", "")


@needs_bpf
@pytest.mark.parametrize("name", CASES)
def test_prints_the_same_from_the_kernel(name: str, tmp_path: Path) -> None:
    assert output_in_kernel(CASES[name], tmp_path, ONCE) == f"== {name}\n{ANSWERS[name]}"


@needs_bpf
@pytest.mark.parametrize("seeds", [range(start, start + 25) for start in range(0, 100, 25)], ids=str)
def test_random_handlers_do_what_their_models_do(seeds: range, tmp_path: Path) -> None:
    for seed in seeds:
        text, lines = random_script(seed, THRICE, 3)
        assert output_in_kernel(text, tmp_path).splitlines() == lines, text


def test_every_example_of_systemtap_parses() -> None:
    found = examples()
    assert len(found) == 168
    assert {name: done.stderr for name, words in found.items() if (done := sonde("run", "-p1", *words)).stderr} == {}


def test_the_parsed_script_is_the_same_script() -> None:
    parsed = check(SONDE, "run", "-p1", SCRIPTS / "language.stp", "begin")
    assert script(parsed + "probe begin(1) { exit() }", "begin").stdout == (SCRIPTS / "language.out").read_text()


def test_needs_no_privilege_for_timers(public_folder: Path) -> None:
    text = """global ticks probe begin(2) { print("b") } probe begin(-1) { print("a") }
              probe timer.ms(5) { if (++ticks == 4) exit() } probe timer.s(100), never { print("late") }
              probe end { println(ticks, " ", uid()) } probe error { print("error") }"""
    done = run(shutil.copy(SONDE, public_folder), "run", "-e", text, **as_nobody())
    assert done.stdout == f"ab4 {as_nobody().get('user', os.getuid())}\n"


def test_an_event_without_privilege_names_the_cure(public_folder: Path) -> None:
    done = run(shutil.copy(SONDE, public_folder), "run", "--target-only", "-c", "true", "-e",
               "probe syscall.write { println(fd) }", **as_nobody())
    assert done.returncode == 1 and "needs root" in done.stderr


def test_unread_globals_are_shown_at_the_end() -> None:
    text = """global a, b, c, d, e, seen probe oneshot {
              a = 12; b = "x"; c[1, "k"] = 20; c[2, "j"] = 30; d <<< 11; e[1] <<< 12; seen = 1; a += seen - 1 }"""
    assert script(text).stdout.splitlines() == [
        "a=12", 'b="x"', 'c[2,"j"]=30', 'c[1,"k"]=20', "d @count=1 @min=11 @max=11 @sum=11 @avg=11",
        "e[1] @count=1 @min=12 @max=12 @sum=12 @avg=12"]


def test_arguments_globals_and_libraries(tmp_path: Path) -> None:
    (tmp_path / "more.stp").write_text("""private global hidden = 5  function scaled(n) { return n * hidden + @extra }
                                          probe start = begin { who = "alias" }  probe end { println("library") }""")
    (tmp_path / "unused.stp").write_text('function other() {} probe begin { println("unused") }')
    (tmp_path / "more.stpm").write_text("@define extra %( 1 %)")
    text = """global n = 1, s, hidden
              probe start { printdln(" ", $1 + 1, @2, $#, argv[2], n, s . who, scaled(2)); exit() }"""
    done = script(text, "-I", tmp_path, "-G", "n=-0x10", "-Gs=a=b ", "4", 'two "words"')
    assert (done.stdout, done.stderr) == ('5 two "words" 2 two "words" -16 a=b alias 11\nlibrary\n', "")


@pytest.mark.parametrize("start, line_end", [("", "\n"), ("\ufeff", "\r\n")], ids=["plain", "windows"])
def test_a_file_standard_input_and_a_first_line(start: str, line_end: str, tmp_path: Path) -> None:
    text = f'#!{SONDE} run\n\n/* a\n comment */ probe oneshot {{ // more\n  println("é", @1) # and more\n}}\n'
    path = tmp_path / "script"
    path.write_bytes((start + text.replace("\n", line_end)).encode())
    path.chmod(0o755)
    assert check(SONDE, "run", path, "1") == "é1\n"
    assert check(SONDE, "run", "-", "2", input=path.read_text()) == "é2\n"
    assert start or check(path, "3") == "é3\n"


def test_a_command_and_its_status(tmp_path: Path) -> None:
    text = 'probe begin { println(target()) } probe end { println("end") }'
    done = script(text, "-c", "echo $$; exit 3")
    target, own, last = done.stdout.split()
    assert (done.returncode, target, last) == (3, own, "end")
    assert script("probe begin { exit() }", "-c", f"touch {tmp_path}/ran").returncode == 0
    assert script('probe begin { error("no") }', "-c", f"touch {tmp_path}/ran").returncode == 1
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, None], ids=str)
def test_end_probes_run_however_it_is_stopped(ending: signal.Signals) -> None:
    words: list[Word] = [SONDE, "run", "-e", 'probe begin { println("ready") } probe end { println("end") }']
    with subprocess.Popen(words + ([] if ending else ["-T", "0.1"]), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None and process.stdout.readline() == "ready\n"
        if ending:
            process.send_signal(ending)
        assert (process.stdout.read(), process.wait()) == ("end\n", 0)


def test_input_files_commands_and_metrics(tmp_path: Path) -> None:
    text = f"""global lines, letters
               probe input.char {{ letters++ }}
               probe input.line {{ print(line); lines[line]++; switch_file(); if (line == "b\\n") exit() }}
               probe prometheus {{ @prometheus_dump_array1(lines, "seen", "text") }}
               probe end {{ println(letters); system("echo done >{tmp_path}/said") }}"""
    check(SONDE, "run", "-e", text, "-o", tmp_path / "out", "--metrics", tmp_path / "metrics", input="a\na\nb\nc\n")
    assert [(tmp_path / name).read_text() for name in ("out", "out.1", "out.2", "out.3", "said", "metrics")] == [
        "a\n", "a\n", "b\n", "6\n", "done\n", 'seen{text="a\\n"} 2\nseen{text="b\\n"} 1\n']


def test_on_a_terminal_only_the_scripts_own_controls_act() -> None:
    text = 'probe input.line { red = "\\033[31m"; printf("\\033[1m%s%s", red, line); exit() }'
    ours, theirs = pty.openpty()
    subprocess.run([SONDE, "run", "-e", text], input=b"\x1b[2J\x07\xff\n", stdout=theirs, check=True)
    assert os.read(ours, 100) == b"\x1b[1m\x1b[31m\\x1b[2J\\x07\\xff\r\n"


@pytest.mark.parametrize("body, message, caret", [
    ('pritnf("x")', "there is no function pritnf(); did you mean printf", "pritnf"),
    ('x = 1; x = "a"', "type mismatch: this is a string, and 'x' is a number since <input>:1:", '"a"'),
    ('printf("%d", "a")', "this is a string, where a number is needed", '"a"'),
    ('printf("%d %d", 1)', "the format takes 2 arguments, and is given 1", "printf"),
    ('printf("%q", 1)', "%q is no conversion", '"%q'),
    ("local[1] = 2", "declare it with: global local", "local"),
    ("g[1] = 2; g[1, 2] = 3", "'g' is an array with 1 key", "g[1, 2]"),
    ("g <<< 1; println(g)", "'g' is statistics", "g)"),
    ("x = 1 +", "expected an expression, and found '}'", "}"),
    ("x = 1.5", "only whole numbers", "1.5"),
    ("x = 'a'", "a string takes double quotes", "'a"),
    ("println($2)", "the script uses $2, and was given 0 arguments", "$2"),
    ("println(@cuont(g))", "did you mean @count", "@cuont"),
    ('if ("a" =~ "(") next', "this is no regular expression", '"("'),
    ("break", "'break' belongs in a loop", "break"),
    ("println($fd)", "begin has no $fd", "$fd"),
    ("$fd = 1", "needs guru mode", "$fd"),
    ("x = %{ 1 %}", "embedded C needs guru mode", "%{"),
    ("x = @entry(1)", "@entry belongs in the body of a .return probe", "@entry"),
    ("} probe timer.ms(0) {", "the interval must be positive", "timer"),
    ("} probe sycall.read {", "did you mean syscall", "sycall"),
    ("} probe syscall.raed {", "did you mean read", "syscall"),
    ("} probe vfs.raed {", "did you mean vfs.read", "vfs"),
    ("} probe a = b {} probe b = a {} probe a? {", "lead round in a circle", "a?"),
    ("} function f() %{ %} probe end {", "embedded C needs guru mode", "%{"),
])
def test_a_mistake_is_located(body: str, message: str, caret: str) -> None:
    done = script(f"global g probe begin {{ {body} }}")
    said, line, mark = done.stderr.splitlines()
    assert done.returncode == 1 and said.startswith("sonde: <input>:1:") and message in said
    assert line[mark.index("^"):].startswith(caret)


@pytest.mark.parametrize("text, message", [
    ("probe begin { x = " + "(" * 100_000 + " }", "nests more than"),
    ("probe begin { x = 1" + " + 1" * 100_000 + " }", "nests more than"),
    ("@define a %( @a @a %) @a", "nest more than"),
    ("@define m0 %( x %)" + "".join(f"@define m{i + 1} %( @m{i} @m{i} %)" for i in range(60)) + "@m60",
     "expands to more"),
    ("probe " + "{a,b,c}." * 40 + "d {}", "too many probe points"),
    ("function f0() { return pid() }" + "".join(f"function f{i + 1}() {{ return f{i}() + f{i}() }}" for i in range(60))
     + "probe begin { f60() }", "with its functions expanded"),
], ids=range(6))
def test_an_endless_script_is_refused(text: str, message: str) -> None:
    done = sonde("run", "-", input=text)
    assert done.returncode == 1 and message in done.stderr


FAILURES = [
    ("zero = 0; x = 1 / zero", "division by 0"),
    ("for (i = 0; i < 9; i++) small[i] = i", "Array overflow, check size limit (4)"),
    ("for (i = 0; i < 9; i++) plain[i]++", "Array overflow, check MAXMAPENTRIES (8)"),
    ("while (1) x++", "MAXACTION exceeded"),
    ("x = deeper(1)", "MAXNESTING exceeded"),
    ("x = @min(empty)", "empty aggregate"),
    ('error("of my own")', "of my own"),
]
FAILING = """global small[4], plain, empty  function deeper(n) {{ return deeper(n + 1) }}
             probe {} {{ {} {}; {} }}  probe end {{ println("end") }}  probe error {{ println("error") }}
             probe never {{ empty <<< small[0] + plain[0] }}"""


@pytest.mark.parametrize("body, message", FAILURES)
def test_a_failure_ends_the_script(body: str, message: str) -> None:
    done = script(FAILING.format("begin", 'println("before");', body, 'println("after")'), "-DMAXMAPENTRIES=8")
    assert (done.returncode, done.stdout) == (1, "before\nerror\n")
    assert done.stderr.startswith("ERROR: ") and message in done.stderr


@needs_bpf
@pytest.mark.parametrize("prints", [True, False], ids=["printing", "silent"])
@pytest.mark.parametrize("body, message", [
    *FAILURES, ("x = kernel_long(-8)", "kernel read fault at 0xfffffffffffffff8"),
    ("x = strlen(user_string(16))", "user string copy fault at 0x10")])
def test_a_failure_in_the_kernel_ends_the_script(body: str, message: str, prints: bool) -> None:
    text = FAILING.format(THRICE, 'println("before");' * prints, body, 'println("after")' * prints)
    done = script(text, "-DMAXMAPENTRIES=8", "--target-only", "-c", f"{build('events.c', '-O2')} paced 3000")
    assert (done.returncode, done.stdout) == (1, "before\n" * prints + "error\n")
    assert done.stderr.count("ERROR: ") == 1 and message in done.stderr


def test_passes() -> None:
    text = "global a, b function f() { return a++ } probe begin, end { b = f() } probe timer.s(1) { println(b, typo) }"
    done = script(text, "--vp", "01", "-p2")
    assert re.fullmatch(r"WARNING: <input>:1:\d+: the local variable 'typo' is never assigned\n"
                        r"Pass 2: analyzed script: 3 probes, 1 function, 2 globals in \d+ ms\.\n", done.stderr)
    assert "a:long" in done.stdout and "timer.s(1)" in done.stdout
    assert re.findall(r"Pass (\d)", script("probe timer.ms(1) { exit() }", "-v").stderr) == list("12455")


@pytest.mark.parametrize("words, status, message", [
    (["-g"], USAGE_ERROR, "no guru mode"),
    (["-DMAXTHINGS=1"], USAGE_ERROR, "no such limit"),
    (["-DMAXSTRINGLEN=1"], USAGE_ERROR, "takes a number from"),
    (["-Gm=1"], FAILURE, "no such global"),
    (["-Gn=x"], FAILURE, "it is a number"),
    (["--target-only"], USAGE_ERROR, "needs -c or -x"),
    (["-c", "true", "-x", "1"], USAGE_ERROR, "exclude each other"),
    (["-I", "/nowhere"], FAILURE, "cannot read the folder"),
    (["-DMAXSKIPPED=9", "-DSTP_NO_OVERLOAD", "--suppress-time-limits"], USAGE_ERROR, "-DMAXACTION=N"),
    (["--metrics", "m"], FAILURE, "needs a script with a prometheus probe"),
    (["-c", "no-such-command"], NOT_FOUND, "no-such-command"),
])
def test_a_wrong_option_is_refused(words: list[str], status: int, message: str) -> None:
    done = script("global n probe oneshot { println(n + 1) }", *words)
    assert done.returncode == status and done.stdout == "" and message in done.stderr
