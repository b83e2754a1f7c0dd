"""Runs clang-tidy on every C and C++ file, except those that have passed as they are now.

usage: tidy.py BUILD_FOLDER

Sources that the build compiles as one file are checked as one.
"""

import subprocess
import sys
from pathlib import Path

from sources import ROOT, check_all, compile_commands, complaints_of, with_includes

# Earlier releases spend half of their time on the system's headers.
TIDY = "clang-tidy-22"
MODULE = ROOT / "src/format/parquet/module"  # It is built only where there is Apache Arrow.


def flags_for(path: Path, command: list[str]) -> list[str]:
    if not command:
        return ["-std=gnu++20"] if path.suffix == ".cc" else []
    flags = [word for word in command if word.startswith(("-I", "-D", "-std", "-fno-exc"))]
    if path.parent == MODULE:
        flags += [f"-isystem{folder}" for option, folder in zip(command, command[1:]) if option == "-isystem"]
    return flags


def main() -> int:
    commands = compile_commands(Path(sys.argv[1]))
    version = subprocess.check_output([TIDY, "--version"])
    files = [path for path in commands if path.parent.name == "Unity"]
    joined = {source for path in files for source in with_includes(path)}
    files += [path for folder in ("src", "tests", "bench") for path in sorted((ROOT / folder).rglob("*.c*"))
              if path.suffix in (".c", ".cc") and path not in joined and (path.parent != MODULE or path in commands)]
    files += sorted((ROOT / "examples").glob("*.c"))

    def complaints(path: Path) -> str:
        settings = [folder / ".clang-tidy" for folder in path.parents if (folder / ".clang-tidy").exists()]
        command = [TIDY, "--quiet", "--checks=-bugprone-suspicious-include", str(path), "--",
                   *flags_for(path, commands.get(path, []))]
        return complaints_of(command, [*settings, *sorted(with_includes(path))], version)

    return not check_all("clang-tidy", files, complaints)


if __name__ == "__main__":
    sys.exit(main())
