"""usage: capabilities.py enough|least. Holds the table of docs/privileges.md to what a guest's kernel does.

Each row's command runs as an ordinary user. It must work with the row's capabilities; and, for "least", be refused
without any one of them. Those after a semicolon are given only if sonde asks for them.
"""

import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/privileges.md"
PARANOID = Path("/proc/sys/kernel/perf_event_paranoid")
CALLS = "events family 7"  # It calls getppid 21 times, through libc's syscall().
SCRIPT = "global n; probe syscall.getppid { n += execname() != \"steady\" }"

# For each row's first cell: sonde's words, and what the output has if they worked.
TRIALS = {
    "A launched command's functions and markers": [
        (f"profile -e user:libc:syscall {CALLS}", r"^ +21 .* syscall"),
        (f"callers user:libc:syscall {CALLS}", r"^21 "),
        (f"graph user:libc:syscall {CALLS}", r"syscall\(\)")],
    "Those of the user's own [running process](injection.md#who-may)": [
        ("profile --engine hooks -p {own} -e user:step --duration 0.5", r"^ +\d+ .* step")],
    "Those of another user's": [
        ("profile --engine hooks -p {other} -e user:step --duration 0.5", r"^ +\d+ .* step")],
    "A command's system calls, through ptrace": [(f"trace --ptrace -c -e getppid {CALLS}", r" 21 +getppid$")],
    "Its counters and samples, in user mode": [
        (f"stat -e page-faults:u {CALLS}", r"\d +page-faults:u"),
        (f"record -g -e page-faults:u -c 1 {CALLS}", r"wrote [1-9]")],
    "Counters and samples in kernel mode, or of the whole system": [
        ("stat -a -e cs:k true", r"\d +cs:k"), (f"record -a -g -e cs -c 1 {CALLS}", r"wrote [1-9]")],
    "The names of tracepoints, and those in `syscalls:`": [
        (f"stat -e syscalls:sys_enter_getppid {CALLS}", r" 21 +syscalls:sys_enter_getppid")],
    "Other tracepoints": [("stat -e sched:sched_process_exec:k true", r" 1 +sched:sched_process_exec")],
    "Tracepoints with their fields or stacks": [
        ("trace -e sched:sched_process_exit true", r"sched_process_exit.*true")],
    "System calls, without stopping the target": [(f"stat -e syscall:getppid {CALLS}", r" 21 +syscall:getppid")],
    "Kernel functions": [(f"profile -e kernel:vfs_write {CALLS}", r"^ +\d+ .* vfs_write")],
    "Uprobes": [(f"profile --engine uprobes -e user:call_getppid {CALLS}", r"^ +\d .* call_getppid")],
    "Uprobes in another user's process": [
        ("profile --engine uprobes -p {other} -e user:step --duration 0.5", r"^ +\d+ .* step")],
    "Scripts that [need the kernel](run.md#hooks-or-the-kernel)": [(f"run -c '{CALLS}' -e '{SCRIPT}'", r"^n=21$")],
    "Its function tracers": [("graph vfs_write --depth 1 events writes 3", r"vfs_write\(\)")],
    "Recording events with ftrace": [(f"ftrace -F -c -e syscalls:sys_enter_getppid {CALLS}", r"wrote 21 events")],
    "Named probes": [("probe --add least=vfs_read", r"probe:least")],
}


def named_in(text: str) -> set[str]:
    return {name.lower() for name in re.findall(r"\bCAP_(\w+)", text)}


def documented() -> dict[str, tuple[set[str], set[str]]]:
    """What each row always needs, and what it needs on some kernels."""
    table = PAGE.read_text().partition("## Capabilities")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (.*?) \| .* \| (.*?) \|$", table, re.MULTILINE)[1:]
    return {what: (named_in(needs.partition(";")[0]), named_in(needs.partition(";")[2])) for what, needs in rows}


def attempt(words: str, capabilities: set[str], processes: dict[str, int]) -> tuple[int, str]:
    held = ",".join(["-all", *(f"+{name}" for name in sorted(capabilities))])
    filled = re.sub(r"\{(own|other)\}", lambda name: str(processes[name[1]]), words)
    done = subprocess.run(["as-nobody", f"--inh-caps={held}", f"--ambient-caps={held}", "sonde",
                           *shlex.split(filled)],
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if words.startswith("probe"):
        subprocess.run("sonde probe --del least".split(), capture_output=True)
    return done.returncode, done.stdout


@contextmanager
def set_up() -> Iterator[dict[str, int]]:
    """Yields a process of the user's own, and another of root's."""
    was = PARANOID.read_text()
    PARANOID.write_text("2")
    with subprocess.Popen(["steady"], stdout=subprocess.DEVNULL) as other, \
            subprocess.Popen(["as-nobody", "steady"], stdout=subprocess.DEVNULL) as own:
        try:
            yield {"own": own.pid, "other": other.pid}
        finally:
            Path("stop").touch()
            PARANOID.write_text(was)


def main(must_be_least: bool) -> None:
    needs = documented()
    if needs.keys() != TRIALS.keys():
        raise SystemExit(f"the page and the trials differ in {needs.keys() ^ TRIALS.keys()}")
    with set_up() as processes:
        for what, trials in TRIALS.items():
            always, sometimes = needs[what]
            for words, evidence in trials:
                status, output = attempt(words, always, processes)
                if status != 0 and (asked := sometimes & named_in(output)):
                    status, output = attempt(words, always | asked, processes)
                if status != 0 or not re.search(evidence, output, re.MULTILINE):
                    raise SystemExit(f"{sorted(always)} are too few for: sonde {words}\n{output}")
            words, evidence = trials[0]
            for name in always if must_be_least else ():
                status, output = attempt(words, always - {name}, processes)
                if status not in (0, 1) or not re.search(r"root|CAP_", output):
                    raise SystemExit(f"without {name}, no cure is named by: sonde {words}\n{output}")
    print(f"{len(needs)} rows hold")


if __name__ == "__main__":
    main(sys.argv[1] == "least")
