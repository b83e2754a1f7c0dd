"""Where `sonde probe` would put its probes. Adding them changes the machine, so that is done in tests/guest."""

import re
import shutil
from pathlib import Path

import pytest

from harness import SONDE, WORKLOADS, Word, build, check, function_symbols, run, sonde


def probed(*flags: str, compiler: str = "gcc") -> Path:
    return build("probed.c", *(flags or ("-O2", "-g")), compiler=compiler)


def parsed(lines: str) -> list[tuple[str, int, list[str]]]:
    """Each site's event, offset in the file, and fetches."""
    return sorted((event, int(offset, 16), fetches.split())
                  for event, offset, fetches in re.findall(r"^([pr]:\S+) \S+:(0x\w+)(.*)", lines, re.MULTILINE))


def sites(program: Word, definition: str, *flags: Word) -> list[tuple[str, int, list[str]]]:
    return parsed(check(SONDE, "probe", "-x", program, "-D", definition, *flags))


@pytest.mark.parametrize("definition", ["handle", "weigh", "handle%return", "mine:own=handle", "hand*",
                                        "handle order->total rebate label:string order->owner->id"])
@pytest.mark.parametrize("flags", ["-O2", "-O2 -no-pie", "-O0"])
def test_definitions_are_perfs(definition: str, flags: str) -> None:
    program = probed("-g", *flags.split())
    theirs = parsed(check("perf", "probe", "-x", program, "-D", definition))
    ours = sites(program, definition)
    if flags == "-O0" and " " in definition:
        # Both skip the prologue. perf goes by the stack pointer's frame address, and may name another register.
        assert [site[:2] for site in ours] == [site[:2] for site in theirs]
    else:
        assert ours == theirs != []


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_a_line_is_where_gdb_breaks(compiler: str, level: str) -> None:
    program = probed(level, "-g", compiler=compiler)
    source = (WORKLOADS / "probed.c").read_text().splitlines()
    for text in ("The line that some calls reach", "sink = grams"):
        line = f"probed.c:{next(number for number, code in enumerate(source, 1) if text in code)}"
        listing = check("gdb", "-batch", "-ex", f"break {line}", "-ex", "info breakpoints", program)
        assert [site[1] for site in sites(program, line)] == sorted(
            int(address, 16) for address in re.findall(r" y +(0x\w+) in", listing))


def test_an_offset_must_begin_an_instruction() -> None:
    program = probed()
    starts = [int(address, 16) for address in
              re.findall(r"^ +(\w+):", check("objdump", "--disassemble=handle", "-w", program), re.MULTILINE)]
    for offset in range(24):
        done = sonde("probe", "-x", program, "-D", f"handle+{offset}")
        if starts[0] + offset in starts:
            assert parsed(done.stdout)[0][1] == starts[0] + offset
        else:
            assert done.returncode == 1 and "in the middle of an instruction" in done.stderr
    assert "is only" in sonde("probe", "-x", program, "-D", "handle+100000").stderr


def test_clones_share_an_event_and_a_cold_part_has_no_site() -> None:
    program = build("clones.c", "-O2")
    symbols = {address: name for name, address in function_symbols(program)}
    found = [(event, symbols[offset]) for event, offset, _ in sites(program, "[a-z]*")]
    assert any("." in symbol for _, symbol in found)
    assert all(event.endswith("/" + symbol.split(".")[0]) and ".cold" not in symbol for event, symbol in found)


@pytest.mark.parametrize("language, point, program", [
    ("C++", "main", lambda _: build("exceptions.cc", "-O2")),
    ("Rust", "main", lambda _: build("panics.rs", compiler="rustc")),
    ("Go", "main.main", lambda folder: go_program(folder)),
])
def test_a_return_probe_is_warned_of(tmp_path: Path, language: str, point: str, program: object) -> None:
    assert callable(program)
    done = sonde("probe", "-x", program(tmp_path), "-D", f"{point}%return")
    assert done.returncode == 0 and f"is {language} code" in done.stderr and "will crash" in done.stderr
    assert sonde("probe", "-x", probed(), "-D", "handle%return").stderr == ""


def go_program(folder: Path) -> Path:
    (folder / "main.go").write_text("package main\nfunc main() {}\n")
    check("go", "build", "-o", "program", "main.go", cwd=folder)
    return folder / "program"


