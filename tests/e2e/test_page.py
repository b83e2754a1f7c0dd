"""The HTML page, in a real browser."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import pytest
from browser import Browser, chromium
from harness import SONDE, Word, build, check
from parquet_files import Guarded
from selenium.webdriver.common.keys import Keys

STACKS = """\
main;parse;read;vfs_read_[k] 30
main;parse;lex 20
main;parse 10
main;draw;lex 25
main;draw 5
idle 10
"""


@pytest.fixture(scope="module")
def shared_browser() -> Iterator[Browser]:
    with chromium() as opened:
        yield opened


@pytest.fixture
def browser(shared_browser: Browser) -> Iterator[Browser]:
    yield shared_browser
    assert shared_browser.complaints() == []


def show(browser: Browser, folder: Path, *words: Word, command: tuple[Word, ...] = ()) -> None:
    check(SONDE, *words, "-o", folder / "page.html", *command, cwd=folder)
    browser.open(folder / "page.html")


def show_stacks(browser: Browser, folder: Path, stacks: str = STACKS) -> None:
    (folder / "a.folded").write_text(stacks)
    show(browser, folder, "report", "a.folded")


def test_a_click_zooms(browser: Browser, tmp_path: Path) -> None:
    show_stacks(browser, tmp_path)
    assert browser.click_frame(2, 0.75).startswith("draw · weight: 30 (30.0%), self 5")
    assert browser.click_frame(3, 0.1).startswith("lex · weight: 25 ")
    browser.find("#reset").click()
    assert browser.click_frame(3, 0.1).startswith("read · weight: 30 ")
    browser.point_at("#flame-canvas", 0.5, 90).perform()
    assert browser.text("#tip").startswith("vfs_read\n[kernel]")


def test_inversion_begins_with_what_was_running(browser: Browser, tmp_path: Path) -> None:
    show_stacks(browser, tmp_path)
    browser.find("#invert").click()
    assert browser.click_frame(1, 0.2).startswith("lex · weight: 45 ")
    assert browser.click_frame(2, 0.2).startswith("draw · weight: 25 ")


def test_kernel_frames_are_told_apart_in_both_themes(browser: Browser, tmp_path: Path) -> None:
    show_stacks(browser, tmp_path)
    backgrounds = set()
    for _ in ("light", "dark"):
        program, kernel = browser.colour_of_frame(3, 0.25), browser.colour_of_frame(4, 0.25)
        assert program[0] > program[2] and kernel[0] < kernel[2]
        backgrounds.add(browser.find("body").value_of_css_property("background-color"))
        browser.find("#theme").click()
    assert len(backgrounds) == 2


def test_search_marks_frames_and_filters_the_table(browser: Browser, tmp_path: Path) -> None:
    show_stacks(browser, tmp_path)
    before = browser.colour_of_frame(3, 0.25)
    browser.press("/", "READ")
    assert browser.text("#matches") == "2 functions, 30.0%"
    assert sorted(browser.names()) == ["read", "vfs_read"] and browser.colour_of_frame(3, 0.25) != before
    browser.find("#search").clear()
    browser.find("#search").send_keys("/^(lex|idle)$/")
    assert browser.text("#matches") == "2 functions, 55.0%"


def test_the_table_sorts_and_shows_callers_and_callees(browser: Browser, tmp_path: Path) -> None:
    show_stacks(browser, tmp_path)
    assert browser.names()[:2] == ["lex", "vfs_read"]
    browser.click_button("#functions", "Total")
    assert [row[:2] for row in browser.rows("#functions")[:3]] == [
        ["main", "90 90.0%"], ["parse", "60 60.0%"], ["lex", "45 45.0%"]]
    browser.find("#function-rows tr:nth-child(3)").click()
    assert browser.rows("[aria-label=Callers]") == [["draw", "25 25.0%"], ["parse", "20 20.0%"]]
    browser.click_button("[aria-label=Callers]", "parse")
    assert browser.rows("[aria-label=Callees]") == [["read", "30 30.0%"], ["lex", "20 20.0%"]]
    browser.click_button("#functions", "Function")
    assert browser.names() == ["draw", "idle", "lex", "main", "parse", "read", "vfs_read"]


def test_the_keyboard_reaches_the_graph_and_the_table(browser: Browser, tmp_path: Path) -> None:
    show_stacks(browser, tmp_path)
    browser.press("/", Keys.TAB, Keys.DOWN, Keys.DOWN, Keys.RIGHT, Keys.ENTER)
    assert browser.text("#frame").startswith("draw ") and browser.find("#reset").is_enabled()
    browser.press(Keys.ESCAPE, "i", Keys.DOWN)
    assert browser.text("#frame").startswith("lex · weight: 45 ")
    while browser.driver.switch_to.active_element.tag_name != "tr":
        browser.press(Keys.TAB)
    browser.press(Keys.DOWN)
    assert browser.text("#pane h3") == "vfs_read"


def test_names_stay_text(browser: Browser, tmp_path: Path) -> None:
    names = ["</script><script>document.title='run'</script>", "<!--<script>", "<img src=x onerror=alert(1)>", "'\"&lt"]
    show_stacks(browser, tmp_path, "".join(f"main;{name} {9 - i}\n" for i, name in enumerate(names)))
    assert browser.names()[:4] == names
    assert browser.click_frame(2, 0.1).startswith(names[0]) and browser.text("#pane h3") == names[0]
    assert browser.driver.title == "a.folded"
    assert browser.driver.execute_script("return document.images.length") == 0


def test_a_large_profile_says_what_was_merged(browser: Browser, tmp_path: Path) -> None:
    show_stacks(browser, tmp_path, "main;heavy 900000\n" + "".join(
        f"main;outer{i};inner{j} 1\n" for i in range(600) for j in range(500)))
    assert "250,000 heaviest call paths" in browser.text("#profile-notes")
    assert browser.click_frame(1, 0.5).startswith("main · weight: 1,200,000 ")
    browser.find("#search").send_keys("inner499")
    assert browser.rows("#functions")[0][1].startswith("600 ")


def test_a_profile_has_its_run_and_its_calls(browser: Browser, tmp_path: Path) -> None:
    program = build("nested.c", "-O1", "-g")
    show(browser, tmp_path, "profile", "--max-nodes", "3", command=(program, "<b>"))
    assert browser.text("h1") == f"{program} '<b>'"
    assert os.uname().nodename in browser.text("dl") and os.uname().release in browser.text("dl")
    assert "--max-nodes" in browser.text("#runs .warnings")
    assert {row[0]: row[1] for row in browser.rows("#functions")}["parse_line"] == "1,003"


def test_sampled_times_are_marked_everywhere(browser: Browser, tmp_path: Path) -> None:
    show(browser, tmp_path, "profile", command=(build("throttled.c", "-O2"), "shares"))
    sampled = r"~[\d.]+ m?s ±\d+%"
    browser.find("#functions tbody tr").click()
    assert re.match(sampled, browser.rows("#functions")[0][3])
    name, calls, total = browser.rows("[aria-label=Callers]")[0]
    assert (name, calls) == ("both", "–") and re.match(sampled, total)
    browser.click_button("#pane", "Zoom to it")
    assert re.fullmatch(rf"heavy · throttled · time: {sampled} \([\d.]+%\), self {sampled}", browser.text("#frame"))


def test_a_graph_is_its_merged_calls(browser: Browser, tmp_path: Path) -> None:
    show(browser, tmp_path, "graph", "user:parse", command=(build("nested.c", "-O1", "-g"),))
    assert {row[0]: row[1] for row in browser.rows("#functions")}.items() >= {"parse": "2", "twice": "3"}.items()
    assert browser.click_frame(2, 0.5).startswith("pause_for ")


def test_callers_are_a_flame_graph(browser: Browser, tmp_path: Path) -> None:
    show(browser, tmp_path, "callers", "user:twice", command=(build("nested.c", "-O1", "-g"),))
    browser.find("#search").send_keys("parse_line", Keys.ENTER)
    assert [(row[0], row[1].split()[0]) for row in browser.rows("[aria-label=Callers]")] == [
        ("main", "1,000"), ("parse", "3")]


@pytest.mark.parametrize("words", [["stat", "-I", "50"], ["trace"]], ids=["stat", "trace"])
def test_live_counts_are_a_chart(words: list[str], browser: Browser, tmp_path: Path) -> None:
    show(browser, tmp_path, *words, "-e", "user:twice,user:parse", command=(build("nested.c", "-O1", "-g"),))
    assert {row[0].split(":")[-1]: row[1] for row in browser.rows("#legend")} == {"twice": "1,003", "parse": "2"}
    assert not browser.find("#profile").is_displayed()


def test_a_recordings_chart_has_each_step_and_its_losses(browser: Browser, tmp_path: Path) -> None:
    machine = Guarded()
    (tmp_path / "trace.dat").write_bytes(machine.version_7([
        machine.page(10 ** 9, 3 * machine.patrol(0, 2)) + machine.page(5 * 10 ** 9, machine.visit(5, b"ann"), 12)]))
    show(browser, tmp_path, "report")
    assert [row[:2] for row in browser.rows("#legend")] == [["yard:patrol", "3"], ["[gaps]", "1"], ["house:visit", "1"]]
    assert browser.text("h1") == "trace.dat"
    assert "12 events" in browser.text("#runs .warnings")
    browser.find("#plot").click()
    browser.press(Keys.HOME)
    assert browser.text("#step").endswith("yard:patrol: 3 · [gaps]: 0 · house:visit: 0")
    browser.press(Keys.END)
    assert browser.text("#step").endswith("yard:patrol: 0 · [gaps]: 1 · house:visit: 1")


def test_a_comparison_is_coloured(browser: Browser, tmp_path: Path) -> None:
    (tmp_path / "old").write_text("main;grows 10\nmain;shrinks 90\n")
    (tmp_path / "new").write_text("main;grows 60\nmain;shrinks 30\n")
    show(browser, tmp_path, "report", "--diff", "old", "new")
    grown, shrunk = browser.colour_of_frame(2, 0.5), browser.colour_of_frame(2, 0.9)
    assert grown[0] > grown[2] and shrunk[0] < shrunk[2]
    assert [row[:3] for row in browser.rows("#functions")[:2]] == [["shrinks", "90", "30"], ["grows", "10", "60"]]
