"""Short functions are counted and sampled, and the times still add up to the program's."""

import json
import os
import re
import resource
import shutil
from collections import Counter
from pathlib import Path
from typing import Optional

import pytest
from harness import SONDE, Profiled, Word, as_nobody, build, check, profile, run, sonde

EACH_SAMPLER = pytest.mark.parametrize("refused", [None, "perf"], ids=["best", "ptrace"])
NEEDS_PREEMPTION = pytest.mark.skipif(bool(re.match(r"6\.([6-9]|1[01])\.", os.uname().release)),
                                      reason="this kernel seldom lets a waking thread preempt another")


def sampled(refused: Optional[str], options: list[Word], *command: Word, folder: Path) -> Profiled:
    wrapper: list[Word] = [build("refuse.c", "-O2"), refused] if refused else []
    done = run(*wrapper, SONDE, "profile", "--engine", "hooks", *options, "-o", folder / "out.json", "--", *command)
    profiled = Profiled(done, json.loads((folder / "out.json").read_text()))
    if refused == "perf":
        assert profiled.result["sampling"]["sampler"] == "ptrace"
    return profiled


def readings(profiled: Profiled, kind: str) -> dict[str, tuple[int, int]]:
    found = re.findall(rf"^{kind} (\S+) (\d+) (\d+)$", profiled.done.stdout, re.MULTILINE)
    assert found
    return {name: (int(low), int(high)) for name, low, high in found}


def assert_adds_up(profiled: Profiled) -> None:
    """The tree has the table's calls and self times, and its totals."""
    calls: Counter[str] = Counter()
    own: Counter[str] = Counter()
    for node in profiled.result["tree"]:
        calls[node["name"]] += node["calls"] or 0
        own[node["name"]] += node["self_ns"]
    for row in profiled.result["functions"]:
        assert (row["calls"], row["self_ns"] or 0) == (calls[row["name"]], own[row["name"]]), row
    assert profiled.row("main")["total_ns"] == pytest.approx(profiled.paths("total_ns")["main"], rel=0.001)


@EACH_SAMPLER
@pytest.mark.parametrize("flags", [["-O2"], ["-O0"], ["-O2", "-fno-omit-frame-pointer"]], ids=" ".join)
@pytest.mark.parametrize("options", [[], ["--every-call"]], ids=str)
def test_a_short_function_keeps_its_one_long_wait(options: list[Word], flags: list[str], refused: Optional[str],
                                                  tmp_path: Path) -> None:
    profiled = sampled(refused, [*options, "--tree"], build("throttled.c", *flags), "waits", folder=tmp_path)
    profiled.assert_stated_calls()
    waited, at_most = readings(profiled, "took")["takes_lock"]
    row = profiled.row("takes_lock")
    assert 0.8 * waited <= row["self_ns"] <= at_most
    assert row["self_ns"] <= profiled.row("calls_it")["total_ns"] <= at_most
    assert (row["sampled_calls"] == 0, row["max_ns"] is not None) == (bool(options), bool(options))
    assert_adds_up(profiled)


@pytest.mark.skipif(Path("/proc/sys/kernel/core_pattern").read_text() != "core\n"
                    or resource.getrlimit(resource.RLIMIT_CORE)[1] != resource.RLIM_INFINITY,
                    reason="needs core files in the working folder")
def test_a_sample_does_not_cut_a_core_file_short(tmp_path: Path) -> None:
    done = run("prlimit", "--core=unlimited", build("refuse.c", "-O2"), "perf", SONDE, "profile", "--engine", "hooks",
               "--", build("crasher.c", "-O2"), cwd=tmp_path)
    assert "samples (ptrace" in done.stderr
    (core,) = tmp_path.glob("core*")
    size = core.stat().st_size
    core.unlink()
    assert size > 64 << 20


@EACH_SAMPLER
def test_a_wait_in_an_exit_handler_is_seen(refused: Optional[str], tmp_path: Path) -> None:
    profiled = sampled(refused, [], build("throttled.c", "-O2"), "at_exit", folder=tmp_path)
    assert profiled.row("takes_lock")["self_ns"] >= 0.8 * readings(profiled, "took")["takes_lock"][0]


