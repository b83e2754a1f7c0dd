"""The examples in the README, in docs/ and in --help.

One that stays within its own command or process is run. Of the others, only the options are checked.
The guide has a test of its own.
"""

import functools
import os
import re
import shlex
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from harness import (FAILURE, NOT_FOUND, ROOT, SONDE, USAGE_ERROR, WORKLOADS, Completed, build, check, needs_bpf,
                     needs_tracepoints, sonde)
from helps import commands, examples_of, options_of
from parquet_files import needs_parquet, save
from trace_dat import Machine

EXAMPLE_PID = "1234"
LAUNCHERS = {"stat", "profile", "trace", "callers", "graph", "record", "ftrace"}
WIDE_OPTION = re.compile(r"-[a-zA-Z]*[aCG]|--(all-cpus|cpu|cgroup|comm|kernel)\b")
PROGRAMS = {"./app", "env", "id", "ls", "make", "perl", "python3"}


def lines_of(page: Path) -> list[str]:
    text = page.read_text()
    lines = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL)).replace("\\\n", "").splitlines()
    if page.name in ("README.md", "peers.md"):
        lines += re.findall(r"(?<=\| )`(sonde [^`]+)`(?=[ ,].*\|$)", text.partition("## Manual")[0], re.MULTILINE)
    return lines


def calls_in(line: str) -> list[tuple[str, ...]]:
    """The arguments of each sonde on a line of shell."""
    lexer = shlex.shlex(line.replace("./dev run ", "sonde ").replace("/usr/share/doc/sonde/", ""), posix=True,
                        punctuation_chars="&|;<>")
    lexer.whitespace_split = True
    calls: list[list[str]] = [[]]
    for word in lexer:
        if word in ("&&", "|", ";", ">", "<", "&"):
            calls.append([])
        elif calls[-1] or word != "sudo":
            calls[-1].append(word)
    return [tuple(call[1:]) for call in calls if call[:1] == ["sonde"]]


def all_examples() -> list[tuple[str, ...]]:
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    lines = [line for page in pages if page.name != "guide.md" for line in lines_of(page)]
    lines += [line for command in commands() for line in examples_of(command)]
    return sorted({call for line in lines for call in calls_in(line)})


def names_a_kernel_function(words: tuple[str, ...]) -> bool:
    """Kernels differ in their functions, so any bare name with an underscore is taken for one."""
    probes = [word for before, word in zip(words, words[1:]) if before in ("-e", "callers", "graph")]
    return any(re.match(r"kernel:|probe\w*:|\w+_[\w*]+$", probe) for listed in probes for probe in listed.split(","))


def can_run_here(words: tuple[str, ...]) -> bool:
    command, given = words[0], set(words)
    if command == "ftrace":
        return "-F" in given and bool(given & PROGRAMS) and not given & {"-p", "-P"}
    if command == "run":
        return "--target-only" in given and "kernel." not in "".join(words)
    if command in LAUNCHERS:
        joins = given & {"-p", "--pid", "--tid"} or ("-t" in given and command != "trace")
        has_target = EXAMPLE_PID in given if joins else bool(given & PROGRAMS)
        return has_target and not any(map(WIDE_OPTION.match, words)) and not names_a_kernel_function(words)
    return command != "probe"


@functools.cache
def recordings(base: Path) -> Path:
    folder = base / "recordings"
    folder.mkdir()
    app = build("manual_app.c", "-O0", "-g")
    check(SONDE, "record", "-g", "-e", "page-faults", "-c", "1", "-o", "made.data", app, cwd=folder)
    check(SONDE, "ftrace", "-e", "sched", "-F", "-o", "made.dat", app, cwd=folder)
    check(SONDE, "profile", "-o", "made.gz", "--format", "pprof", app, cwd=folder)
    machine = Machine()  # Function tracing needs a guest.
    save(folder / "graph.dat", machine, machine.enter(0, 0, 1, -1) + machine.leave(0, 0, -13, 20_000))
    check("go", "run", WORKLOADS / "heap.go", folder / "heap.pb.gz")
    return folder


def furnish(folder: Path, words: tuple[str, ...], base: Path) -> None:
    """The files that the examples speak of."""
    shutil.copy(build("manual_app.c", "-O0", "-g"), folder / "app")
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copytree(ROOT / "examples", folder, dirs_exist_ok=True)
    (folder / "Makefile").write_text("all:\n\t./app\n")
    for name in ("app.py", "script.py"):
        (folder / name).write_text("print(sum(range(100)))\n")
    for before, name in zip(("", *words), ("perf.data", *words[1:])) if words[0] == "report" else ():
        made = recordings(base) / ("graph.dat" if "--tree" in words and name.endswith(".dat")
                                   else name if name == "heap.pb.gz" else f"made{Path(name).suffix}")
        if made.exists() and before != "-o":
            shutil.copy(made, folder / name)


