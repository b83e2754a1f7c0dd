"""What a script can read at a program's probes besides integers: NULL, locals and floating-point numbers."""

import math
import struct

import pytest

from harness import FAILURE, SONDE, check, needs_bpf, sonde
from test_run_probes import Ran, build, probed
from test_trace_functions import ENGINES

SHOWN = 'printf("%s %x %x\\n", {})'


def measures(level: str = "-O2") -> str:
    return str(build("measures.c", level, "-g"))


def stated_lines(ran: Ran, name: str) -> list[str]:
    lines = [line for line in ran.output.splitlines() if line.startswith(name + " ")]
    assert lines
    return lines


def printed(*expressions: str) -> list[str]:
    body = " ".join(f"println({one})" for one in expressions)
    return check(SONDE, "run", "-e", f"probe oneshot {{ {body} }}").splitlines()


def refusal(script: str, *words: str) -> str:
    done = sonde("run", *words, "-e", script)
    assert done.returncode == FAILURE and "<input>:1:" in done.stderr, done.stderr
    return done.stderr


def bits(number: float) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0])


def test_null_is_zero_unless_the_script_has_its_own() -> None:
    done = sonde("run", "-e", "function f() { return NULL } probe oneshot { println(NULL, f(), @defined(NULL)) }")
    assert (done.stdout, done.stderr) == ("001\n", "")
    assert check(SONDE, "run", "-e", "global NULL = 5 probe oneshot { println(NULL) }") == "5\n"


@needs_bpf
def test_null_is_compared_with_a_pointer() -> None:
    ran = Ran('global n probe process.function("handle") { n += $order != NULL } probe end { println(n) }', probed())
    assert ran.lines == [str(ran.stated["handle"])] and ran.said == ""


@needs_bpf
@pytest.mark.parametrize("engine", ENGINES)
def test_locals_that_have_a_value_at_the_entry(engine: str) -> None:
    ran = Ran('probe process.function("visit") { printf("visit %d %d %x %d\\n", $visits, $limit, $share, $waiting) }',
              measures(), engine=engine)
    assert ran.lines == stated_lines(ran, "visit")


@needs_bpf
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_a_local_without_a_value_is_never_invented(level: str) -> None:
    ran = Ran('probe process.function("visit") { println($$locals$, " ", @defined($label)) }', measures(level))
    for line, stated in zip(ran.lines, stated_lines(ran, "visit"), strict=True):
        _, visits, limit, share, waiting = stated.split()
        if level == "-O0":
            assert line == f"visits={visits} limit=? share=? waiting=? label=? 0"
        else:
            assert line == f"visits={visits} limit={limit} share=0x{share} waiting={waiting} label=? 0"
    assert "'label' has no value yet at the function's entry" in refusal(
        f'probe process("{measures(level)}").function("visit") {{ println($label[0]) }}', "-p2")


def test_locals_are_listed() -> None:
    assert check(SONDE, "run", "-L", f'process("{measures("-O0")}").function("visit")').endswith(
        " $guests:long int $visits:long int\n")


@needs_bpf
@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("engine", ENGINES)
def test_floating_point_values_in_memory(level: str, engine: str) -> None:
    ran = Ran(f"""probe process.function("record") {{ {SHOWN.format("ppfunc(), $reading->low, $reading->high")} }}
                  probe process.function("spill") {{ {SHOWN.format("ppfunc(), $ninth, $tenth")} }}""", measures(level),
              engine=engine)
    assert ran.lines == stated_lines(ran, "record") + stated_lines(ran, "spill")


@needs_bpf
@pytest.mark.parametrize("engine", ENGINES)
def test_floating_point_values_at_a_marker(engine: str) -> None:
    ran = Ran('probe process.mark("recorded") { printf("record %x %x\\n", $arg1, $arg2) }', measures(),
              engine=engine)
    assert ran.lines == stated_lines(ran, "record")


