"""One process for each engine. All but the one being timed are stopped, so that none spins."""

import multiprocessing
import os
import signal
import statistics
import time
import warnings

import numpy as np

ROUND_SECONDS = 0.06


def seconds_a_call(function, budget=ROUND_SECONDS):
    """The median over batches of calls, after a warm-up."""
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < budget / 3:
        function()
        calls += 1
    once = (time.perf_counter() - start) / calls
    batch, samples = max(1, int(1e-3 / once)), []
    for _ in range(max(3 if once < 0.2 else 1, int(budget / once / batch))):
        start = time.perf_counter()
        for _ in range(batch):
            function()
        samples.append((time.perf_counter() - start) / batch)
    return statistics.median(samples)


def _as_numpy(result):
    if hasattr(result, "is_floating_point"):  # a tensor
        return (result.float() if result.is_floating_point() else result).numpy()
    return np.asarray(result)


def _serve(connection, threads):
    warnings.simplefilter("ignore")
    ways = []
    while True:
        request = connection.recv()
        if request is None:
            connection.send(min(map(seconds_a_call, ways)))
        else:
            prepare, case = request
            ways = prepare(case, threads)
            connection.send(ways if isinstance(ways, str) else [_as_numpy(way()) for way in ways])


class Worker:
    def __init__(self, threads):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, threads), daemon=True)
        self._process.start()
        theirs.close()

    def _ask(self, request):
        os.kill(self._process.pid, signal.SIGCONT)
        self._connection.send(request)
        answer = self._connection.recv()
        os.kill(self._process.pid, signal.SIGSTOP)
        return answer

    def load(self, prepare, case):
        """The result of each of the engine's ways to compute the case, or why it is left out."""
        return self._ask((prepare, case))

    def time(self):
        return self._ask(None)

    def close(self):
        self._process.kill()
