"""Scripts on the tests' own processes. Those on the kernel's functions and the whole system are in tests/guest."""

import os
import re
import shlex
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

import harness
from harness import ROOT, SONDE, WORKLOADS, Word, check, needs_bpf, run, sonde, stated_calls, wait_until

pytestmark = needs_bpf
EXAMPLES = ROOT / "examples"
on_both_engines = pytest.mark.parametrize("engine", ["hooks", "uprobes"])


def build(source: str, *flags: Word, compiler: str = "gcc") -> Path:
    """A script's probes are in the file, so no test that runs meanwhile may share it."""
    worker = os.environ.get("PYTEST_XDIST_WORKER", "main")
    return harness.build(source, *flags, f"-DSCRIPTS_OF_{worker}", compiler=compiler)


def events() -> Path:
    return build("events.c", "-O2", "-g")


def probed(level: str = "-O2") -> Path:
    return build("probed.c", level, "-g")


class Ran:
    """A script's lines, and the numbers that its command stated."""

    def __init__(self, script: Word, *command: Word, words: tuple[Word, ...] = (), status: int = 0, cwd: Path = ROOT,
                 engine: str = "auto"):
        given: list[Word] = [script] if isinstance(script, Path) else ["-e", script]
        reader, writer = os.pipe()
        given += [*words, "--engine", engine, "--target-only"]
        given += ["-c", shlex.join(map(str, command)), "-o", f"/dev/fd/{writer}"]
        with subprocess.Popen([SONDE, "run", *given], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, cwd=cwd,
                              stderr=subprocess.PIPE, pass_fds=[writer], text=True) as process, open(reader) as printed:
            os.close(writer)
            self.lines = printed.read().splitlines()
            self.output, self.said = process.communicate()
        assert process.returncode == status, self.said
        self.stated = stated_calls(self.output)

    @property
    def counts(self) -> Counter[str]:
        """Of lines "NAME N"."""
        return Counter({name: int(number) for name, _, number in (line.rpartition(" ") for line in self.lines)})


SHOW = ' probe end { foreach (k in n) printf("%s %d\\n", k, n[k]) }'


@pytest.mark.parametrize("source, flags", [
    ("recursion.c", ["-O2"]), ("exceptions.cc", ["-O2"]), ("clones.c", ["-O2"]), ("probed.c", ["-O0", "-no-pie"])])
@on_both_engines
def test_calls_are_counted_exactly(source: str, flags: list[str], engine: str) -> None:
    ran = Ran('global n probe process.function("*").call { n[ppfunc()]++ }' + SHOW, build(source, *flags), "300",
              engine=engine)
    own = {name: calls for name, calls in ran.stated.items() if name in ran.counts or source != "probed.c"}
    assert own and {name: ran.counts[name] for name in own} == own


@on_both_engines
def test_the_profile_of_a_program(tmp_path: Path, engine: str) -> None:
    program = build("recursion.c", "-O0")
    (tmp_path / "link").symlink_to(program)
    ran = Ran(EXAMPLES / "profile.stp", program, "20", words=(tmp_path / "link", "--vp", "01"), engine=engine)
    rows = [line.split() for line in ran.lines[1:]]
    calls = {name: int(count) for count, name, _ in rows}
    assert {name: calls[name] for name in ran.stated} == ran.stated and calls["main"] == 1
    assert [int(count) for count, _, _ in rows] == sorted(calls.values(), reverse=True)
    assert re.fullmatch(r"Pass 2: analyzed script: \d+ probes, 0 functions, 2 globals in \d+ ms.\n", ran.said)


@on_both_engines
def test_a_stripped_program_has_the_same_calls(tmp_path: Path, engine: str) -> None:
    program = build("recursion.c", "-O0")
    check("strip", "-o", tmp_path / "stripped", program)
    ran = Ran('global n probe process.function("*").return { n[probefunc()]++ }' + SHOW, tmp_path / "stripped", "20",
              engine=engine)
    addresses = dict(harness.function_symbols(program))
    assert {name: ran.counts[f"stripped+{addresses[name]:#x}"] for name in ran.stated} == ran.stated


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@on_both_engines
def test_variables_fields_and_results(level: str, engine: str) -> None:
    ran = Ran("""global n probe process.function("handle") {
                   n["handle"]++; n["negative_rebates"] += $rebate < 0; n["of_grade_two"] += $order->grade == 2
                   n["once"] += $order->parts[2] == -13
                   n["last_eight"] += $orders_seen >= 12 && @var("orders_seen@probed.c") == $order->total
                   owner = &@cast($order->owner, "struct Owner")
                   n["owned"] += owner->id == -7 && user_string(owner->name) == "ada" && !@defined($order->nothing) }
                 probe process.function("handle").return {
                   n["summed"] += $return == @entry($order->total) + $rebate
                   n["early"] += user_string($order->note) == "early" }
                 probe process.function("weigh") { n["weigh"]++ }""" + SHOW, probed(level), engine=engine)
    del ran.stated["fourths"]
    assert ran.counts == ran.stated + Counter(owned=20, summed=20)


