"""Plans are kept in the user's cache, and nobody waits for another's."""

import http.server
import json
import os
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness import NOBODY, TIMEOUT_SECONDS, build, check, profile, sonde, wait_until

QUERY = ["sqlite3", ":memory:", "select 1 union select 2"]


def with_cache(folder: Path) -> dict[str, str]:
    return {**os.environ, "XDG_CACHE_HOME": str(folder)}


def counts(cache: Path, *options: str) -> dict[str, int]:
    calls = profile(options, *QUERY, env=with_cache(cache)).calls
    return {name: calls[name] for name in ("sqlite3_step", "sqlite3_open_v2")}


def stored(cache: Path) -> list[Path]:
    return sorted(cache.glob("sonde/plans/*"))


def identities(cache: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in stored(cache)}


def test_a_stored_plan_gives_the_same_result(tmp_path: Path) -> None:
    first = profile([], *QUERY, env=with_cache(tmp_path))
    kept = [path.open("rb") for path in stored(tmp_path)]
    second = profile([], *QUERY, env=with_cache(tmp_path))
    assert kept and all(os.fstat(file.fileno()).st_nlink == 1 for file in kept) and len(stored(tmp_path)) == len(kept)
    assert first.calls["sqlite3_step"] == second.calls["sqlite3_step"] >= 3 and first.skipped == second.skipped
    assert {path.stat().st_mode & 0o777 for path in stored(tmp_path)} == {0o600}
    for file in kept:
        file.close()


def test_each_selection_has_its_own_plan_and_its_own_errors(tmp_path: Path) -> None:
    every = counts(tmp_path)
    for _ in range(2):
        assert counts(tmp_path, "--exclude", "sqlite3_step") == {**every, "sqlite3_step": 0}
        assert counts(tmp_path, "--calls-only") == every
        done = sonde("profile", "-e", "sqlite3_stpe", *QUERY, env=with_cache(tmp_path))
        assert done.returncode == 1 and "did you mean sqlite3_step" in done.stderr


@pytest.mark.parametrize("damage", ["emptied", "cut", "flipped", "swapped"])
def test_a_damaged_plan_is_made_again(damage: str, tmp_path: Path) -> None:
    expected = counts(tmp_path)
    whole = identities(tmp_path)
    contents = list(whole.values())
    for place, (path, data) in enumerate(whole.items()):
        middle = len(data) // 2
        path.write_bytes({"emptied": b"", "cut": data[:middle], "swapped": contents[place - 1],
                          "flipped": data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1:]}[damage])
    assert counts(tmp_path) == expected
    assert {path: len(data) for path, data in identities(tmp_path).items()} == {
        path: len(data) for path, data in whole.items()}


def test_a_cache_that_cannot_be_written_does_no_harm(tmp_path: Path) -> None:
    (tmp_path / "file").touch()
    assert counts(tmp_path / "file") == counts(Path("/proc/no/such")) == counts(tmp_path)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_another_users_cache_is_neither_read_nor_written(tmp_path: Path) -> None:
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    theirs.mkdir()
    os.chown(theirs, NOBODY, NOBODY)
    assert counts(theirs) == counts(ours) and not list(theirs.iterdir())
    for path in stored(ours):
        os.chown(path, NOBODY, NOBODY)
    counts(ours)
    assert {path.stat().st_uid for path in stored(ours)} == {0}


def test_the_oldest_plans_make_room(tmp_path: Path) -> None:
    folder = tmp_path / "sonde/plans"
    folder.mkdir(parents=True, mode=0o700)
    for age, name in enumerate(["newer", "older"], start=1):
        with (folder / name).open("wb") as file:
            file.truncate(600 << 20)
        os.utime(folder / name, (time.time() - age * 1000,) * 2)
    counts(tmp_path)
    assert (folder / "newer").exists() and not (folder / "older").exists()


def test_a_changed_file_is_planned_again(tmp_path: Path) -> None:
    """The two builds have the same size, place, build ID and time of modification."""
    padding = tmp_path / "padding"
    padding.write_bytes(bytes(1 << 17))
    program = tmp_path / "program"
    for name in ("one", "two"):
        check("objcopy", f"--redefine-sym=leaf={name}", f"--add-section=.padding={padding}", build("shapes.cc", "-O2"),
              tmp_path / name)
        shutil.copyfile(tmp_path / name, program)
        program.chmod(0o755)
        os.utime(program, (1, 1))
        # A file that has only just changed is not kept at all.
        wait_until(lambda: time.time() > program.stat().st_ctime + 2)
        before = len(stored(tmp_path))
        assert profile([], program, env=with_cache(tmp_path)).calls[name] == 40
        assert len(stored(tmp_path)) > before


class SlowServer(http.server.ThreadingHTTPServer):
    """A debuginfod that keeps the request for one build waiting until it is released."""

    def __init__(self, build_id: str) -> None:
        self.released = threading.Event()
        self.delay_seconds = TIMEOUT_SECONDS
        server = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                if build_id in self.path:
                    server.released.wait(server.delay_seconds)
                self.send_error(404)

        super().__init__(("127.0.0.1", 0), Handler)


SLOW_BUILD = "5105" * 8


@pytest.fixture
def server() -> Iterator[SlowServer]:
    with SlowServer(SLOW_BUILD) as serving:
        threading.Thread(target=serving.serve_forever, daemon=True).start()
        yield serving
        serving.released.set()
        serving.shutdown()


def slow_environment(server: SlowServer, folder: Path) -> dict[str, str]:
    return {"PATH": os.environ["PATH"], "DEBUGINFOD_URLS": f"http://127.0.0.1:{server.server_port}",
            "DEBUGINFOD_CACHE_PATH": str(folder / "cache")}


def slow_program() -> Path:
    return build("tail_calls.c", "-O2", "-s", f"-Wl,--build-id=0x{SLOW_BUILD}")


def test_no_process_waits_for_anothers_plan(server: SlowServer, tmp_path: Path) -> None:
    script = '"$0" >/dev/null & sleep 0.2; "$1"; kill -9 $!'
    profiled = profile([], "sh", "-c", script, slow_program(), build("recursion.c", "-O2"),
                       env=slow_environment(server, tmp_path))
    profiled.assert_stated_calls()
    assert profiled.result["elapsed_ns"] < TIMEOUT_SECONDS * 1e9 / 2


def test_the_duration_does_not_wait_for_a_plan(server: SlowServer, tmp_path: Path) -> None:
    done = sonde("profile", "--duration", "0.3", "-o", tmp_path / "out.json", slow_program(),
                 env=slow_environment(server, tmp_path))
    assert done.returncode == 0
    assert json.loads((tmp_path / "out.json").read_text())["elapsed_ns"] < TIMEOUT_SECONDS * 1e9 / 2


def test_a_wait_for_sonde_is_charged_to_nobody(server: SlowServer, tmp_path: Path) -> None:
    server.delay_seconds = 1
    profiled = profile([], "sh", "-c", '"$0"; true', slow_program(), env=slow_environment(server, tmp_path))
    longest = max(row["total_ns"] or 0 for row in profiled.result["functions"])
    assert profiled.result["held_ns"] > 0.8 * server.delay_seconds * 1e9
    assert longest < profiled.result["elapsed_ns"] - 0.8 * server.delay_seconds * 1e9