def run_on_own_process(words: tuple[str, ...], folder: Path) -> Completed:
    """The process makes its calls over and over, so that any run sees some."""
    with subprocess.Popen([folder / "app", "again"], stdout=subprocess.PIPE, cwd=folder) as process:
        try:
            assert process.stdout and process.stdout.readline()
            kept = [str(process.pid) if word == EXAMPLE_PID else word
                    for before, word in zip(("", *words), words) if "--duration" not in (before, word)]
            return sonde(*kept, *(["--duration", "0.1"] if words[0] != "list" else []), cwd=folder)
        finally:
            process.kill()


@needs_bpf
@needs_tracepoints
@pytest.mark.parametrize("words", [pytest.param(words, marks=[needs_parquet] if "parquet" in " ".join(words) else [])
                                   for words in all_examples() if can_run_here(words)], ids=shlex.join)
def test_runs(words: tuple[str, ...], tmp_path: Path, tmp_path_factory: pytest.TempPathFactory) -> None:
    furnish(tmp_path, words, tmp_path_factory.getbasetemp())
    if EXAMPLE_PID in words:
        done = run_on_own_process(words, tmp_path)
    else:
        done = sonde(*words, cwd=tmp_path, env={**os.environ, "PATH": "/usr/bin"})
    assert done.returncode == 0, done.stderr[-2000:]
    outputs = [tmp_path / name for before, name in zip(words, words[1:]) if before == "-o" and name != "-"]
    assert all(path.stat().st_size > 0 for path in outputs) and (outputs or done.stdout or done.stderr)


@needs_bpf
@needs_tracepoints
@pytest.mark.parametrize("words", [words for words in all_examples() if words[0] == "probe"], ids=shlex.join)
def test_a_dry_run_of_probe(words: tuple[str, ...], tmp_path: Path) -> None:
    if "folio_zero_user" in words and " folio_zero_user\n" not in Path("/proc/kallsyms").read_text():
        pytest.skip("needs a kernel with folio_zero_user")
    shutil.copy(build("manual_app.c", "-O0", "-g"), tmp_path / "app")
    done = sonde("probe", "--dry-run", *words[1:], cwd=tmp_path)
    if not words[1].startswith("--del"):
        assert done.returncode == 0 and done.stdout.startswith("Would add new event:\n  probe"), done.stderr
    elif words[-1].endswith("*"):
        assert (done.returncode, done.stderr) == (0, "")
    else:  # No test adds the event on this machine.
        assert done.returncode == FAILURE and "no named probe matches" in done.stderr, done.stderr


@pytest.mark.parametrize("words", [words for words in all_examples()
                                   if words[0] != "probe" and not can_run_here(words)], ids=shlex.join)
def test_is_understood(words: tuple[str, ...], tmp_path: Path) -> None:
    if words[0] == "run":
        shutil.copytree(ROOT / "examples", tmp_path / "examples")
        shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
        assert "probe " in check(SONDE, "run", "-p1", *words[1:], cwd=tmp_path)
    else:
        # sonde looks for its command once all options have passed, and before it touches the kernel.
        assert not any(word.startswith("/") and os.access(word, os.X_OK) for word in words)
        done = sonde(*words, "absent", cwd=tmp_path, env={"PATH": str(tmp_path)})
        assert done.returncode == NOT_FOUND and "cannot run" in done.stderr, done.stderr


def test_a_wrong_example_would_be_noticed(tmp_path: Path) -> None:
    for line in ("sonde stat --al-cpus", "sonde profile -p 1234 --duration soon",
                 "sonde graph vfs_read --args --summary"):
        words, = calls_in(line)
        assert sonde(*words, "absent", cwd=tmp_path, env={"PATH": str(tmp_path)}).returncode == USAGE_ERROR
    assert {words[0] for words in all_examples()} == set(commands())


def test_a_long_option_takes_the_same_kind_of_value_everywhere_or_is_listed() -> None:
    kinds: dict[str, set[str]] = defaultdict(set)
    for command in commands():
        for option in options_of(command):
            for name in filter(lambda name: name.startswith("--"), option.names):
                kinds[name].add(option.kind.strip("[]").removesuffix("S"))
    listed = re.findall(r"^\| `(--[\w-]+)` \|", (ROOT / "docs/peers.md").read_text(), re.MULTILINE)
    assert {name: kind for name, kind in kinds.items() if len(kind) > 1 and name not in listed} == {}
    assert set(listed) <= set(kinds)
