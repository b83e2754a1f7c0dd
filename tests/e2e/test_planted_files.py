"""What another user has left in a folder must not steer what root writes or reads."""

import os
import re
from pathlib import Path

import perf_data as perf
import pytest
from harness import FAILURE, NOBODY, SONDE, Completed, needs_tracepoints, run, sonde

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to make another user's files")

# One for each way in which sonde opens a file: whole, as a stream, and as a recording.
WHOLE = ["stat", "-e", "task-clock"]
STREAM = ["trace", "--ptrace", "-e", "exit_group"]
RECORDING = ["record", "-e", "cpu-clock"]
writers = pytest.mark.parametrize("command", [WHOLE, STREAM, RECORDING], ids=["whole", "stream", "recording"])


@pytest.fixture
def shared(tmp_path: Path) -> Path:
    """A folder like /tmp, beside a private one that holds a file."""
    (tmp_path / "private").mkdir()
    (tmp_path / "private/file").write_text("precious")
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared").chmod(0o1777)
    return tmp_path / "shared"


def plant(link: Path, target: str) -> Path:
    link.symlink_to(target)
    os.lchown(link, NOBODY, NOBODY)
    return link


def write(command: list[str], path: Path) -> Completed:
    return sonde(*command, "-o", path, "true")


def assert_refused(done: Completed, why: str, shared: Path) -> None:
    assert done.returncode == FAILURE and why in done.stderr
    assert {path.name: path.read_text() for path in (shared / "../private").iterdir()} == {"file": "precious"}


@writers
@pytest.mark.parametrize("target, rest", [("../private/file", ""), ("../private/new", ""), ("../private", "file")])
def test_another_users_link_is_not_followed(command: list[str], target: str, rest: str, shared: Path) -> None:
    planted = plant(shared / "link", target) / rest
    assert_refused(write(command, planted), "another user's symbolic link", shared)
    (shared / "own").symlink_to(planted)
    assert_refused(write(command, shared / "own"), "another user's symbolic link", shared)


@writers
def test_harmless_links_are_followed(command: list[str], shared: Path) -> None:
    (shared / "theirs").mkdir()
    os.chown(shared / "theirs", NOBODY, NOBODY)
    (shared / "own").symlink_to(plant(shared / "link", "theirs") / "out")
    assert write(command, shared / "own").returncode == 0
    assert (shared / "theirs/out").stat().st_size > 0 and (shared / "own").is_symlink()


@writers
def test_a_circle_of_links_ends(command: list[str], shared: Path) -> None:
    (shared / "link").symlink_to("link/out")
    assert_refused(write(command, shared / "link"), "Too many levels of symbolic links", shared)


@writers
def test_another_users_pipe_gets_nothing(command: list[str], shared: Path) -> None:
    os.mkfifo(shared / "out")
    os.chown(shared / "out", NOBODY, NOBODY)
    assert_refused(write(command, shared / "out"), "another user's file in a shared folder", shared)


@writers
def test_a_planted_file_is_replaced_or_refused(command: list[str], shared: Path) -> None:
    (shared / "hard").hardlink_to(shared / "../private/file")
    (shared / "theirs").touch()
    os.chown(shared / "theirs", NOBODY, NOBODY)
    for name, why in (("hard", "is a hard link"), ("theirs", "another user's file in a shared folder")):
        done = write(command, shared / name)
        if command is STREAM:
            assert_refused(done, why, shared)
        else:
            assert done.returncode == 0 and (shared / name).stat().st_uid == 0
    assert (shared / "../private/file").read_text() == "precious"


def test_a_jit_map_must_be_a_trusted_users_own_file(tmp_path: Path) -> None:
    recorder, pid = perf.Recorder(), 2 ** 30
    sample = recorder.record(perf.SAMPLE, recorder.pack("QII", 0x1004, pid, pid))
    (tmp_path / "perf.data").write_bytes(
        recorder.pipe([recorder.attributes(perf.IP | perf.TID)], recorder.mapping(pid, 0x1000, b"//anon") + sample))
    (tmp_path / "tmp").mkdir()
    secret, place = tmp_path / "secret", tmp_path / f"tmp/perf-{pid}.map"
    secret.write_text("1000 10 generated\n")

    def name() -> str:
        done = sonde("report", "--events", "--symfs", tmp_path, tmp_path / "perf.data")
        place.unlink()
        return str(re.findall(r"1004 (\S+)", done.stdout)[0])

    plant(place, "../secret")
    assert name() == "[unknown]"
    place.hardlink_to(secret)
    assert name() == "[unknown]"
    os.mkfifo(place)
    assert name() == "[unknown]"
    for owner, expected in ((NOBODY, "[unknown]"), (0, "generated+0x4")):
        place.write_text(secret.read_text())
        os.chown(place, owner, owner)
        assert name() == expected


def with_own_run(script: str, folder: Path) -> Completed:
    if run("unshare", "--mount", "true").returncode != 0:
        pytest.skip("needs a mount namespace, for a /run of its own")
    return run("unshare", "--mount", "sh", "-c", "mount -t tmpfs none /run && " + script, SONDE, cwd=folder)


@needs_tracepoints
@pytest.mark.parametrize("planting, why", [
    ("ln -s /run/other /run/sonde", "cannot open /run/sonde"),
    ("install -d -m 1777 /run/sonde", "another user can write /run/sonde"),
])
def test_journals_are_kept_only_where_nobody_else_can_write(planting: str, why: str, tmp_path: Path) -> None:
    done = with_own_run(f'mkdir /run/other && {planting} && exec "$0" ftrace -e sched_switch -F true', tmp_path)
    assert done.returncode == FAILURE and why in done.stderr


@needs_tracepoints
def test_root_takes_over_an_ordinary_users_journals_and_trusts_them_with_nothing(tmp_path: Path) -> None:
    for name in ("named", "linked"):
        (tmp_path / name).write_text("precious")
    done = with_own_run(rf"""install -d -o {NOBODY} /run/sonde && cd /run/sonde && mkfifo sonde-1-pipe &&
        ln -s {tmp_path}/linked sonde-2-link && printf 'restore\t../../../..{tmp_path}/named\tlost\n' >sonde-3-text &&
        "$0" list task-clock >/dev/null && stat -c '%u %a' . && ls""", tmp_path)
    assert done.stdout == "0 700\n", done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious", "precious"]
