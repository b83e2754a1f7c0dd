"""What a program's handlers can ask about their call, their stack and their process, in hooks as under uprobes."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

import harness
from harness import FAILURE, SONDE, WORKLOADS, as_nobody, needs_bpf, run, sonde
from test_run_probes import SHOW, Ran, build
from test_trace_functions import ENGINES

on_each_engine = pytest.mark.parametrize("engine", ENGINES)
NUMBERS = 'probe process("%s").function("step") { printdln(" ", ppid(), pgrp(), sid(), uid(), euid(), gid(), egid()) }'


def asked_about(*flags: str) -> Path:
    return build("asked_about.c", "-O2", "-g", *flags)


@on_each_engine
def test_a_processs_numbers(engine: str) -> None:
    ran = Ran(NUMBERS % asked_about(), asked_about(), "numbers", engine=engine)
    assert ran.lines == ran.output.splitlines()


def test_a_sandbox_leaves_the_numbers_as_they_were_before_it() -> None:
    ran = Ran(NUMBERS % asked_about(), asked_about(), "numbers", "confined", engine="hooks")
    assert ran.lines == ran.output.splitlines() and "1 handler asked for something" in ran.said


@needs_bpf
def test_numbers_are_those_of_sondes_namespaces() -> None:
    confined = ["unshare", "--map-user", "5", "--map-group", "6", "--pid", "--fork"]
    if run(*confined, "true").returncode != 0:
        pytest.skip("needs user and PID namespaces")
    script = f'''global parent probe process.function("*") {{ if (!parent) parent = pid() }}
                 probe process("{asked_about()}").function("step") {{
                   printdln(" ", ppid() == parent, pgrp() == pid(), sid(), uid(), egid()) }}'''
    ran = Ran(script, *confined, asked_about(), "numbers", engine="hooks")
    assert ran.output.split()[3] == "5" and ran.lines == [f"1 1 {os.getsid(0)} {os.getuid()} {os.getegid()}"]


@on_each_engine
@pytest.mark.parametrize("point", ["begin", 'function("main")'])
def test_arguments_and_environment(point: str, engine: str) -> None:
    ran = Ran(f'''probe process("{asked_about()}").{point} {{
                    printdln("|", cmdline_str(), cmdline_arg(2), env_var("PATH"), env_var("LD_PRELOAD"),
                             target_set_pid(pid()), target_set_pid(1)) }}''',
              asked_about(), "nothing", "two words", engine=engine)
    assert ran.lines == [f"{asked_about()} nothing two words|two words|{os.environ['PATH'][:511]}||1|0"]


@needs_bpf
@pytest.mark.parametrize("point", ['function("shown_nest")', 'function("shown_nest").callees', 'plt("getppid")'])
def test_both_engines_take_the_same_stack(point: str) -> None:
    script = f"""probe process.{point} {{ print_ubacktrace_brief(); println(usymfileline(ustack(1)), " ", ustack(1)) }}
                 probe process.function("*").return {{}}"""
    program = build("typed_calls.c", "-O0", "-g", "-no-pie")
    hooked, probed = (Ran(script, program, engine=engine).lines for engine in ("hooks", "uprobes"))
    assert hooked == probed and any("main+" in line for line in hooked) and any("_start+" in line for line in hooked)


@on_each_engine
def test_each_child_has_its_own_library_at_one_address(engine: str) -> None:
    names = ["first_caller", "second_caller"]
    libraries = [harness.build("calling_back.c", "-O2", "-shared", "-fPIC", f"-DCALLER={name}") for name in names]
    ran = Ran('probe process.function("step") { println(usymname(ustack(1)), " ", usymname(ustack(2))) }',
              asked_about(), "load", *libraries, *libraries, engine=engine)
    assert ran.lines == [f"{name} call_back" for name in 2 * names]


@pytest.mark.parametrize("flags", [(), ("-static",)])
def test_an_ordinary_user_gets_stacks_and_names(public_folder: Path, flags: tuple[str, ...]) -> None:
    tool, program = (shutil.copy(file, public_folder) for file in (SONDE, build("recursion.c", "-O2", *flags)))
    script = """global stacks probe process.function("direct") { if (ppid() > 0) stacks[ubacktrace()]++ }
                probe end { foreach (stack in stacks) { print_ustack(stack); println("=") } }"""
    done = run(tool, "run", "-e", script, "-c", shlex.join([program, "3"]), **as_nobody())
    assert done.returncode == 0, done.stderr
    stacks = [re.findall(r": (\w+)\+", stack) for stack in done.stdout.split("=")[:-1]]
    assert sorted(stack[:stack.index("run")] for stack in stacks) == [["direct"] * depth for depth in (1, 2, 3)]


@on_each_engine
def test_structures_that_are_returned_and_a_markers_global(engine: str) -> None:
    ran = Ran("""probe process.function("make_pair").return { printdln(" ", $return->first, $return->second) }
                 probe process.function("make_triple").return { printdln(" ", $return->first, $return->third) }
                 probe process.function("make_packed").return { printdln(" ", $return->first, $return->second) }
                 probe process.mark("counted") { printdln(" ", $arg1, probemod()) }""",
              asked_about(), "values", engine=engine)
    assert ran.lines == ["5 10", "7 21", "1 9", f"{ran.stated['stock']} <unknown>"]


@on_each_engine
@pytest.mark.parametrize("function, test", [("make_pair", "retval.second == 10"), ("make_triple", "retval.first == 7")])
def test_a_filter_reads_a_returned_structure(function: str, test: str, engine: str) -> None:
    done = sonde("stat", "--engine", engine, "-e", f"user:{function}", "--filter", test, asked_about(), "values")
    assert re.search(rf"\b1 +user:\S*{function}", done.stderr), done.stderr


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_classes_that_are_returned(compiler: str) -> None:
    ran = Ran("""global n probe process.function("make_*").return {
                   n[ppfunc()] = @defined($return->value) ? $return->value : @choose_defined($return->second, 0) }"""
              + SHOW, build("returned_classes.cc", "-O2", "-g", compiler=compiler), engine="hooks")
    assert {name: ran.counts[name] for name in ran.stated} == ran.stated


def test_a_structure_of_floats_is_refused() -> None:
    done = sonde("run", "-p2", "-e", f'probe process("{asked_about()}").function("make_point").return {{ $return->x }}')
    assert done.returncode == FAILURE and "which registers hold it" in done.stderr


@on_each_engine
@pytest.mark.parametrize("values", [1, 4, 5])
def test_each_call_has_its_own_entry_values(values: int, engine: str) -> None:
    total = " + ".join(f"@entry($depth * {factor + 1})" for factor in range(values))
    ran = Ran(f"""global n probe process.function("direct").return, process.function("p[io]ng").return {{
                    n[ppfunc()] += {total} == $return * {values * (values + 1) // 2} }}
                  probe process.function("direct").return {{ n["wrong"] += @entry(-$depth) != -$return }}""" + SHOW,
              build("recursion.c", "-O2", "-g"), "300", engine=engine)
    assert ran.counts == {"direct": 300, "ping": 150, "pong": 150, "wrong": 0}


def test_hooks_keep_entry_values_at_any_depth() -> None:
    ran = Ran('global n probe process.function("direct").return { n["direct"] += @entry($depth) == $return }' + SHOW,
              build("recursion.c", "-O2", "-g"), engine="hooks")
    assert ran.counts["direct"] == ran.stated["direct"] > 16384


def test_returns_beyond_the_room_for_entry_values_are_counted() -> None:
    ran = Ran('global n probe process.function("direct").return { n[@entry(ppfunc())]++ }' + SHOW,
              build("recursion.c", "-O2", "-g"), "20000", engine="hooks")
    passed = re.search(r"(\d+) returns were passed over", ran.said)
    assert passed and ran.counts["direct"] + int(passed[1]) == ran.stated["direct"]


@on_each_engine
def test_a_forked_child_has_no_entry_values(engine: str) -> None:
    ran = Ran('probe process.function("forks").return { println($number, " ", $return != 0) }', asked_about(), "fork",
              engine=engine)
    assert ran.lines == ["7 1"]


def test_a_mistake_beside_a_plt_entrys_return_is_named() -> None:
    done = sonde("run", "-c", asked_about(), "-e", 'probe process.plt("fork").return { printn(1) }')
    assert done.returncode == FAILURE and "printn" in done.stderr.splitlines()[0] + done.stderr.splitlines()[1]


def test_what_only_a_wildcard_matches_is_left_out() -> None:
    ran = Ran("""global n probe process.plt.return { n[$$name]++ }
                 probe process.library("*").function("_dl_*") {}"""
              + SHOW, asked_about(), "fork", engine="hooks")
    assert ran.counts["wait"] == 1 and "left out" in ran.said


def test_a_hook_follows_a_plt_entry_to_its_return() -> None:
    ran = Ran("""global n probe process.plt("getppid").return {
                   n[$$name] += returnval() == ppid() && @entry(gettimeofday_ns()) <= gettimeofday_ns() }""" + SHOW,
              build("callees.c", "-O2"), engine="hooks")
    assert ran.counts == {"getppid": ran.stated["getppid"]}


@on_each_engine
@pytest.mark.parametrize("function", ["memcpy", "mempcpy"])
def test_functions_that_share_their_code_return_once_for_each_call(function: str, engine: str) -> None:
    point = f'process.library("libc").function("{function}")'
    ran = Ran(f'global n probe {point} {{ n["calls"]++ }} probe {point}.return {{ n["returns"]++ }}' + SHOW,
              "ls", "-l", WORKLOADS, engine=engine)
    assert ran.counts["calls"] == ran.counts["returns"] > 0
