"""Runs the benchmarks that are named, or all, and prints each figure beside its target."""

import os
import shutil
import sys

import converting
import counting
import joining
import probing
import profiling
import recording
import sampling
import scripting
import tracing
import truth
from measure import SCRATCH

BENCHMARKS = {
    "truth": truth.truth,
    "calls": profiling.calls,
    "interpreter": profiling.interpreter,
    "coverage": profiling.coverage,
    "accuracy": profiling.accuracy,
    "start-up": profiling.start_up,
    "scaling": profiling.scaling,
    "injected-calls": joining.calls,
    "joined-redis": joining.redis,
    "joining-pause": joining.pause,
    "allocations": counting.allocations,
    "perf": counting.against_perf,
    "bpf-start-up": probing.start_up,
    "bpf-hits": probing.per_hit,
    "bpf-bulk": probing.bulk,
    "trace-syscalls": tracing.system_calls,
    "trace-functions": tracing.functions,
    "callers": sampling.callers,
    "record": sampling.record,
    "report": sampling.report,
    "ftrace": recording.ftrace,
    "parquet": converting.parquet,
    "scripts": scripting.scripts,
    "hooked-scripts": scripting.hooked_scripts,
    "hooked-filters": scripting.hooked_filters,
}


def main(names: list[str]) -> int:
    if unknown := set(names) - set(BENCHMARKS):
        raise SystemExit(f"no benchmark called {', '.join(sorted(unknown))}; there are {', '.join(BENCHMARKS)}")
    missed = 0
    SCRATCH.mkdir(parents=True, exist_ok=True)
    os.environ["XDG_CACHE_HOME"] = str(SCRATCH / "cache")
    try:
        for name in names or BENCHMARKS:
            for figure in BENCHMARKS[name]():
                verdict = {True: "met", False: "MISSED", None: ""}[figure.met]
                target = f" (target: {figure.target})" if figure.target else ""
                print(f"{verdict:7}{figure.what}: {figure.measured}{target}", flush=True)
                missed += figure.met is False
    finally:
        shutil.rmtree(SCRATCH)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
