"""The lessons of docs/guide.md. Those that trace the kernel are run by tests/guest/cases/guide.cases."""

import os
import re
from pathlib import Path

import pytest
from guide import PAGE, Lesson, Step, compare, follow, lessons
from harness import SONDE, needs_bpf

ONLY_ROOT_SAMPLES = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2


@pytest.mark.parametrize("lesson", [pytest.param(lesson, id=lesson.title, marks=[needs_bpf] * lesson.has("sudo "))
                                    for lesson in lessons() if not lesson.needs_guest])
def test_a_lesson_prints_what_the_page_shows(lesson: Lesson) -> None:
    needs_root = lesson.has("sudo ") or (lesson.has("sonde record") and ONLY_ROOT_SAMPLES)
    if needs_root and os.geteuid() != 0:
        pytest.skip("needs root")
    output = "".join(follow(lesson, SONDE, needs_root))
    if lesson.has("--histogram"):
        buckets = re.findall(r"s to .*s +([\d,]+)", output)
        assert sum(int(calls.replace(",", "")) for calls in buckets) == 10_000


def test_the_page_says_which_lessons_need_root() -> None:
    assert [int(lesson.title.partition(".")[0]) for lesson in lessons()] == list(range(1, 14))
    assert [number for number, lesson in enumerate(lessons(), 1) if lesson.has("sudo ")] == [9, 11, 12]
    assert "Lessons 9, 11 and 12 need root" in PAGE.read_text()


def test_links_lead_to_files_and_headings() -> None:
    links = re.findall(r"\]\(([^)#]+)#?([^)]*)\)", PAGE.read_text())
    assert links
    for file, anchor in links:
        headings = re.findall(r"^#+ (.*)", (PAGE.parent / file).read_text(), re.MULTILINE)
        assert anchor in ["", *(heading.lower().replace(" ", "-") for heading in headings)], file


@pytest.mark.parametrize("commands", ["sonde profile", "sonde graph"])
@pytest.mark.parametrize("wrong", ["1,000  2 us    inner", "1,001  2 us  inner", "1,001  2 us    other", ""])
def test_another_count_depth_or_name_would_be_noticed(commands: str, wrong: str) -> None:
    step = Step(commands, ["    1  1.5 ms  outer", "1,001  148 us    inner"])
    compare(step, "    1  12 s  outer\n1,001  2 us    inner\n")
    with pytest.raises(AssertionError):
        compare(step, f"    1  12 s  outer\n{wrong}\n")
