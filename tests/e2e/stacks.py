"""Holds call stacks to the paths that tests/workloads/stacks.c states."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from harness import build

OWN = {"main", "paths", "left", "right", "folded_in", "growing", "descend", "compare", "on_signal", "in_thread",
       "in_child", "through_generated", "[truncated]"}


def program(*flags: str, compiler: str = "gcc") -> Path:
    return build("stacks.c", *(flags or ("-O2", "-g", "-fomit-frame-pointer")), compiler=compiler)


def path_of(outermost_first: Iterable[str]) -> str:
    """The callers of `probed`, spelled as the workload spells them."""
    names = ";".join(name if name in OWN or name == "probed" else "*" for name in outermost_first)
    return re.sub(r"\*(;\*)+", "*", names.split(";probed")[0])


def stated_stacks(output: str, column: int = 1) -> Counter[str]:
    """Calls by path; or with column 2, the sum of the argument."""
    return Counter({line[0]: int(line[column]) for line in re.findall(r"^stack (\S+) (\d+) (\d+)$", output, re.M)})


def stacks_in_json(file: Path, figure: str = "count") -> Counter[str]:
    document = json.loads(file.read_text())
    found: Counter[str] = Counter()
    for stack in document["events"][0]["stacks"]:
        found[path_of(document["frames"][frame]["function"] for frame in reversed(stack["frames"]))] += stack[figure]
    return found


def stacks_in_folded(text: str) -> Counter[str]:
    found: Counter[str] = Counter()
    for line in text.splitlines():
        names, number = line.rsplit(" ", 1)
        found[path_of(name.removesuffix(" (inlined)") for name in names.split(";"))] += int(number)
    return found
