"""Time dnnlpy beside NumPy, PyTorch and ONNX Runtime, and write a table and a chart."""

import argparse
import contextlib
import os
import re
import sys
from pathlib import Path

import numpy as np
from cases import cases
from encoders import ENCODERS, encoder_cases
from engines import ENGINES, function_call
from workers import Worker

ROUNDS = 3
# The largest error, over the largest expected value. Each engine quantizes in its own way.
TOLERANCES = {"f32": 1e-4, "bf16": 2e-2, "int8": 5e-2}
# The smallest cosine between an embedding and PyTorch's in float32.
COSINES = {"f32": 0.99999, "bf16": 0.999, "int8": 0.98}
# PyTorch's int8 has one scale for a whole batch, and falls to a cosine of 0.85 on these tokens.
PEER_INT8_COSINE = 0.75


def checker(case, workers):
    """A function that says whether an engine's result is right."""
    import dnnlpy as dn

    if case.group == "encoder":
        (expected,) = workers["PyTorch"].load(ENCODERS["PyTorch"], case._replace(precision="f32"))

        def is_near(engine, result):
            is_peer_int8 = case.precision == "int8" and engine != "dnnlpy"
            least = PEER_INT8_COSINE if is_peer_int8 else COSINES[case.precision]
            return np.vecdot(result, expected).min() >= least

        return is_near
    expected = function_call(dn.reference, case)().astype(np.float64)
    rounds = case.operation == "layer" or case.precision == "bf16"
    allowed = TOLERANCES[case.precision if rounds else "f32"] * np.abs(expected).max()
    return lambda engine, result: (
        result.shape == expected.shape and np.abs(result.astype(float) - expected).max() <= allowed
    )


def measure(case, workers):
    """Seconds a call, for each engine that has the case. The engines take turns."""
    is_right, ready = checker(case, workers), []
    for engine, prepare in (ENCODERS if case.group == "encoder" else ENGINES).items():
        results = workers[engine].load(prepare, case)
        if not all(is_right(engine, result) for result in results):
            sys.exit(f"{engine} gave a wrong result for {case.name}")
        ready += [engine] * bool(results)
    rounds = [{engine: workers[engine].time() for engine in ready} for _ in range(ROUNDS)]
    return {engine: min(times[engine] for times in rounds) for engine in ready}


def main():
    import overheads
    import report

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="draw fresh shapes; 0 keeps round ones")
    parser.add_argument("--only", default="", help="a regular expression for 'group name'")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--output", type=Path, default=Path("build/benchmark"))
    options = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = str(options.threads)
    every = [*cases(options.seed), *encoder_cases(options.seed)]
    chosen = [case for case in every if re.search(options.only, f"{case.group} {case.name}")]
    rows = []
    with contextlib.ExitStack() as stack:
        workers = {
            e: stack.enter_context(contextlib.closing(Worker(options.threads))) for e in ENGINES
        }
        for number, case in enumerate(chosen, 1):
            rows.append(report.Row(case, measure(case, workers)))
            print(f"[{number}/{len(chosen)}] {rows[-1]}", flush=True)
    extras = overheads.measure_all() if re.search(options.only, "overheads") else {}
    report.write(rows, extras, options)


if __name__ == "__main__":
    main()