@pytest.mark.parametrize("flags", [[], ["-fno-plt"]], ids=str)
def test_an_import_keeps_its_time_after_a_tail_call(flags: list[str]) -> None:
    profiled = profile([], build("throttled.c", "-O2", "-s", *flags), "imports")
    first, second, *_ = profiled.result["functions"]
    assert {first["name"], second["name"]} == {"snprintf", "strtol"}
    assert first["self_ns"] + second["self_ns"] > 0.7 * sum(row["self_ns"] or 0 for row in profiled.result["functions"])


@EACH_SAMPLER
def test_waits_at_one_place_are_told_apart(refused: Optional[str], tmp_path: Path) -> None:
    profiled = sampled(refused, [], build("throttled.c", "-O2"), "twins", folder=tmp_path)
    waited = readings(profiled, "took")["naps_long"][0]
    assert profiled.row("naps_long")["sampled_calls"] > 0
    assert profiled.row("naps_long")["self_ns"] > 0.8 * waited > 2 * profiled.row("naps_briefly")["self_ns"]


@EACH_SAMPLER
def test_rare_long_functions_are_measured(refused: Optional[str], tmp_path: Path) -> None:
    profiled = sampled(refused, [], build("throttled.c", "-O2"), "rare", folder=tmp_path)
    assert profiled.row("tiny")["sampled_calls"] > 0.9 * profiled.calls["tiny"]
    for kind, column in [("took", "total_ns"), ("longest", "max_ns")]:
        for name, (low, high) in readings(profiled, kind).items():
            assert 0.99 * low <= profiled.row(name)[column] <= 1.01 * high, name
    assert profiled.row("rare")["total_error_ns"] == profiled.row("rare")["self_error_ns"] == 0


@EACH_SAMPLER
@pytest.mark.parametrize("case, caller", [("shares", "jumps_away;outermost"), ("deep", "outermost")])
def test_samples_divide_the_time_by_whole_stacks(case: str, caller: str, refused: Optional[str],
                                                 tmp_path: Path) -> None:
    profiled = sampled(refused, ["--tree"], build("throttled.c", "-O2"), case, folder=tmp_path)
    profiled.assert_stated_calls()
    assert_adds_up(profiled)
    heavy, light = profiled.row("heavy"), profiled.row("light")
    # One does four times the other's work.
    assert 2 * light["self_ns"] < heavy["self_ns"] and light["self_ns"] > 0
    assert 0 < heavy["self_error_ns"] < heavy["self_ns"] and heavy["max_ns"] is None
    times = profiled.paths("total_ns")
    assert times[f"main;shares;{caller}"] > 0.7 * times["main"]


@EACH_SAMPLER
def test_a_late_phase_keeps_its_share_at_the_lower_rate(refused: Optional[str], tmp_path: Path) -> None:
    profiled = sampled(refused, [], build("throttled.c", "-O2"), "phases", folder=tmp_path)
    took = readings(profiled, "took")
    by_each_clock = [late / early for late, early in zip(took["late"], took["early"])]
    ratio = profiled.row("late")["self_ns"] / profiled.row("early")["self_ns"]
    assert 0.6 * min(by_each_clock) < ratio < 1.6 * max(by_each_clock)


@EACH_SAMPLER
def test_a_coroutine_and_its_driver_keep_their_own_calls(refused: Optional[str], tmp_path: Path) -> None:
    profiled = sampled(refused, ["--tree"], build("throttled.c", "-O2"), "coroutine", folder=tmp_path)
    times = profiled.paths("total_ns")
    assert times["coroutine;heavy"] > 0.9 * profiled.row("heavy")["total_ns"] > 0
    assert times["main;drive_coroutine;takes_turn;light"] > 0.9 * profiled.row("light")["total_ns"] > 0
    assert "truncated_stacks" not in profiled.result["losses"]


@EACH_SAMPLER
def test_counts_stay_exact_through_threads_forks_and_a_kill(refused: Optional[str], tmp_path: Path) -> None:
    profiled = sampled(refused, [], build("throttled.c", "-O2"), "family", folder=tmp_path)
    assert profiled.done.returncode == 137
    profiled.assert_stated_calls()
    assert profiled.row("tiny")["sampled_calls"] > 0.9 * profiled.calls["tiny"]


