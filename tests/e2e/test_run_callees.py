"""Scripts' probes on the calls that a program makes: `.callee`, `.callees` and `.plt`."""

from collections import Counter
from pathlib import Path

import pytest

import harness
from harness import FAILURE, SONDE, check, needs_bpf, sonde
from test_run_probes import SHOW, Ran, build
from test_trace_functions import ENGINES

pytestmark = needs_bpf
BUILDS = [["-O0", "-no-pie"], ["-O2"]]
# This names each call as the workload does, from the point's text.
COUNT_WAYS = r"""{ if (pp() =~ "function..([a-z]+)...callee") n[matched(1) . ">" . ppfunc()]++ } global n""" + SHOW


def callees(*flags: str) -> Path:
    return build("callees.c", "-g", *(flags or ["-O2"]))


def ways_within(stated: Counter[str], depth: int) -> Counter[str]:
    """What the workload states of the calls that are at most so deep beneath serve()."""
    ways = Counter({way: calls for way, calls in stated.items() if way.startswith("serve>")})
    if depth >= 2:
        ways.update({"cook>chop": stated["cook>chop"], "garnish>sharpen": stated["garnish>sharpen"],
                     "chop>sharpen": stated["served>sharpen"]})
    if depth >= 3:
        ways["chop>sharpen"] += stated["chop>sharpen"]
    return ways


@pytest.mark.parametrize("flags", BUILDS, ids=" ".join)
@pytest.mark.parametrize("point, depth", [("callees", 1), ("callees(2)", 2), ("callees(3)", 3), ("callees(9)", 3)])
@pytest.mark.parametrize("engine", ENGINES)
def test_only_the_calls_beneath_the_function_fire(flags: list[str], point: str, depth: int, engine: str) -> None:
    ran = Ran(f'probe process.function("serve").{point} {COUNT_WAYS}', callees(*flags),
              engine=engine)
    assert ran.counts == ways_within(ran.stated, depth) and ran.said == ""


@pytest.mark.parametrize("flags", BUILDS, ids=" ".join)
@pytest.mark.parametrize("engine", ENGINES)
def test_a_callee_has_its_own_variables(flags: list[str], engine: str) -> None:
    ran = Ran("""probe process.function("serve") { table = $table }
                 probe process.function("serve").callee("bill") {
                   n["serve>bill"] += $f == 6 && $seventh == table && long_arg(7) == table && probefunc() == "bill" }
                 probe process.function("serve").callee("wipe").call { n["serve>wipe"] += $table == table }
                 probe process.function("serve").callee("ch*@callees.c") { n["serve>chop"] += $pieces == table }
                 global n, table""" + SHOW, callees(*flags),
              engine=engine)
    assert ran.counts == {way: ran.stated[way] for way in ("serve>bill", "serve>wipe", "serve>chop")}


def test_a_function_has_callees_by_any_of_its_names() -> None:
    ran = Ran(f'probe process.function("attend").callees {COUNT_WAYS}', callees())
    assert ran.counts == ways_within(ran.stated, 1)


def test_inlined_functions_call_and_are_called() -> None:
    ran = Ran(f'probe process.function("serve").callees.inline {COUNT_WAYS}', callees())
    assert ran.counts == {"serve>garnish": ran.stated["serve>garnish"]}
    ran = Ran(f'probe process.function("garnish").callee("sharpen") {COUNT_WAYS}', callees())
    # main() has a copy too.
    assert ran.counts == {"garnish>sharpen": 2 * ran.stated["garnish>sharpen"]}


@pytest.mark.parametrize("flags", BUILDS, ids=" ".join)
@pytest.mark.parametrize("engine", ENGINES)
def test_a_callees_return(flags: list[str], engine: str) -> None:
    ran = Ran("""global n probe process.function("serve").callee("chop").return {
                   n["right"] += $return == 2 * $pieces; n["all"]++ }""" + SHOW, callees(*flags),
              engine=engine)
    assert ran.counts == dict.fromkeys(["right", "all"], ran.stated["serve>chop"])


