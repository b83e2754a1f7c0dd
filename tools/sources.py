"""What the tools that check C++ share: the build's flags, the includes of a source, and a memory of past passes."""

import hashlib
import json
import os
import re
import shlex
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "sonde-dev/passed")


def compile_commands(build: Path) -> dict[Path, list[str]]:
    entries = json.loads((build / "compile_commands.json").read_text())
    return {Path(entry["file"]): shlex.split(entry["command"]) for entry in entries}


def with_includes(path: Path) -> set[Path]:
    """The file, and all of the project's files that it includes, directly or not."""
    found = {path}
    unread = [path]
    while unread:
        file = unread.pop()
        for name in re.findall(r'^#include "(.*)"', file.read_text(), re.MULTILINE):
            folders = (file.parent, ROOT / "src", ROOT / "src/arch" / os.uname().machine)
            included = next((folder / name).resolve() for folder in folders if (folder / name).exists())
            if included not in found:
                found.add(included)
                unread.append(included)
    return found


def complaints_of(command: Sequence[str], inputs: Sequence[Path], version: bytes) -> str:
    """Runs a check, unless it has passed before with the same inputs."""
    recipe = version + repr(command).replace(str(ROOT), "").encode() + b"".join(file.read_bytes() for file in inputs)
    mark = PASSED / hashlib.sha256(recipe).hexdigest()
    if mark.exists():
        return ""
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        return done.stdout or done.stderr
    PASSED.mkdir(parents=True, exist_ok=True)
    mark.touch()
    return ""


def check_all(name: str, files: Sequence[Path], complaints: Callable[[Path], str]) -> bool:
    def check(path: Path) -> bool:
        text = complaints(path)
        print(text, end="", flush=True)
        return not text

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = sum(pool.map(check, files))
    print(f"{name}: {passed} of {len(files)} files are clean")
    return passed == len(files)
