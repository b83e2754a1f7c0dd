#!/usr/bin/python3
"""An interpreter that never rests, and checks all that it does. It answers each word as restless.cc does."""

import decimal
import hashlib
import json
import os
import re
import subprocess
import threading
import time
import zlib
from collections.abc import Callable


def convert() -> bool:
    value = {str(i): [i, i / 3, None] for i in range(300)}
    return bool(json.loads(zlib.decompress(zlib.compress(json.dumps(value).encode()))) == value)


def calculate() -> bool:
    digest = hashlib.sha256(b"abc").hexdigest()
    return digest.startswith("ba7816bf") and sum(decimal.Decimal(i) for i in range(1000)) == 499500


def fail() -> bool:
    try:
        re.compile("(" * 50 + str(time.time()))
    except re.error:
        return True
    return False


def run_program() -> bool:
    time.sleep(0.02)
    return subprocess.run(["echo", "hello"], capture_output=True).stdout == b"hello\n"


def repeat(chore: Callable[[], bool], has_done: threading.Event) -> None:
    try:
        while chore():
            has_done.set()
    finally:
        print("failed:", chore.__name__, flush=True)
        os._exit(1)


def main() -> None:
    events = {chore: threading.Event() for chore in (convert, calculate, fail, run_program)}
    for chore, event in events.items():
        threading.Thread(target=repeat, args=(chore, event), daemon=True).start()
    answer = os.open("answer", os.O_RDWR)
    with open(os.open("ask", os.O_RDWR)) as ask:
        print("ready", flush=True)
        while ask.readline() != "exit\n":
            for event in events.values():
                event.clear()
                event.wait()
            os.write(answer, b"done\n")
    os._exit(0)


main()