def test_the_returns_at_each_depth_and_a_tail_call_that_has_none() -> None:
    ran = Ran(f'probe process.function("serve").callees(3).return {COUNT_WAYS}', callees())
    expected = ways_within(ran.stated, 3)
    del expected["serve>garnish"], expected["serve>wipe"]
    assert ran.counts == expected and "the return of a call of wipe by serve is not probed: a tail call" in ran.said


def test_callees_in_a_library_go_through_its_plt(tmp_path: Path) -> None:
    library = build("callees.c", "-O2", "-g", "-shared", "-fPIC")
    check("gcc", library, "-o", tmp_path / "app")
    ran = Ran(f"""probe process.library("{library}").plt("cook") {{ n[$$name]++ }}
                  probe process("{library}").function("serve").callees(3) {COUNT_WAYS}""", tmp_path / "app")
    # main() calls cook() once for each call of serve().
    cooked = ran.stated["serve>cook"] + ran.stated["serve>bill"]
    assert ran.counts == ways_within(ran.stated, 3) + Counter(cook=cooked)


def test_the_callees_of_clangs_code() -> None:
    program = harness.build("callees.c", "-O2", "-g", compiler="clang")
    ran = Ran(f'probe process.function("serve").callees(3) {COUNT_WAYS}', program)
    assert ran.counts == ways_within(ran.stated, 3)


@pytest.mark.parametrize("flags", [*BUILDS, ["-O2", "-fcf-protection", "-Wl,-z,ibtplt,-z,now"]], ids=" ".join)
@pytest.mark.parametrize("engine", ENGINES)
def test_plt_entries(flags: list[str], engine: str) -> None:
    ran = Ran("""global n probe process.plt { n[$$name]++ }
                 probe process.plt("getpg*") { n[ppfunc() . " of 0"] += int_arg(1) == 0 && $arg1 == 0 }""" + SHOW,
              build("callees.c", *flags), engine=engine)
    names = ("getppid", "getpgid", "getpid")
    assert [ran.counts[name] for name in names] == [ran.stated[name] for name in names]
    assert ran.counts["getpgid of 0"] == ran.stated["getpgid"] - ran.stated["getpid"]
    assert ran.counts["printf"] == len(ran.output.splitlines())


def test_callees_and_plt_entries_are_listed() -> None:
    process = f'process("{callees()}")'
    assert check(SONDE, "run", "-L", f'{process}.function("cook").callees') == (
        f'{process}.function("cook").callee("chop") $pieces:long int $counts:int\n')
    assert check(SONDE, "run", "-l", f'{process}.plt("getp?id")').split() == [
        f'{process}.plt("getpgid")', f'{process}.plt("getppid")']


@pytest.mark.parametrize("flags, point, message", [
    (["-g"], 'function("cook").callee("bill")', "it calls no such function by name in its own program or library; it "
                                                "calls chop"),
    (["-g"], 'function("main").callee("getppid")', "it calls no such function"),
    (["-g"], 'function("nothing").callees', 'DWARF has no function "nothing"'),
    (["-g"], 'function("serve").callees(0)', "the depth must be from 1 to"),
    (["-g"], 'function("serve").callee("wipe").return', "a tail call leaves no return address"),
    ([], 'function("serve").callees', "has no DWARF"),
    ([], 'plt("getpppid")', "has no such entry; did you mean getppid"),
    ([], "plt.return", "has no return of its own"),
    (["-fno-plt", "-no-pie"], "plt", "has no PLT entries"),
])
def test_what_cannot_be_probed_is_refused(flags: list[str], point: str, message: str) -> None:
    done = sonde("run", "-p2", "-e", f'probe process("{build("callees.c", "-O2", *flags)}").{point} {{}}')
    assert done.returncode == FAILURE and message in done.stderr, done.stderr
