"""Check a case's contestants, then time them in interleaved rounds."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import jax
import numpy as np

from .case import OURS, Call, Case, Skip, library

TURN = 0.012  # Seconds of back-to-back calls that a contestant gets in one round.
QUEUED = 20  # Calls that a GPU is given at a time, as in a training loop.
BUDGET = 0.5  # Seconds after which a contestant takes no further round.
TOLERANCE = 5e-3  # Of an element's size plus the typical size: long float32 sums differ by order.


def check(result: Any, expected: Any) -> None:
    """Raise unless every element agrees: integers exactly, floats within the tolerance."""
    for got, want in zip(jax.tree.leaves(result), jax.tree.leaves(expected), strict=True):
        got, want = np.asarray(got), np.asarray(want)
        if got.shape != want.shape:
            raise ValueError(f"wrong result: shape {got.shape}, expected {want.shape}")
        got, want = got.reshape(-1), want.reshape(-1)
        tolerance = TOLERANCE if want.dtype.kind == "f" else 0
        typical = np.sqrt(np.mean(np.square(want[:: want.size // 100_000 | 1], dtype=float)))
        for start in range(0, want.size, 1 << 16):
            g, w = got[start : start + (1 << 16)], want[start : start + (1 << 16)]
            close = np.abs(g - w) <= tolerance * (np.abs(w) + float(typical))
            if not close.all():
                i = close.argmin()
                raise ValueError(f"wrong result: element {start + i} is {g[i]}, expected {w[i]}")


def settle() -> None:
    """Wait until the last library's threads have stopped spinning."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.005)  # Longer than a scheduler tick, when other threads' time is counted.
        if time.process_time() - used < 0.001:
            return


def others_seconds() -> float:
    """CPU time that other processes have used, where Linux reports it."""
    stat = Path("/proc/stat")
    if not stat.exists():
        return 0
    user, nice, system = map(int, stat.read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK") - time.process_time()


def clock(run: Callable[..., Any], *args: Any) -> float:
    start = time.perf_counter()
    run(*args)
    return time.perf_counter() - start


def turn(call: Call, seconds: float = TURN) -> list[float]:
    """The times of back-to-back calls. A short first call only wakes threads and fills caches."""
    settle()
    first = clock(call.finish)
    if first > 4 * seconds:
        return [first]
    runs = 1 if jax.default_backend() == "cpu" else min(int(seconds / first) + 1, QUEUED)
    end, times = time.perf_counter() + seconds, [clock(call.finish, runs) / runs]
    while time.perf_counter() < end:
        times.append(clock(call.finish, runs) / runs)
    return times


def measure(case: Case, names: list[str], rounds: int) -> tuple[dict[str, float], dict[str, str]]:
    """Median milliseconds per operation by contestant, and the reason for each that has none."""
    expected, calls, notes = case.reference(), dict[str, Call](), {}
    for name in names:
        try:
            call = case.contestants[name]()
            check(call.read(call.run()), expected)
            calls[name] = call
        except Skip as reason:
            notes[name] = f"skipped: {reason}"
        except Exception as error:
            notes[name] = f"{type(error).__name__}: {error}".splitlines()[0][:200]
    del expected

    samples: dict[str, list[float]] = {name: [] for name in calls}
    running = list(calls)
    for _ in range(rounds):
        for name in running:
            samples[name] += turn(calls[name])
        best = min((median(samples[n]) for n in calls if library(n) != OURS), default=np.inf)
        # A slow peer far behind the fastest cannot change the ratio, so one round is enough.
        behind = [n for n in running if n != OURS and min(samples[n]) > max(3 * best, TURN)]
        running = [n for n in running[::-1] if n not in behind and sum(samples[n]) < BUDGET]
    return {n: 1e3 * median(samples[n]) / calls[n].operations for n in calls}, notes