@EACH_SAMPLER
@pytest.mark.parametrize("options", [[], ["--every-call"]], ids=str)
def test_the_target_does_not_notice(options: list[Word], refused: Optional[str], tmp_path: Path) -> None:
    profiled = sampled(refused, options, build("undisturbed.c", "-O2"), folder=tmp_path)
    assert (profiled.done.returncode, profiled.done.stdout) == (0, "undisturbed\n")
    assert profiled.result["sampling"]["samples"] > 0


@pytest.mark.parametrize("case, name", [("waits", "takes_lock"), ("private", "takes_lock"),
                                        pytest.param("kernel", "asks_kernel", marks=NEEDS_PREEMPTION)])
def test_an_ordinary_user_sees_time_in_the_kernel(case: str, name: str, public_folder: Path) -> None:
    tool, program = (shutil.copy(file, public_folder) for file in (SONDE, build("throttled.c", "-O2")))
    done = run(tool, "profile", "-o", "out.json", program, case, cwd=public_folder, **as_nobody())
    profiled = Profiled(done, json.loads((public_folder / "out.json").read_text()))
    assert (profiled.row(name)["sampled_calls"] > 0) == (case != "private")
    assert profiled.row(name)["self_ns"] >= 0.5 * readings(profiled, "took")[name][0]


@NEEDS_PREEMPTION
@EACH_SAMPLER
def test_the_code_between_frequent_system_calls_keeps_its_time(refused: Optional[str], tmp_path: Path) -> None:
    profiled = sampled(refused, [], build("throttled.c", "-O2"), "between", folder=tmp_path)
    computed, at_most = readings(profiled, "took")["heavy"]
    assert 0.5 * computed <= profiled.row("heavy")["self_ns"] <= at_most


@pytest.mark.parametrize("parent", ["first", "other"])
def test_a_sample_lets_no_childs_end_interrupt_another_thread(parent: str, tmp_path: Path) -> None:
    script = 'cd "$0"; { sleep 1; touch enough; } & exec "$@"'
    profiled = sampled("perf", [], "sh", "-c", script, tmp_path, build("busy_parent.c", "-O2"), parent, folder=tmp_path)
    assert profiled.done.stdout.endswith("failures 0\n") and profiled.row("tiny")["sampled_calls"] > 0


def test_without_a_sampler_every_call_is_timed(tmp_path: Path) -> None:
    profiled = sampled("both", [], build("throttled.c", "-O2"), "waits", folder=tmp_path)
    profiled.assert_stated_calls()
    assert profiled.result["sampling"] is None and "there is no sampler" in profiled.notes
    assert profiled.row("takes_lock")["max_ns"] >= 0.99 * readings(profiled, "took")["takes_lock"][0]


@pytest.mark.parametrize(
    "options", [["--histogram"], ["-e", "takes_lock"], ["-e", "user:*", "-e", "takes_lock"], ["--no-calibrate"],
                ["--filter", "duration >= 0"]], ids=str)
def test_options_that_time_each_call(options: list[str]) -> None:
    profiled = profile(options, build("throttled.c", "-O2"), "waits")
    row = profiled.row("takes_lock")
    assert row["sampled_calls"] == 0 and row["max_ns"] >= 0.99 * readings(profiled, "took")["takes_lock"][0]


def test_a_short_program_is_timed_throughout() -> None:
    rows = profile([], "ls", "-l", "/").result["functions"]
    assert len(rows) > 20 and all(row["sampled_calls"] == 0 and not row["self_error_ns"] for row in rows)


def test_percentiles_of_a_histogram() -> None:
    profiled = profile(["--histogram", "-e", "rare"], build("throttled.c", "-O2"), "rare")
    row = profiled.row("rare")
    low, high = readings(profiled, "longest")["rare"]
    # The three calls sleep for 10, 30 and 50 ms, and a bucket's middle is within 7% of its calls.
    assert 0.93 * 30e6 <= row["median_ns"] <= row["p99_ns"] and 0.93 * low <= row["p99_ns"] <= 1.01 * high
    text = sonde("profile", "--histogram", "-e", "rare", build("throttled.c", "-O2"), "rare").stderr
    assert re.search(r"^  median [\d.]+ ms, 99th percentile [\d.]+ ms$", text, re.MULTILINE)


