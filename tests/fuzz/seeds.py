"""The inputs that each fuzz target starts from. They are the same in every run."""

import gzip
import json
import struct
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import perf_data as perf
import pprof_file as pprof
from trace_dat import Machine

HERE = Path(__file__).resolve().parent
MACHINES = [Machine("<", 8, 512), Machine(">", 4, 512)]


def files(name: str) -> list[bytes]:
    return [path.read_bytes() for path in sorted((HERE / "seeds" / name).iterdir())]


def lines(name: str) -> list[bytes]:
    return (HERE / "seeds" / f"{name}.txt").read_bytes().splitlines()


def trace_dats() -> list[bytes]:
    made = []
    for machine in MACHINES:
        calls = (machine.enter(0, 0, 1, 3) + machine.enter(1, 1, 2)
                 + machine.leave(1, 1, 0, 5) + machine.leave(0, 0, -2, 9))
        cpus = [machine.page(1000, machine.visit(5, b"guest") + machine.printk(2 ** 28)),
                machine.page(2000, calls, 7) + machine.page(9000, machine.visit(1, b"g" * 120), 0)]
        made += [machine.version_6(cpus), machine.version_7(cpus), machine.version_7(cpus, is_compressed=False)]
    return made


def perf_datas() -> list[bytes]:
    made = []
    for order in "<>":
        recorder = perf.Recorder(order)
        pack, record = recorder.pack, recorder.record
        common = perf.IDENTIFIER | perf.IP | perf.TID | perf.TIME
        events = [recorder.attributes(common | perf.CPU | perf.PERIOD | perf.CHAIN | perf.REGISTERS | perf.STACK),
                  recorder.attributes(common | perf.RAW, 2, 4), recorder.attributes(common | perf.READ, read_format=12)]
        build = record(perf.BUILD_ID, pack("i", -1) + b"b" * 20 + bytes(4) + perf.padded(b"/bin/app"))
        tasks = (record(perf.COMM, pack("II", 7, 7) + perf.padded(b"app")) + recorder.mapping(7, perf.CODE, b"/bin/app")
                 + recorder.mapping(7, 0x1000, b"//anon") + recorder.mapping(7, 0x9000, b"[vdso]") + recorder.fork(8, 7)
                 + recorder.mapping(0, 0xffffffff81000000, b"[kernel.kallsyms]_text", perf.KERNEL)
                 + recorder.mapping(0, 0xffffffffc0000000, b"/lib/a-b.ko", perf.KERNEL)
                 + record(perf.MMAP2, pack("II3Q32x", 8, 8, 0x5000, 0x1000, 0) + perf.padded(b"/lib/c.so")))
        chain = pack("5Q", 4, 2 ** 64 - 128, 0xffffffff81000010, 2 ** 64 - 512, perf.CODE + 9)
        stack = pack("5Q", 2, 0, 0x7010, 0x7000, perf.CODE) + pack("6Q", 32, 0, 0, 0x7020, 0x1010, 32)
        visit = Machine(order).visit(0, b"guest")[4:]
        samples = (record(perf.SAMPLE, pack("QQII3Q", 1, perf.CODE, 8, 8, 30, 1, 99) + chain + stack)
                   + record(perf.SAMPLE, pack("QQIIQI", 2, 0x1004, 7, 7, 20, len(visit)) + visit)
                   + record(perf.ROUND) + record(perf.LOST, pack("QQ", 0, 3))
                   + record(perf.SAMPLE, pack("QQII6Q", 3, 0x9004, 7, 7, 40, 2, 10, 1, 20, 3)))
        names = pack("III", 1, 0, 1) + recorder.text(b"cpu-clock") + pack("Q", 1)
        features = {1: recorder.tracing_data(), 2: build, 3: recorder.text(b"host"), 7: pack("II", 2, 2),
                    11: pack("I", 1) + recorder.text(b"perf"), 12: names}
        tracing = record(perf.TRACING_DATA, pack("II", len(features[1]), 0)) + features[1]
        compressed = record(perf.COMPRESSED, perf.zstd_frame(tasks + samples))
        made += [recorder.file(events, tasks + samples, features), recorder.pipe(events, tracing + build + samples),
                 recorder.pipe(events, record(perf.FEATURE, pack("Q", 12) + names) + compressed)]
    return made


def pprofs() -> list[bytes]:
    facts = {"notes": ["a note"], "command": ["app"], "start_unix_ns": 1, "elapsed_ns": 9000, "hooked_functions": 2,
             "calibrated": True, "hook_cost_ns": 70, "has_paths": True, "losses": {"lost_events": 1},
             "skipped": [{"name": "f", "object": "app", "reason": "short"}]}
    made = []
    kinds: list[dict[str, object]] = [{}, {"stacks": {"event": "cycles", "weight": "period", "samples": True}}]
    for more in kinds:
        made.append(
            pprof.start(b"main", b"leaf", b"/bin/app", b"tid", b"thread", b"sonde.object", b"sonde.total", b"sonde.max",
                        b"#sonde " + json.dumps({**facts, **more}).encode())
            + pprof.field(pprof.MAPPING, pprof.field(1, 1) + pprof.field(5, 7)) + pprof.function(1, 5)
            + pprof.function(2, 6) + pprof.location(1, 1) + pprof.location(2, 2, 1) + pprof.location(3)
            + pprof.sample([2, 1]) + pprof.sample([3, 2, 1], pprof.label(8, number=7) + pprof.label(9, 5))
            + pprof.sample([1], pprof.label(10, 7) + pprof.label(11, number=9000) + pprof.label(12, number=80))
            + pprof.field(pprof.COMMENT, 13))
    plain = pprof.start(b"main") + pprof.function(1, 5) + pprof.location(1, 1) + pprof.sample([1, 1]) + pprof.sample([])
    return [*made, plain, gzip.compress(plain, mtime=0)]


