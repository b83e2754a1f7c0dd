"""What keeps uprobes cheap: entry probes on emulated instructions, and the removal of a wildcard's costliest."""

import csv
import json
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from harness import SONDE, Profiled, Word, build, check, needs_bpf, profile, sonde, stated_calls, wait_until

pytestmark = needs_bpf
UPROBES = ["--engine", "uprobes"]
MOVABLE = {"compares", "has_frame", "changes_argument", "uses_red_zone", "restarts", "restarts_at_once",
           "forwards", "joins"}
HOT = {"hot_tiny", "hot_restarting"}
PATIENCE = "60"  # Seconds after which the hot workload stops waiting for its probes to go.


# The workloads look for their own breakpoints, so each test has its own file.
@pytest.fixture
def entries(tmp_path: Path) -> Path:
    return Path(shutil.copy(build("cheap_entries_x86_64.c", "-O2", "-g"), tmp_path))


@pytest.fixture
def hot(tmp_path: Path) -> Path:
    return Path(shutil.copy(build("hot_x86_64.c", "-O2", name="hot"), tmp_path))


def moved(output: str) -> set[str]:
    return set(re.findall(r"^moved (\S+)$", output, re.MULTILINE))


@pytest.mark.parametrize("options", [[], ["--calls-only"]], ids=["timed", "counted"])
def test_an_entry_probe_moves_only_where_it_sees_the_same_calls(entries: Path, options: list[str]) -> None:
    profiled = profile([*UPROBES, *options, "--tree"], entries)
    profiled.assert_stated_calls()
    assert moved(profiled.done.stdout) == MOVABLE
    # The entry of `forwards` shares a probe with its tail call, which must end it all the same.
    assert profiled.paths()["main;exercise;forwards"] == profiled.calls["forwards"]
    assert profiled.paths()["main;exercise;compares"] == profiled.calls["compares"]
    assert profiled.paths()["main;exercise;has_frame"] == profiled.calls["has_frame"]


@pytest.mark.parametrize("test, is_moved", [("arg1 < 5", False), ("arg2 == 2 && arg3 == 3", True)])
def test_an_entry_probe_stays_if_a_wanted_argument_changes(entries: Path, test: str, is_moved: bool) -> None:
    profiled = profile([*UPROBES, "-e", "user:changes_argument", "--filter", test], entries)
    assert profiled.calls["changes_argument"] == (stated_calls(profiled.done.stdout)["changes_argument"]
                                                  if is_moved else 5)
    assert moved(profiled.done.stdout) == ({"changes_argument"} if is_moved else set())


def test_counting_alone_moves_the_same_probes(entries: Path) -> None:
    profiled = profile([*UPROBES, "--calls-only"], entries)
    profiled.assert_stated_calls()
    assert moved(profiled.done.stdout) == MOVABLE


def test_a_moved_probe_has_the_entrys_stack(entries: Path, tmp_path: Path) -> None:
    done = sonde("trace", *UPROBES, "-e", "user:has_frame", "-k", "-o", tmp_path / "out.jsonl", entries)
    events = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert moved(done.stdout) == {"has_frame"}
    assert [(event["args"]["arg1"], event["ret"]) for event in events] == [
        (number, 700 + number) for number in range(stated_calls(done.stdout)["has_frame"])]
    assert {tuple(frame["function"] for frame in event["stack"][:2]) for event in events} == {("exercise", "main")}


def test_a_script_sees_the_entry_from_a_moved_probe(entries: Path) -> None:
    done = sonde("run", "--engine", "uprobes", "-c", entries, "-e", """
        probe process.function("has_frame") {
          printf("saw %d %d %s %s %s\\n", long_arg(1), long_arg(7), usymdata(register("rip")),
                 usymname(user_long(register("rsp"))), usymname(ustack(2)))
        }
        probe process.function("has_frame").return { printf("kept %d\\n", returnval() - @entry(long_arg(7))) }
        probe process.function("changes_argument") { printf("first %d\\n", long_arg(1)) }""")
    rounds = list(range(stated_calls(done.stdout)["has_frame"]))
    assert moved(done.stdout) == {"has_frame"}
    assert re.findall(r"^saw (\d+) (\d+) has_frame\+0x0\S* (?:\[\S+\] )?exercise main$", done.stdout, re.MULTILINE) == [
        (str(number), str(700 + number)) for number in rounds], done.stdout
    assert done.stdout.count("kept 0\n") == len(rounds)
    assert [int(number) for number in re.findall(r"^first (\d+)$", done.stdout, re.MULTILINE)] == rounds


def assert_bounded(output: str, calls: Counter[str], lower_bounds: set[str], removed: set[str] = HOT) -> None:
    """The removed functions' counts are lower bounds, and all others are exact."""
    stated = stated_calls(output)
    assert "unprobed 1" in output and lower_bounds == removed
    assert all(0 < calls[name] < stated[name] for name in removed)
    assert all(calls[name] == stated[name] for name in stated.keys() - removed)


