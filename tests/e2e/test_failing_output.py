"""Whatever becomes of sonde's output, the command runs to its own end."""

import os
import subprocess
from pathlib import Path

import pytest

from harness import FAILURE, SONDE, TIMEOUT_SECONDS, needs_bpf, wait_until

# It calls write() for a third of a second, and then leaves a file.
COMMAND = "for n in 1 2 3 4 5 6; do echo >/dev/null; sleep 0.05; done; touch finished; exit 7"


@pytest.mark.parametrize("is_full", [False, True], ids=["closed pipe", "full disk"])
@pytest.mark.parametrize("words", [
    "stat -I 10 -e task-clock",
    "stat -I 10 -e user:libc:write --engine hooks",
    "profile -e user:libc:write --engine hooks",
    "trace -e user:libc:write --engine hooks",
    "graph user:libc:write --depth 1 --engine hooks",
    "callers user:libc:write --engine hooks",
    pytest.param("stat -I 10 -e syscall:write", marks=needs_bpf),
])
def test_the_command_outlives_the_output(tmp_path: Path, words: str, is_full: bool) -> None:
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full" if is_full else writer, "w") as output:
        done = subprocess.run([SONDE, *words.split(), "-o", "-", "--", "sh", "-c", COMMAND], cwd=tmp_path, text=True,
                              stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE, timeout=TIMEOUT_SECONDS)
    if is_full:
        os.close(writer)
        assert "No space left" in done.stderr
    wait_until((tmp_path / "finished").exists)
    # profile and callers write one result at the end, and fail without it. The others only stop their live output.
    has_failed = is_full and words.startswith(("profile", "callers"))
    assert done.returncode == (FAILURE if has_failed else 7), done.stderr
