"""Checks that each source includes what it needs, which a build that joins sources does not.

usage: check_includes.py BUILD_FOLDER

Each source that the build joins with others is compiled alone, as far as its syntax. That would take three times as
long without the precompiled header, so the standard headers in that are checked by the names that a source uses.
"""

import re
import subprocess
import sys
from pathlib import Path

from sources import check_all, compile_commands, complaints_of, with_includes

PRECOMPILED = {
    "algorithm": r"std::(?:min|max|clamp|sort|stable_sort|ranges::(?!range|begin|end|size)\w+)",
    "array": r"std::array",
    "chrono": r"std::chrono",
    "deque": r"std::deque",
    "filesystem": r"std::filesystem",
    "functional": r"std::function",
    "map": r"std::(?:multi)?map",
    "memory": r"std::(?:unique_ptr|shared_ptr|make_unique|make_shared)",
    "optional": r"std::optional",
    "set": r"std::(?:multi)?set",
    "span": r"std::span",
    "string": r"std::string",
    "vector": r"std::vector",
    "absl/container/flat_hash_map.h": r"absl::flat_hash_map",
    "fmt/core.h": r"fmt::format",
}


def missing_standard_headers(path: Path) -> str:
    own = re.sub("//.*", "", path.read_text())
    whole = "".join(file.read_text() for file in with_includes(path))
    return "".join(f"{path}: {used[0]} needs #include <{header}>\n" for header, names in PRECOMPILED.items()
                   if (used := re.search(rf"\b{names}\b", own)) and f"#include <{header}>" not in whole)


def main() -> int:
    commands: dict[Path, list[str]] = {}
    for path, command in compile_commands(Path(sys.argv[1])).items():
        if path.parent.name == "Unity":
            options = [word for word in command[:command.index("-o")] if word != "-fpch-preprocess"]
            commands |= {source: options for source in with_includes(path) if source.suffix == ".cc"}
    version = subprocess.check_output([next(iter(commands.values()))[0], "--version"])

    def complaints(path: Path) -> str:
        command = [*commands[path], "-fsyntax-only", str(path)]
        return missing_standard_headers(path) + complaints_of(command, sorted(with_includes(path)), version)

    headers = sorted({file for source in commands for file in with_includes(source) if file.suffix == ".h"})
    are_headers_clean = check_all("standard headers", headers, missing_standard_headers)
    return not (check_all("includes", sorted(commands), complaints) and are_headers_clean)


if __name__ == "__main__":
    sys.exit(main())