def assert_profile_bounded(profiled: Profiled, removed: set[str] = HOT) -> None:
    lower_bounds = {row["name"] for row in profiled.result["functions"] if row["lower_bound"]}
    assert_bounded(profiled.done.stdout, profiled.calls, lower_bounds, removed)
    assert profiled.result["losses"].pop("removed_probes") == len(removed)
    assert profiled.result["losses"].keys() <= {"tail_jumps"}


# `named` is hit all the time while the link that it shares with the removed functions is replaced.
@pytest.mark.parametrize("options", [[], ["--calls-only"], ["--filter", "pid > 0"]], ids=str)
def test_a_profile_loses_only_a_wildcards_costliest_probes(hot: Path, options: list[str]) -> None:
    assert_profile_bounded(profile([*UPROBES, "-e", "user:named", "-e", "user:*", *options], hot, PATIENCE))


def test_probes_beside_hooks_are_bounded(hot: Path) -> None:
    assert_profile_bounded(profile(["--engine", "auto", "--calls-only"], hot, PATIENCE), {"hot_tiny"})


def test_probes_in_one_process_of_several_are_bounded(hot: Path) -> None:
    with subprocess.Popen([hot], stdin=subprocess.PIPE) as neighbour:
        wait_until(lambda: str(hot) in Path(f"/proc/{neighbour.pid}/maps").read_text())
        assert_profile_bounded(profile([*UPROBES, "--calls-only", "-e", "user:named,user:*"], hot, PATIENCE))


@pytest.mark.parametrize("options", [["--every-call"], ["--every-call", "--calls-only"],
                                     ["-e", "user:*,user:hot_tiny,user:hot_restarting,user:named"]], ids=str)
def test_probes_that_are_asked_for_stay(hot: Path, options: list[str]) -> None:
    profiled = profile([*UPROBES, *options], hot, "2")
    profiled.assert_stated_calls()
    assert "unprobed 0" in profiled.done.stdout and "removed_probes" not in profiled.result["losses"]


def test_stat_marks_lower_bounds(hot: Path) -> None:
    words: list[Word] = ["stat", *UPROBES, "-e", "user:*,user:named"]
    done = sonde(*words, "--format", "json", hot, PATIENCE)
    result = json.loads(done.stderr)
    rows = {row["event"].split(":")[-1]: row for row in result["counts"]}
    assert_bounded(done.stdout, Counter({name: row["value"] for name, row in rows.items()}),
                   {name for name, row in rows.items() if row["status"] == "lower_bound"})
    assert result["losses"] == {"removed_probes": len(HOT)}
    text = sonde(*words, hot, PATIENCE).stderr
    assert set(re.findall(r">=\d+ +user:hot:(\S+)", text)) == HOT and "Name a function to keep its probes" in text
    fields = csv.reader(sonde(*words, "-x,", hot, PATIENCE).stderr.splitlines())
    assert {row[2].split(":")[-1] for row in fields if row[-1] == "lower bound"} == HOT


def test_a_saved_profile_keeps_its_lower_bounds(hot: Path, tmp_path: Path) -> None:
    saved = tmp_path / "hot.pb.gz"
    check(SONDE, "profile", *UPROBES, "-e", "user:*,user:named", "-o", saved, hot, PATIENCE)
    rows = csv.DictReader(check(SONDE, "report", saved, "--format", "csv").splitlines())
    assert {row["name"] for row in rows if row["lower_bound"] == "true"} == HOT
    for options in (["--sort", "calls"], ["--tree"]):
        assert set(re.findall(r">=[\d,]+ .* (hot_\w+)", check(SONDE, "report", saved, *options))) == HOT


@pytest.mark.parametrize("words", [["trace", "-e", "user:*,user:named"], ["graph", "-l", "user:*,user:named", "work"]],
                         ids=["trace", "graph"])
def test_a_trace_goes_on_with_the_other_functions(hot: Path, tmp_path: Path, words: list[str]) -> None:
    done = sonde(words[0], *UPROBES, "-o", tmp_path / "out.jsonl", *words[1:], hot, PATIENCE)
    events = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    calls = Counter(event.get("function") or event["probe"].split(":")[-1] for event in events)
    removed = re.findall(r"uprobes were removed from (.*)", done.stderr)[0]
    assert_bounded(done.stdout, calls, set(removed.split(", ")))


def test_callers_are_bounded(hot: Path, tmp_path: Path) -> None:
    done = sonde("callers", *UPROBES, "-o", tmp_path / "out.json", "user:*,user:named", hot, PATIENCE)
    result = json.loads((tmp_path / "out.json").read_text())
    calls: Counter[str] = Counter()
    for stack in result["events"][0]["stacks"]:
        calls[result["frames"][stack["frames"][0]]["function"]] += stack["count"]
    removed = re.findall(r"uprobes were removed from (.*)", "\n".join(result["notes"]))[0]
    assert_bounded(done.stdout, calls, set(removed.split(", ")))
    assert result["losses"]["removed_probes"] == len(HOT)