@cache
def programs() -> list[bytes]:
    made = []
    with tempfile.TemporaryDirectory() as folder:
        for flags in (["-O2"], ["-O0", "-s", "-fcf-protection"]):
            subprocess.run(["g++", "-shared", "-fPIC", "-nostdlib",
                            "-Wl,-z,noseparate-code,-z,norelro,-z,max-page-size=16",
                            *flags, "program.cc", "-o", f"{folder}/program"], cwd=HERE / "seeds", check=True)
            made.append(Path(folder, "program").read_bytes())
    return made


def arenas() -> list[bytes]:
    """See src/agent/arena.h."""
    records, cells, match, bucket = 4096, 8192, 1 << 20, (1 << 20) + 70

    def node(parent: int, function: int, totals: int = 0) -> bytes:
        return struct.pack("4IQq", parent, function, 0, totals, 3, 500)

    def thread(current: int, state: int, tid: int) -> bytes:
        return struct.pack("128xQqIIQQqIii16s52x", 900, 700, current, 0, 100, 0, 0, state, tid, tid, b"app")

    return [thread(cells + 64, 1, 7) + thread(records + 2048, 3, 8)
            + node(records + 64, 5, cells) + struct.pack("3qII", 900, 400, 100, 1, 0) + node(records, 5, cells)
            + node(cells + 64, 6) + node(cells + 96, 2) + node(cells + 128, 5) + node(records + 2048, 6)
            + node(records + 32, 1) + node(cells, 3) + node(cells, 4) + node(cells, match) + node(cells, bucket)
            + choices
            for choices in (b"\0", b"\x3a")]


def rings() -> list[bytes]:
    """See src/ir/core/record.h and src/model/snapshot.h."""
    ids, hooked, socket, descriptor = 7 << 32 | 7, 1 << 12, 3 << 57, 2 << 57

    def chunk(key: int, *words: int) -> list[int]:
        return [key, 8 * len(words), *words]

    def record(head: int, detail: int, *words: int) -> bytes:
        return struct.pack(f"{5 + len(words)}q", 4 + len(words), head, ids, 1000, detail, *words)

    name = chunk(socket + 3, 0x707061, 0)
    memory = chunk(4096, 2 | 80 << 16, 4104, 16, 1, 4096, 1, 4104, 32) + chunk(4104, 16, 1 << 32 | 1, 3)
    file = chunk(descriptor + 3, 0o140000, 5, 0, 0, 0, 0) + chunk(socket, 2, 1, 6, 80, 81, 1, 0, 2, 0, 9)
    values = [word for key in (*range(12), *range(16, 28)) for word in chunk(key, 0x6261)]
    stack = chunk(socket + 16, 0, 8, -0x7effff00, 0x1000, 0, 2, 5, 1, 0x1000, 0x7000, 0x7008, 0, 16, 0x7010, 0x1008)
    calls = (record(2 | hooked, 0, 0, 1, 2, *name, *values, *stack) + record(2, 1 << 32, 0, *stack)
             + record(3 | hooked, 0, 0, 4096, *values) + record(4, 11, *chunk(socket + 4, 11, 1))
             + record(5, 17, *chunk(socket + 4, 17, 1, 8)) + record(6, 11, *name) + struct.pack("3q", 0, 0, 3))
    syscalls = [b"".join(record(0, number, 3, 4096, 4096, 4096, 4096, 4096, *file, *memory) + record(1, 1, *memory)
                         for number in range(first, first + 8)) for first in range(0, 336, 8)]
    return [calls + b"\0", calls + b"\2", *(made + bytes([i % 4]) for i, made in enumerate(syscalls))]


SEEDS: dict[str, Callable[[], list[bytes]]] = {
    "arena": arenas,
    "btf": lambda: [machine.types() for machine in MACHINES],
    "event_format": lambda: files("event_format"),
    "filter": lambda: lines("filter"),
    "folded": lambda: [b"Title\r\nmain;parse;read_[k] 30\r\n# note\r\nmain;lex_[i] 2.5\r\nmain;lex 1e3\r\nstray\r\n"],
    "perf_data": perf_datas,
    "perf_text": lambda: files("perf_text"),
    "planner": programs,
    "pprof": pprofs,
    "probes": lambda: lines("probes"),
    "records": rings,
    "script": lambda: files("script"),
    "script_syntax": lambda: files("script"),
    "symbols": lambda: files("symbols"),
    "trace_dat": trace_dats,
    "trace_text": lambda: files("trace_text"),
    "unwinder": programs,
}