@needs_bpf
def test_floating_point_values_are_worked_on_at_an_event() -> None:
    ran = Ran("""probe process.function("spill") {
                   if (fp_lt($tenth, $ninth)) println(fp_to_string(fp_mul($ninth, long_to_fp(-2)), 3)) }""", measures())
    assert ran.lines == ["-19.500"]


@needs_bpf
@pytest.mark.parametrize("point, value", [
    ('function("scale")', "$factor"), ('function("scale")', "$part$"), ('function("halve").return', "$return"),
    ('function("halve").return', "@entry($whole)")])
def test_the_kernel_refuses_a_vector_register(point: str, value: str) -> None:
    script = f'probe process("{measures()}").{point} {{ println({value}) }}'
    assert "in a vector register, which the kernel's probes cannot read" in refusal(script, "-p4")


@needs_bpf
@pytest.mark.parametrize("engine", ENGINES)
def test_a_list_of_values_needs_no_vector_register(engine: str) -> None:
    ran = Ran("""probe process.function("scale") { println($$parms) }
                 probe process.function("scale").return { println($$return) }""", measures(),
              engine=engine)
    assert ran.lines == ["times=0x3 factor=? part=?", "return=?"]


def test_a_long_double_is_refused() -> None:
    assert "this is long double" in refusal(
        f'probe process("{measures()}").function("record") {{ println($reading->wide) }}', "-p2")


def test_floating_point_arithmetic() -> None:
    a, b = 7.25, -0.3
    expected = {"add": a + b, "sub": a - b, "mul": a * b, "div": a / b, "rem": math.remainder(a, b)}
    assert printed(*(f'fp_{name}(string_to_fp("{a}"), string_to_fp("{b}"))' for name in expected)) == [
        str(bits(number)) for number in expected.values()]
    assert printed("fp_sqrt(long_to_fp(2))", 'string_to_fp("+1e-3")', "fp32_to_fp64(0xbfc00000)") == [
        str(bits(number)) for number in (math.sqrt(2), 1e-3, -1.5)]


def test_floating_point_comparisons() -> None:
    numbers = [-math.inf, -2.5, -1e-320, -0.0, 0.0, 1.0, 1.5, math.inf, math.nan, -math.nan]
    pairs = [(a, b) for a in numbers for b in numbers]
    assert printed(*(", ".join(f"fp_{test}({bits(a) % 2**64:#x}, {bits(b) % 2**64:#x})" for test in ("eq", "le", "lt"))
                     for a, b in pairs)) == [f"{a == b:d}{a <= b:d}{a < b:d}" for a, b in pairs]


def test_floating_point_numbers_as_text_and_integers() -> None:
    texts = {(3.14, 5): "3.14000", (-0.999, 2): "-1.00", (3.7, 0): "3",
             (-math.inf, 1): "-Infinity", (math.nan, 1): "NaN"}
    assert printed(*(f"fp_to_string({bits(number)}, {digits})" for number, digits in texts)) == list(texts.values())
    by_mode = {2.5: "2 2 2 3 3 3", -3.5: "-4 -3 -4 -3 -4 -3", 4.0: "4 4 4 4 4 4", math.nan: "0 0 0 0 0 0",
               1e30: " ".join([str(2**63 - 1)] * 6)}
    assert printed(*(', " ", '.join(f"fp_to_long({bits(number)}, {mode}, 0)" for mode in (0, 1, 2, 3, 4, 6))
                     for number in by_mode)) == list(by_mode.values())
    assert '"1.5x" is no floating-point number' in refusal('probe begin { println(string_to_fp("1.5x")) }')
    assert "no rounding mode 5" in refusal("probe begin { println(fp_to_long(0, 5, 0)) }")


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_hooks_read_floating_point_values_in_registers(level: str) -> None:
    ran = Ran("""probe process.function("scale") { printf("scale %x %x", $factor, $part) }
                 probe process.function("scale").return { printf(" %x\\n", $return) }
                 probe process.function("halve").return { printf("halve %x %x\\n", $whole, $return) }""",
              measures(level), engine="hooks")
    assert ran.lines == stated_lines(ran, "scale") + stated_lines(ran, "halve")