@on_both_engines
def test_statements_and_markers(engine: str) -> None:
    line = (WORKLOADS / "probed.c").read_text().partition("some calls")[0].count("\n") + 1
    ran = Ran(f"""probe process.statement("handle@probed.c:{line}") {{ n["fourths"] += $order->total % 4 == 0 }}
                  probe process.provider("shop").mark("s*") {{ n[$$provider . $$name] += $arg1 < 0 }}
                  global n""" + SHOW, probed("-O0"), engine=engine)
    assert ran.counts == {"fourths": ran.stated["fourths"], "shopsold": ran.stated["negative_rebates"]}


@on_both_engines
def test_a_function_by_its_line(engine: str) -> None:
    line = (WORKLOADS / "probed.c").read_text().partition("some calls")[0].count("\n") + 1
    listed = check(SONDE, "run", "-l", f'process("{probed()}").function("weigh").inline').splitlines()[0]
    ran = Ran(f'global n probe process.function("*@probed.c:{line}"), {listed} {{ n[ppfunc()]++ }}' + SHOW, probed(),
              engine=engine)
    assert ran.counts == {name: ran.stated[name] for name in ("handle", "weigh")}


@on_both_engines
def test_names_within_namespaces(engine: str) -> None:
    ran = Ran("""probe process.function("ring") {
                   println(@var("shop::opened"), " ", @var("shop::Till::tills"), " ", $this->label$, " ",
                           @cast(&@cast($this, "shop::Till")->drawer, "shop::Till::Drawer")->coins) }""",
              build("scoped.cc", "-O0", "-g"), engine=engine)
    assert ran.lines == ['7 3 "front" 41']


def test_a_global_wins_over_an_aliass_variable() -> None:
    ran = Ran("""global count, fd = 1 probe syscall.write { if ($fd == fd) count++ } probe end { println(count) }""",
              "dd", "if=/dev/zero", "of=/dev/null", "bs=5", "count=12")
    assert ran.lines == ["12"]


@on_both_engines
def test_text_from_the_entry_leaves_memory_readable(engine: str) -> None:
    ran = Ran("""probe process.function("handle").return { n[user_string($order->owner->name)] += $$parms != "" }
                 global n""" + SHOW, probed(), engine=engine)
    assert ran.counts == {"ada": ran.stated["handle"]}


@on_both_engines
def test_values_as_text(engine: str) -> None:
    ran = Ran("""probe process.function("shown_numbers") { println($$parms$); println(int_arg(3), " ", int_arg(7)) }
                 probe process.function("shown_point") { println($point$, " ", $point->y) }
                 probe process.function("shown_order") {
                   println($order$); println($order$$); printf("%.3M\\n", $order->owner) }
                 probe process.function("shown_numbers").return { println($return, " ", $$return$) }""",
              build("typed_calls.c", "-O2", "-g"), engine=engine)
    assert ran.lines == [
        "a=-1 b=-300 c=-70000 d=4000000000 e=-5000000000 f=7 seventh=9", "-70000 9", "-70292 return=-70292",
        "{.x=-3, .y=4} 4", '{.at={...}, .owner="ann", .urgent=1, .marks=[7, ...]}',
        '{.at={.x=1, .y=2}, .owner="ann", .urgent=1, .marks=[7, ...]}', b"ann".hex()]


@on_both_engines
def test_entry_values_follow_recursion(engine: str) -> None:
    ran = Ran(EXAMPLES / "call-tree.stp", build("typed_calls.c", "-O2", "-g"),
              words=('process.function("shown_nest")',), engine=engine)
    assert [line.split(":", 1)[1] for line in ran.lines] == [
        "-> shown_nest depth=0x2", " -> shown_nest depth=0x1", "  -> shown_nest depth=0x0",
        "  <- shown_nest return=0x0", " <- shown_nest return=0xa", "<- shown_nest return=0x14"]
    ran = Ran('probe process.function("shown_nest").return { printdln(" ", $depth, $return, @entry(sprint($depth))) }',
              build("typed_calls.c", "-O2", "-g"), engine=engine)
    assert ran.lines == ["0 0 0", "1 10 1", "2 20 2"]