def test_functions_and_source(tmp_path: Path) -> None:
    assert check(SONDE, "probe", "-x", probed(), "--funcs", "[hm]a*") == "handle\nmain\n"
    shutil.copy(WORKLOADS / "prototypes.c", tmp_path)
    check("gcc", "-g", "-o", "app", "prototypes.c", cwd=tmp_path)
    (tmp_path / "moved").mkdir()
    (tmp_path / "prototypes.c").rename(tmp_path / "moved/prototypes.c")
    words: list[Word] = [SONDE, "probe", "-x", tmp_path / "app", "--line", "shown_a"]
    assert "say where the source is with --source" in run(*words).stderr
    assert check(*words, "-s", tmp_path / "moved").splitlines()[1:] == ["      0  int shown_a(void) { return 1; }"]
    (tmp_path / "loop").symlink_to("loop")
    assert "is not a folder" in run(*words, "-s", tmp_path / "loop").stderr


@pytest.mark.parametrize("definition, status, message", [
    ("handle%ret", 2, "  handle%ret\n        ^"),
    ("handle+x", 2, "  handle+x\n         ^"),
    ("handle+4%return", 2, "only one of"),
    ("9lives=handle", 2, "  9lives=handle\n  ^"),
    ("probed.c", 2, "expected :LINE"),
    ("handle\np:injected vfs_write", 2, "cannot hold this character"),
    ("hnadle", 1, "did you mean handle?"),
    ("weigh%return", 1, "it exists only inlined"),
    ("probed.c:2", 1, "has no code; did you mean probed.c:"),
    ("other.c:2", 1, "no code comes from a source file called other.c"),
    ("handle@other.c", 1, "handle is not in other.c, but in "),
    ("handle:900", 1, "has no code"),
    ("handle ordr", 1, "did you mean order"),
    ("handle order.total", 1, "'order' is struct Order *; use ->\n  order.total\n       ^"),
    ("handle order->parts[4]", 1, "no such element"),
    ("handle order[0]", 1, "name one of its fields"),
    ("handle rebate->x", 1, "which has no fields"),
    ("handle%return rebate", 1, "is gone when the function returns"),
    ("handle rebate:u7", 1, "  rebate:u7\n         ^"),
    ("handle $retval", 1, "only a %return probe"),
    ("handle a=rebate a=label", 1, "two fields would be called a"),
    ("weigh arg1", 1, "there is no 'arg1' here"),
])
def test_mistakes(definition: str, status: int, message: str) -> None:
    done = sonde("probe", "-x", probed(), "-D", definition)
    assert (done.returncode, done.stdout) == (status, "") and message in done.stderr, done.stderr


def test_without_dwarf() -> None:
    program = probed("-O2")
    assert sites(program, "handle size=arg2:s32")[0][2] == ["size=%si:s32"]
    for definition in ("handle rebate", "probed.c:37"):
        assert "has no DWARF; build it with -g" in sonde("probe", "-x", program, "-D", definition).stderr


def test_a_function_without_a_caller_gets_no_return_probe() -> None:
    assert "has no caller" in sonde("probe", "-x", probed(), "-D", "_start%return").stderr
    assert "r:probe_probed/_start__return" not in [site[0] for site in sites(probed(), "*%return")]


def test_go_has_its_own_registers_and_may_start_twice(tmp_path: Path) -> None:
    check("go", "build", "-o", tmp_path / "app", WORKLOADS / "goroutines.go")
    ((_, offset, fetches),) = sites(tmp_path / "app", "main.descend depth arg1")
    listing = check("objdump", "--disassemble=main.descend", "--file-offsets", tmp_path / "app")
    heading = re.findall(r"(\w+) <main.descend> \(File Offset: (\w+)\):", listing)[0]
    start, place = (int(number, 16) for number in heading)
    after_check = int(re.findall(r"\tjbe .*\n +(\w+):", listing)[0], 16)
    assert (offset, fetches) == (after_check - start + place, ["depth=%ax:s64", "arg1=%ax:x64"])


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_values_by_reference_in_pieces_and_before_a_loop(tmp_path: Path, level: str) -> None:
    (tmp_path / "a.cc").write_text("""
        struct Pair { long first, second; };
        volatile long sink;
        __attribute__((noipa)) void take(int& count, Pair pair) { sink = count + pair.second; }
        extern "C" __attribute__((noipa)) void spin(int rounds) { do sink = 1; while (--rounds > 0); }
        int main(int count, char**) { take(count, {1, 2}); spin(5); }""")
    check("g++", level, "-g", "-o", tmp_path / "app", tmp_path / "a.cc")
    assert sites(tmp_path / "app", "spin rounds")[0][1:] == (sites(tmp_path / "app", "spin")[0][1], ["rounds=%di:s32"])
    if level == "-O2":
        assert sites(tmp_path / "app", "take count pair.second")[0][2] == ["count=+0(%di):s32", "second=%dx:s64"]
        assert "loops back" in sonde("probe", "-x", tmp_path / "app", "-D", "spin").stderr
