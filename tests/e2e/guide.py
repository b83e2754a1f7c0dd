"""Runs the lessons of docs/guide.md, and compares what they print with what the page shows.

test_guide.py runs the lessons that trace only their own processes. As a program, this file runs the others, for which
a case in tests/guest starts it.
"""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs/guide.md"
TIMEOUT_SECONDS = 120
NOBODY = 65534
CUT = "..."

# What differs between any two runs, and the word that stands for it in a comparison.
VARYING = [
    (r"^ *[\d.]+ \w?s to +[\d.]+ \w?s +[\d,]+( +#+)?$", "BUCKET"),
    (r" *(?<![\w.])[-+]?\d+(\.\d+)? (ns|us|ms|s)\b", " TIME"),
    (r" *([-+][\d,.]+|\d+\.\d\d)%", " SHARE"),  # The shares of `callers` are exact, and have one decimal.
    (r"\[\d{3}\] \S{5} +\d+\.\d+:", "WHEN:"),
    (r"(shop-|pid=)\d+", r"\1ID"),
    (r"\}  /\* \w+ \*/$", "}"),  # A graph names a call's end if its start was printed in an earlier batch.
]


@dataclass
class Step:
    commands: str
    shown: list[str]

    @property
    def depends_on_speed(self) -> bool:
        """Whether times decide the order of its lines, or which further lines there are."""
        return bool(re.search(r"sonde (profile|record)|duration >", self.commands))


@dataclass
class Lesson:
    title: str
    steps: list[Step]

    def has(self, pattern: str) -> bool:
        return any(re.search(pattern, step.commands) for step in self.steps)

    @property
    def needs_guest(self) -> bool:
        return self.has(r"sonde ftrace|\bkernel[:.]|--kernel| -a\b")


def steps_in(text: str) -> list[Step]:
    """Each block of commands, with the block of output that follows it, if there is one."""
    found = re.findall(r"^```sh\n(.*?)^```\n(?:\n```\n(.*?)^```\n)?", text, re.MULTILINE | re.DOTALL)
    assert text.count("```") == 2 * sum(2 if shown else 1 for _, shown in found), "a block would go unchecked"
    return [Step(commands, shown.splitlines()) for commands, shown in found]


def lessons() -> list[Lesson]:
    """Each lesson begins with the steps of the introduction, which build the program."""
    introduction, *sections = PAGE.read_text().split("\n## ")
    return [Lesson(section.partition("\n")[0], steps_in(introduction) + steps_in(section))
            for section in sections if "```" in section]


def shape_of(line: str, step: Step) -> str:
    """The line without what varies. Blanks after a time or a bar are kept, since they give the depth in a tree."""
    for pattern, word in VARYING:
        line = re.sub(pattern, word, line)
    if " -p " in step.commands:  # A running process has as many calls as it has time for.
        line = re.sub(r"^ *[\d,]+ ", "COUNT ", line)
        line = re.sub(r" *[~<]| +\d+%", "", line)  # Which of its times are sampled depends on its speed.
    return re.sub(r"(?<!TIME)(?<![| ]) +", " ", line.strip())


def compare(step: Step, output: str) -> None:
    """Blank lines, sonde's remarks and the program's own total are not compared."""
    def shapes(lines: list[str]) -> list[str]:
        return [shape_of(line, step) for line in lines if line.strip() and not re.match(r"sonde: |\d+ orders ", line)]

    shown, printed = shapes(step.shown), shapes(output.splitlines())
    complaint = f"$ {step.commands}{output}\ndiffers from the page"
    if step.depends_on_speed:
        missing = Counter(line for line in shown if line != CUT) - Counter(printed)
        assert not missing, f"{complaint}, which has {list(missing)}"
    else:
        pattern = "".join(r"(.*\n)+" if line == CUT else re.escape(line) + "\n" for line in shown)
        assert re.fullmatch(pattern, "".join(f"{line}\n" for line in printed)), complaint


def run_commands(commands: str, folder: Path, user: int, sonde: Path) -> str:
    # A reader's job in the background has started by the time that the next line is typed.
    script = commands.replace("&\n", "&\nuntil [ /proc/$!/exe -ef shop ]; do kill -0 $!; sleep 0.01; done\n")
    environment = {"PATH": f"{sonde.parent}:/usr/bin", "HOME": str(folder)}
    # The streams are kept apart, so that the program's line cannot land within one of sonde's.
    with tempfile.TemporaryFile("a+") as output, tempfile.TemporaryFile("a+") as errors:
        shell = subprocess.Popen(["bash", "-ec", f'sudo() {{ "$@"; }}\n{script}'], cwd=folder, env=environment,
                                 stdin=subprocess.DEVNULL, stdout=output, stderr=errors, user=user,
                                 start_new_session=True)
        try:
            shell.wait(TIMEOUT_SECONDS)
        finally:
            if shell.returncode != 0:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        output.seek(0)
        errors.seek(0)
        text = errors.read() + output.read()
    assert shell.returncode == 0, f"$ {commands}{text}"
    return text


def follow(lesson: Lesson, sonde: Path, needs_root: bool) -> list[str]:
    """Returns each step's output. A lesson that should need no root is run without it."""
    user = NOBODY if os.geteuid() == 0 and not needs_root else os.geteuid()
    outputs = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.chown(folder, user, -1)
        shutil.copy(ROOT / "examples/shop.c", folder)
        for step in lesson.steps:
            outputs.append(run_commands(step.commands, folder, user, sonde))
            compare(step, outputs[-1])
            for file in re.findall(r" -o (\S+)", step.commands):
                assert (folder / file).stat().st_size > 0
    return outputs


if __name__ == "__main__":
    for each in lessons():
        if each.needs_guest:
            follow(each, Path(shutil.which("sonde") or "sonde"), needs_root=True)
            print(f"holds: {each.title}")
