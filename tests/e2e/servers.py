"""Real programs under load, for sonde to join. Each, or its client, checks its own results all the time."""

import gzip
import os
import random
import shutil
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import TIMEOUT_SECONDS, WORKLOADS, Word, build, check, run, wait_until
from residents import resident


@dataclass
class Server:
    pid: int
    busy_function: str  # A probe that it keeps calling.
    confirm: Callable[[], None]  # Returns once it has done more work, all of it right.


@contextmanager
def daemon(folder: Path, *command: Word) -> Iterator["subprocess.Popen[bytes]"]:
    with (folder / "log").open("wb") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process:
        try:
            yield process
            assert process.poll() is None
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(TIMEOUT_SECONDS)


@contextmanager
def client(request: Callable[[int], None]) -> Iterator[Callable[[], None]]:
    """Makes numbered requests without a pause, and yields a function that waits for one more."""
    answered, is_over = threading.Event(), threading.Event()

    def load() -> None:
        number = 0
        while not is_over.is_set():
            number += 1
            request(number)
            answered.set()

    def confirm() -> None:
        answered.clear()
        wait_until(lambda: answered.is_set() or loading.done())
        assert not loading.done(), loading.exception()

    with ThreadPoolExecutor() as pool:
        loading = pool.submit(load)
        try:
            yield confirm
        finally:
            is_over.set()
        loading.result()


def connected(path: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(TIMEOUT_SECONDS / 4)
    connection.connect(str(path))
    return connection


@contextmanager
def redis(folder: Path) -> Iterator[Server]:
    # Debian's tools hold the server too, which goes by its name.
    program = shutil.copy(shutil.which("redis-check-rdb") or "", folder / "redis-server")
    with daemon(folder, program, "--port", "0", "--unixsocket", "socket", "--save", "") as process:
        wait_until((folder / "socket").exists)
        with connected(folder / "socket") as connection, connection.makefile("rb") as replies:
            def request(number: int) -> None:
                connection.sendall(b"".join(b"SET k%d v%d\nGET k%d\n" % (i, number, i) for i in range(50)))
                for _ in range(50):
                    assert [replies.readline() for _ in range(3)][::2] == [b"+OK\r\n", b"v%d\r\n" % number]
                # Lua's errors are long jumps, and a save is a fork.
                connection.sendall(b"INCR rounds\nEVAL \"return pcall(error) and 1 or 2\" 0\n")
                assert (replies.readline(), replies.readline()) == (b":%d\r\n" % number, b":2\r\n")
                if number % 200 == 0:
                    connection.sendall(b"BGSAVE\n")
                    replies.readline()

            with client(request) as confirm:
                yield Server(process.pid, "user:processCommand", confirm)
    assert "crashed" not in (log := (folder / "log").read_text()) and "terminated by signal" not in log


@contextmanager
def nginx(folder: Path) -> Iterator[Server]:
    page = random.Random(1).randbytes(20000).hex().encode()
    (folder / "page.html").write_bytes(page)
    temporary = "".join(f"{kind}_temp_path {folder}; " for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"{'user root;' if os.geteuid() == 0 else ''} daemon off; worker_processes 2; pid {folder}/pid; events {{}} "
        f"http {{ access_log off; gzip on; gzip_http_version 1.0; {temporary} "
        f"server {{ listen unix:{folder}/socket; root {folder}; }} }}")
    with daemon(folder, "nginx", "-e", "stderr", "-c", folder / "nginx.conf") as process:
        wait_until((folder / "socket").exists)

        def request(number: int) -> None:
            with connected(folder / "socket") as connection, connection.makefile("rb") as reply:
                connection.sendall(b"GET /page.html HTTP/1.0\r\nAccept-Encoding: gzip\r\n\r\n")
                assert gzip.decompress(reply.read().split(b"\r\n\r\n", 1)[1]) == page
            # A reload replaces the workers.
            if number % 500 == 0:
                process.send_signal(signal.SIGHUP)

        with client(request) as confirm:
            yield Server(process.pid, "user:ngx_palloc", confirm)
    assert "exited on signal" not in (folder / "log").read_text()


@contextmanager
def postgresql(folder: Path) -> Iterator[Server]:
    # It refuses to run as root.
    as_user = ["unshare", "--map-user=1", "--map-group=1"] if os.geteuid() == 0 else []
    check(*as_user, "initdb", "--no-sync", "-U", "test", folder / "data")
    query = ["psql", "-h", str(folder), "-U", "test", "-Atq", "postgres", "-c"]
    with daemon(folder, *as_user, "postgres", "-D", "data", "-h", "", "-k", folder, "-F") as process:
        wait_until(lambda: run(*query, "create table rounds (number int)").returncode == 0)

        # Each connection is a fork, which loads PL/pgSQL. An error is a long jump.
        def request(number: int) -> None:
            script = (f"insert into rounds values ({number});"
                      "do $$ begin perform 1 / 0; exception when division_by_zero then null; end $$;"
                      "select (select sum(number) from rounds), sum(i) from generate_series(1, 20000) i")
            assert check(*query, script) == f"{number * (number + 1) // 2}|200010000\n"

        with client(request) as confirm:
            yield Server(process.pid, "user:palloc", confirm)
    assert "terminated by signal" not in (folder / "log").read_text()


@contextmanager
def workload(program: Path, folder: Path, busy_function: str, *words: str) -> Iterator[Server]:
    with resident(program, folder, *words) as target:
        yield Server(target.pid, busy_function, lambda: target.ask("work"))


@contextmanager
def throwing(folder: Path) -> Iterator[Server]:
    shutil.copy(build("plugin.c", "-O2", "-shared", "-fPIC"), folder / "plugin.so")
    with workload(build("restless.cc", "-O2", "-std=c++20"), folder, "user:*descend*") as server:
        yield server


@contextmanager
def cpython(folder: Path) -> Iterator[Server]:
    with workload(WORKLOADS / "restless.py", folder, "user:PyUnicode_New") as server:
        yield server


@contextmanager
def jvm(folder: Path) -> Iterator[Server]:
    (folder / "start").write_text(f"#!/bin/sh\nexec java -Xmx64m -XX:-UsePerfData '{WORKLOADS}/Restless.java'\n")
    (folder / "start").chmod(0o755)
    with workload(folder / "start", folder, "user:libc:malloc") as server:
        yield server


@contextmanager
def go(folder: Path) -> Iterator[Server]:
    check(os.environ.get("GO", "go"), "build", "-o", folder / "service", WORKLOADS / "service.go")
    with workload(folder / "service", folder, "user:main.churn", "churn") as server:
        yield server