def test_text_marks_what_was_sampled(tmp_path: Path) -> None:
    saved = tmp_path / "saved.pb.gz"
    check(SONDE, "profile", "-o", saved, build("throttled.c", "-O2"), "shares")
    text = check(SONDE, "report", saved)
    assert re.search(r"calls +total +\+/- +self +\+/- +mean +max +function", text)
    assert re.search(r"^ *[\d,]+ +~[\d.]+ m?s +\d+% +~[\d.]+ m?s +\d+% +~[\d.]+ .s +- +heavy ", text, re.MULTILINE)
    assert re.search(r"^~ is from [\d,]+ samples \((perf events|ptrace)", text, re.MULTILINE)
    assert re.search(r"^ +- +~.* heavy$", check(SONDE, "report", "--tree", saved), re.MULTILINE)
    assert "±" in check(SONDE, "report", saved, "--format", "html").replace("\\u00b1", "±")
    picture = check(SONDE, "report", saved, "--format", "svg")
    assert re.search(r"heavy \(throttled\)&#10;time: ~[\d.]+ m?s ±\d+%", picture)
    check(SONDE, "report", saved, "-o", tmp_path / "saved.json")
    assert "save one as FILE.pb.gz" in sonde("report", tmp_path / "saved.json").stderr
    assert "may be chance" in check(SONDE, "report", "--diff", saved, saved)


@EACH_SAMPLER
@pytest.mark.parametrize("script", ['"$0" waits; true', 'echo "$("$0" waits)"', '"$0" waits & wait'])
def test_the_program_and_not_its_wrapper_heads_the_table(script: str, refused: Optional[str], tmp_path: Path) -> None:
    profiled = sampled(refused, ["--tree"], "sh", "-c", script, build("throttled.c", "-O2"), folder=tmp_path)
    waited = readings(profiled, "took")["takes_lock"][0]
    assert profiled.result["functions"][0]["object"] == "throttled"
    for_children = sum(node["self_ns"] for node in profiled.result["tree"] if node["name"] == "[child processes]")
    assert for_children > 0.8 * waited


def test_waits_are_seen_where_proc_shows_an_outer_namespace(tmp_path: Path) -> None:
    if run("unshare", "--pid", "--fork", "true").returncode != 0:
        pytest.skip("no PID namespace can be made")
    done = run("unshare", "--pid", "--fork", SONDE, "profile", "--engine", "hooks", "-o", tmp_path / "out.json",
               "sh", "-c", '"$0" waits; true', build("throttled.c", "-O2"))
    profiled = Profiled(done, json.loads((tmp_path / "out.json").read_text()))
    assert profiled.result["functions"][0]["object"] == "throttled"
    assert profiled.row("takes_lock")["self_ns"] >= 0.8 * readings(profiled, "took")["takes_lock"][0]


def test_a_wait_for_a_fork_without_calls_is_set_apart() -> None:
    row = profile([], build("throttled.c", "-O2"), "reaps").row("reaps")
    assert row["self_ns"] < 0.2 * row["total_ns"]


def test_make_waits_for_its_jobs(tmp_path: Path) -> None:
    (tmp_path / "Makefile").write_text("all: a b c\na b c:\n\tsleep 0.3\n")
    profiled = profile([], "make", "-s", "-j2", "-C", tmp_path)
    assert profiled.row("pselect")["self_ns"] < 0.5 * profiled.row("pselect")["total_ns"]


def test_a_wait_that_is_not_for_a_child_stays_its_own() -> None:
    script = "import subprocess, time; child = subprocess.Popen(['sleep', '0.5']); time.sleep(0.3); child.wait()"
    profiled = profile(["-e", "user:libc:*sleep"], "/usr/bin/python3", "-c", script, env={"PATH": os.environ["PATH"]})
    assert profiled.row("clock_nanosleep")["self_ns"] >= 0.99 * 800e6
