"""Fixtures that several files use."""

import os
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

# Under nohup or in the background these are ignored, which sonde and its commands would inherit.
for ending in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
    if signal.getsignal(ending) == signal.SIG_IGN:
        signal.signal(ending, signal.SIG_DFL)

# The plans and the copies of programs that sonde keeps stay out of the user's own caches.
BUILD = Path(__file__).resolve().parents[2] / "build"
(BUILD / "home").mkdir(parents=True, exist_ok=True)
os.environ.setdefault("RUSTUP_HOME", str(Path.home() / ".rustup"))
os.environ["HOME"] = str(BUILD / "home")
os.environ["XDG_CACHE_HOME"] = str(BUILD / "cache")


@pytest.fixture
def public_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)
