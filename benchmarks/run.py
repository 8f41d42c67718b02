"""Time dnnlpy beside its peers, and write the tables and a chart."""

import argparse
import contextlib
import os
import re
import sys
from pathlib import Path

import report
from suites import OURS, SUITES
from workers import Worker

ROUNDS = 3
# What holds oneDNN, NumPy with its BLAS, and PyTorch with its libraries to AVX2.
AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
}
UNRESTRAINED = ("ONNX Runtime", "llama.cpp")  # these have no such switch


def measure(suite, case, workers):
    """Seconds a call, for each engine that gets the case right. The engines take turns."""
    is_right, ready, marks = suite.checker(case, workers), [], {}
    for engine in (engine for engine in suite.engines if engine in workers):
        results = workers[engine].load(suite.engines[engine], case)
        if isinstance(results, str):
            marks[engine] = results
        elif all(is_right(engine, result) for result in results):
            ready += [engine] * bool(results)
        elif engine in OURS:
            sys.exit(f"{engine} gave a wrong result for {case.name}")
        else:
            marks[engine] = "wrong"
    rounds = [{engine: workers[engine].time() for engine in ready} for _ in range(ROUNDS)]
    return report.Row(case, {engine: min(r[engine] for r in rounds) for engine in ready}, marks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="draw fresh shapes; 0 keeps round ones")
    parser.add_argument("--only", default="", help="a regular expression for 'table group name'")
    parser.add_argument("--isa", choices=["native", "avx2"], default="native")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--output", type=Path, default=Path("build/benchmark"))
    options = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(options.threads)
    engines = {engine for suite in SUITES for engine in suite.engines}
    for name in (*AVX2, "OPENBLAS_L2_SIZE"):  # no inherited setting may hold an engine back
        os.environ.pop(name, None)
    if options.isa == "avx2":
        os.environ.update(AVX2)
        engines -= {*UNRESTRAINED * ("avx512f" in Path("/proc/cpuinfo").read_text())}
    tables = []
    for suite in SUITES:
        every = suite.cases(options.seed)
        chosen = [c for c in every if re.search(options.only, f"{suite.name} {c.group} {c.name}")]
        with contextlib.ExitStack() as stack:
            workers = {
                engine: stack.enter_context(contextlib.closing(Worker(options.threads)))
                for engine in suite.engines
                if engine in engines and chosen
            }
            tables.append((suite, rows := []))
            for number, case in enumerate(chosen, 1):
                rows.append(measure(suite, case, workers))
                print(f"[{suite.name} {number}/{len(chosen)}] {rows[-1]}", flush=True)
    import overheads  # after the instruction set is chosen

    extras = overheads.measure_all() if re.search(options.only, "overheads") else {}
    report.write([table for table in tables if table[1]], extras, options)


if __name__ == "__main__":
    main()