@on_both_engines
def test_a_library_of_a_program(engine: str) -> None:
    ran = Ran(f'probe process("{events()}").library("libc").function("strdup") {{ n[user_string(pointer_arg(1))]++ }}'
              'global n probe end { foreach (k in n) println(k, n[k]) }', "env", events(), "paced", "4", engine=engine)
    assert ran.lines == [f"a call of malloc{ran.stated['getppid']}"]


def test_only_the_process_that_another_sonde_has_hooked_is_refused() -> None:
    script = 'global n probe process.library("libc").function("strdup") { n["strdup"]++ }' + SHOW
    with subprocess.Popen([SONDE, "profile", "-e", "user:libc:read", "sh", "-c", "echo $$; read line"], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as hooking:
        assert hooking.stdout
        done = sonde("run", "--target-only", "-T", "5", "-x", hooking.stdout.readline().strip(), "-e", script)
        ran = Ran(script, events(), "paced", "4")
    assert done.returncode == 1 and "is hooked by another sonde" in done.stderr
    assert ran.counts == {"strdup": ran.stated["getppid"]}


def test_a_stack_has_its_callers() -> None:
    ran = Ran("""probe syscall.getppid {
                   print_ubacktrace_brief(); println(usymname(ustack(1)), " ", usymfileline(ustack(1))) }""",
              build("typed_calls.c", "-O2", "-g"))
    names = [line.split("+")[0].strip() for line in ran.lines]
    assert "getppid" in names[0] and names[1:5] == ["shown_nest"] * 3 + ["main"] and names[-2] == "_start"
    assert re.fullmatch(r"shown_nest \S*typed_calls.c:\d+", ran.lines[-1])


def test_a_processs_life() -> None:
    ran = Ran(f"""global n probe process("{events()}").{{begin,end,thread.begin,thread.end}} {{
                    n[substr(pp(), strpos(pp(), ").") + 2, 20)]++ }}
                  probe process.begin {{ n["any"]++ }}  probe kprocess.create {{ n["threads"] += new_pid != new_tid }}
                  probe process("{events()}").syscall {{ n["getppid"] += $syscall == syscall_num("getppid") }}
                  probe process("{events()}").begin {{
                    n["named"] += execname() == "events" && target_set_pid(pid()) }}""" + SHOW,
              "env", events(), "family", "7")
    assert ran.counts == {"begin": 2, "end": 2, "thread.begin": 1, "thread.end": 1, "any": 3, "threads": 1, "named": 2,
                          "getppid": ran.stated["getppid"]}


def test_nothing_is_lost_between_cpus() -> None:
    ran = Ran("""global plain, summed, keyed, sizes, watched, spelled
                 probe syscall.getppid { plain++; summed += 2; keyed["k"]++; sizes <<< 3; spelled = spelled + 1
                                         if (++watched < 0) println("never") }
                 probe end { printdln(" ", plain, summed / 2, keyed["k"], @sum(sizes) / 3, watched, spelled) }""",
              events(), "crowd", "100000")
    assert ran.lines[0].split() == [str(8 * ran.stated["each"])] * 6


def test_a_timer_that_prints_and_deletes_loses_nothing() -> None:
    ran = Ran("""global plain, keyed, sizes, watched, read_too
                 probe syscall.getppid { plain++; keyed[tid()]++; sizes[cpu()] <<< 3; if (++watched < 0) println(0) }
                 probe syscall.getppid { if (tid() % 8) next; if (++read_too[0] < 0) println(0); keyed[0]++ }
                 probe timer.ms(5), end {
                   println("plain ", plain); plain = 0;  println("watched ", watched); watched = 0
                   foreach (k in keyed) println(k ? "keyed " : "few ", keyed[k]); delete keyed
                   foreach (k in sizes) println("sizes ", @count(sizes[k]), "\\nsums ", @sum(sizes[k]) / 3)
                   delete sizes; println("read ", read_too[0]); delete read_too }""",
              events(), "crowd", "200000", words=("-s", "64"))
    totals: Counter[str] = Counter()
    for name, number in map(str.split, ran.lines):
        totals[name] += int(number)
    assert totals.pop("read") == totals.pop("few", 0)
    assert totals == dict.fromkeys(["plain", "watched", "keyed", "sizes", "sums"], 8 * ran.stated["each"])


def test_lost_events_are_counted() -> None:
    ran = Ran('probe syscall.getppid { for (i = 0; i < 9; i++) x = sprintf("%d", i) . tokenize(x, "a"); println(x) }',
              events(), "crowd", "50000", words=("-s", "1"))
    lost = re.search(r"WARNING: ([\d,]+) events? came faster", ran.said)
    assert len(ran.lines) + (int(lost[1].replace(",", "")) if lost else 0) == 8 * ran.stated["each"]


def test_exit_stops_the_kernels_handlers_at_once() -> None:
    ran = Ran("""global n
                 probe syscall.getppid { if (++n["calls"] == 5) { foreach (k in n) println(k, " ", n[k]); exit() } }
                 probe end { println("finally ", n["calls"]) }""", events(), "family", "100000")
    assert ran.lines == ["calls 5", "finally 5"]


def test_system_calls_have_named_arguments(tmp_path: Path) -> None:
    ran = Ran("""global n probe syscall.write {
                   if (count == 777) n["marked"] += user_string_n(buf_uaddr, 4) == "mark" && $fd == fd }
                 probe nd_syscall.write.return { n["file_writes"] += @entry(int_arg(1)) > 2 && retval == $count }
                 probe syscall_any { if (name == "openat" && syscall_nr == 257 && $arg3 & 02000) n["opened"]++ }
                 probe syscall.openat {
                   if (filename =~ "^\\"app") n[filename_unquoted . "," . flags_str . "," . sprint(mode)]++ }"""
              + SHOW, events(), "writes", "5", cwd=tmp_path)
    assert ran.counts == {"marked": ran.stated["marked"], "file_writes": ran.stated["file_writes"], "opened": 1,
                          f"appended,O_WRONLY|O_CREAT|O_APPEND,{0o600}": 1}


def test_argstr_and_retstr_are_straces(tmp_path: Path) -> None:
    calls, command = "openat,close,dup2,fcntl", ["sh", "-c", "true </dev/null; true </no/such; true >>/dev/null"]
    ran = Ran(f"""global text probe syscall.{{{calls}}} {{ text[tid()] = name . "(" . argstr . ")" }}
                  probe syscall.{{{calls}}}.return {{ println(text[tid()], " = ", retstr) }}""", *command)
    run("strace", "-a0", "-qq", "-o", tmp_path / "strace", "-e", calls, *command)
    # The loader's own paths may lie in pages that it has yet to touch.
    first = next(i for i, line in enumerate(ran.lines) if "/dev/null" in line)
    assert [re.sub(r"-\d+ \((\w+)\)$", r"-1 \1", line) for line in ran.lines[first:]] == [
        re.sub(r" \([^()]*\)$", "", line) for line in (tmp_path / "strace").read_text().splitlines()[first:]]


def test_the_task_is_described(tmp_path: Path) -> None:
    (tmp_path / "here").mkdir()
    start = time.time()
    ran = Ran("""probe syscall.exit_group {
                   t = task_current(); fd = task_fd_lookup(t, 7)
                   printdln("|", pid() == target(), tid() == pid(), execname(), pexecname(),
                            ppid() == task_pid(task_parent(t)), uid(), gid(), cmdline_arg(1), env_var("WORD"),
                            task_cwd_path(t), fullpath_struct_file(t, fd), task_nice(t), status)
                   println(pid(), " ", pgrp(), " ", sid(), " ", proc_mem_rss() > 0, " ", gettimeofday_s()) }""",
              "env", "WORD=a b", "sh", "-c", "cd here; exec 7>file; echo $$; exit 0", cwd=tmp_path)
    here = tmp_path / "here"
    assert ran.lines[0] == f"1|1|sh|sonde|1|{os.getuid()}|{os.getgid()}|-c|a b|{here}|{here}/file|{os.nice(0)}|0"
    *numbers, seconds = map(int, ran.lines[1].split())
    assert numbers == [int(ran.output), os.getpgrp(), os.getsid(0), 1] and int(start) <= seconds <= time.time()


def test_tracepoints_have_typed_arguments() -> None:
    ran = Ran("""probe kernel.trace("sched:sched_process_exec") {
                   println(kernel_string($bprm->filename), " ", $bprm->argc, " ", $$name) }
                 probe kernel.trace("sched_process_exit") {
                   if ($p->pid == $p->tgid) println($p->comm$, " ", $p->exit_code >> 8) }""",
              "/bin/sh", "-c", "exit 3", status=3)
    assert ran.lines == ["/bin/sh 3 sched_process_exec", '"sh" 3']


def test_a_running_process(tmp_path: Path) -> None:
    with (tmp_path / "stated").open("w") as stated:
        subprocess.run([build("events.c", "-O0"), "cued"], cwd=tmp_path, stdout=stated, check=True)
    script = """global n probe process.begin { n[execname()] = pid() == target() }
                probe process.function("call_getppid").return { n["returns"]++ }
                probe process.function("worker").return { n["unseen"]++ }
                probe syscall.getppid { n[execname()]++ }""" + SHOW
    pid = (tmp_path / "pid").read_text().strip()
    words: list[Word] = [SONDE, "run", "--vp", "00001", "--target-only", "-x", pid, "-e", script]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr is not None and "starting run" in process.stderr.readline()
        check(ROOT / "tests/guest/helpers/cue", cwd=tmp_path)
        wait_until(lambda: process.poll() is not None)
        counts = {name: int(number) for name, number in map(str.split, process.communicate()[0].splitlines())}
    workers = stated_calls((tmp_path / "stated").read_text()) - Counter(getppid=600)
    assert counts == {"events": 1, "returns": 3, **workers}


def test_a_tail_jump_is_told_of() -> None:
    ran = Ran('global n probe process.function("*").return { n["results"] += returnval() }' + SHOW,
              build("tail_calls.c", "-O2", "-g"), "10", engine="uprobes")
    assert re.search(r"WARNING: [\d,]+ calls? ended by jumping to another function", ran.said)


@pytest.mark.parametrize("body, message", [
    ("x = user_long(strtol(sprint(fd), 10))", "this address depends on <input>:1:"),
    ("x = deep(3)", "a function that calls itself runs in sonde"),
    ("x = $fdd", "has no $fdd; did you mean $fd"),
    ("x = task_current()->pidd", "has no field 'pidd'; did you mean pid"),
    ('x = @cast(0, "struct nothing")->x', "has no type 'struct nothing'"),
    ("} probe syscall.mkdir.return { x = @entry(mode)", "where 'mode' has no value"),
    ("x = $return", "only a .return probe has $return"),
    ("x = fd->pid", "what this points at is not known"),
    ("for (;;) " * 5 + "if (pid()) next", "loops only 4 deep"),
])
def test_what_the_kernel_cannot_do_is_refused(body: str, message: str) -> None:
    deep = "function deep(n) { return n ? deep(n - 1) : pid() }"
    done = sonde("run", "-p4", "-e", f"{deep} probe syscall.close {{ {body} }}")
    assert done.returncode == 1 and done.stderr.startswith("sonde: <input>:1:") and message in done.stderr


def test_listing() -> None:
    assert check(SONDE, "run", "-l", "syscall.getp*id").split() == sorted(
        f"syscall.{name}" for name in ("getpgid", "getpid", "getppid"))
    assert check(SONDE, "run", "-L", f'process("{probed()}").function("han*")') == (
        f'process("{probed()}").function("handle") $order:struct Order * $rebate:int $label:const char *\n')
    assert re.fullmatch(r"syscall.write name:string .*argstr:string fd:long buf:long count:long \$fd:.*\n",
                        check(SONDE, "run", "-L", "syscall.write"))
    assert " prev_pid:long " in check(SONDE, "run", "-L", "scheduler.ctx*")


def test_example_syscall_top() -> None:
    ran = Ran(EXAMPLES / "syscall-top.stp", events(), "family", "500")
    assert ran.lines[1].split() == [str(ran.stated["getppid"]), "getppid", "events"]


def test_example_latency() -> None:
    ran = Ran(EXAMPLES / "latency.stp", events(), "paced", "6", words=("syscall.clock_nanosleep",))
    assert ran.lines[0] == f"{ran.stated['getppid']} calls"
    assert int(re.findall(r"least (\d+)", ran.lines[1])[0]) >= 10_000


def test_examples_opens_and_errors() -> None:
    command = ["sh", "-c", "true <'/no/such'; true <'/no/such'; true </dev/null"]
    assert [line.split(" ", 1)[1] for line in Ran(EXAMPLES / "opens.stp", *command).lines[-3:]] == [
        '"/no/such" = -2 (ENOENT)', '"/no/such" = -2 (ENOENT)', '"/dev/null" = 3']
    assert ["2", "ENOENT", "openat", "sh"] in [line.split() for line in Ran(EXAMPLES / "errors.stp", *command).lines]


def test_examples_execs_and_signals() -> None:
    command = ["sh", "-c", "echo $$; /bin/false a b; trap '' USR1; kill -USR1 $$"]
    ran = Ran(EXAMPLES / "execs.stp", *command)
    assert re.fullmatch(rf"(\d+) started by {ran.output.strip()}: /bin/false a b\n\1 ended with 1 after \d+ ms",
                        "\n".join(ran.lines[1:3]))
    ran = Ran(EXAMPLES / "signals.stp", *command)
    assert "sh[{0}] sent SIGUSR1 to sh[{0}]".format(ran.output.strip()) in ran.lines
