"""Holds src/ to the layers of docs/architecture.md, and whatever depends on the processor to src/arch/."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ROOT / "src"
PORTS = SOURCE / "arch"
CODE = (".h", ".cc", ".S")
MOST_FILES_IN_A_FOLDER = 32

# The agent runs inside other programs, so it may use only these.
FREESTANDING = ("agent/", "ir/core/", "port/")

MACHINE_WORDS = re.compile(r"""
    (?i: x86 | __x64_ | __ia32_ | amd64 | aarch64 | arm64 | zydis )
  | \b (?: r[abcd]x | r[sd]i | r[sbi]p | orig_rax | xmm\d+ | REG_R[A-Z]+ ) \b
  | \b asm \b [^"\n]* "[^"] | <asm/(?!unistd|ioctls|termbits) | intrin\.h | rdtsc
  | \b SYS_(?: v?fork | open | poll | select | stat | arch_prctl ) \b
  | (?i: page \w* ) \s* = \s* 4096 | alignas\(4096\)
""", re.VERBOSE)


def layers() -> list[str]:
    return re.findall(r"^\| `([a-z/]+/)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)


def name_in_layers(path: Path) -> str:
    """A port's folders are parts of the layers of the same names."""
    return re.sub(r"^arch/\w+/", "", str(path.relative_to(SOURCE)))


def layer_faults(path: Path, order: list[str]) -> Iterator[str]:
    def rank(name: str) -> int:
        return next((index for index, layer in enumerate(order) if name.startswith(layer)), len(order))

    name = name_in_layers(path)
    if rank(name) == len(order):
        yield "its folder is not in docs/architecture.md"
    for included in re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE):
        if included.startswith("arch/") and not path.is_relative_to(PORTS):
            yield f"may not include {included}; a port's headers for others are in port/"
        included = re.sub(r"^arch/\w+/", "", included)
        if rank(included) > rank(name) or (name.startswith(FREESTANDING) and not included.startswith(FREESTANDING)):
            yield f"may not include {included}"


def port_faults(path: Path) -> Iterator[str]:
    if path.is_relative_to(PORTS):
        if f"`{name_in_layers(path)}`" not in (PORTS / "README.md").read_text():
            yield "src/arch/README.md does not list it"
        return
    comment = "#.*" if path.suffix == ".stp" else "//.*"
    for found in MACHINE_WORDS.finditer(re.sub(comment, "", path.read_text())):
        yield f"{found[0]} depends on the processor, and so belongs in src/arch/"


def faults() -> Iterator[str]:
    order = layers()
    for path in sorted(SOURCE.rglob("*")):
        found = []
        if path.is_dir() and sum(child.is_file() for child in path.iterdir()) > MOST_FILES_IN_A_FOLDER:
            found.append(f"it has more than {MOST_FILES_IN_A_FOLDER} files; group them by subject")
        if path.suffix in CODE:
            found += layer_faults(path, order)
        if path.suffix in (*CODE, ".stp"):
            found += port_faults(path)
        yield from (f"{path.relative_to(ROOT)}: {fault}" for fault in found)


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
