"""Measure what is not a ratio to a peer: memory, scaling, start-up and compilation."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import matmul
from pathlib import Path
from statistics import median
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp

import jsparse as js

from . import generate, report
from .case import Call
from .data import dense, weighted
from .libraries import xla
from .measure import check, clock, turn

Lines = Iterator[tuple[str, str, str]]  # What is measured, the figure, and its target.
WIDTH = 64

IMPORT = """
import time, jax
start = time.perf_counter()
import jsparse
print(time.perf_counter() - start)
"""
FIRST_PRODUCT = """
import time, jax, jsparse as js
from benchmarks import data, generate
a = js.asarray(data.weighted(generate.power_law(2)), "csr")
x = jax.device_put(data.dense(a.shape[1], 64))
start = time.perf_counter()
jax.jit(lambda a, x: a @ x)(a, x).block_until_ready()
print(time.perf_counter() - start)
"""


def seconds(call: Call) -> float:
    call.finish()
    return median(turn(call, 0.2))


def in_new_process(code: str, **env: str) -> float:
    command, root = [sys.executable, "-c", code], Path(__file__).parent.parent
    return float(
        subprocess.check_output(
            command, cwd=root, env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | env
        )
    )


def memory(f: Callable, *args: Any) -> tuple[int, int]:
    """Bytes of XLA's temporaries, and of operands plus result."""
    m: Any = jax.jit(f, keep_unused=True).lower(*args).compile().memory_analysis()
    return m.temp_size_in_bytes, m.argument_size_in_bytes + m.output_size_in_bytes


def temporaries() -> Lines:
    def sddmm(a: Any, x: jax.Array) -> jax.Array:
        return js.sddmm(a, x, x.T).values

    def gradient(f: Callable) -> Callable:
        def run(a: Any, x: jax.Array, g: jax.Array) -> tuple:
            return xla.with_gradients(lambda v, x: f(a.with_values(v), x), g, a.values, x)

        return run

    a = xla.ours(weighted(generate.power_law(1)))
    x = dense(a.shape[1], WIDTH)
    for name, f, g in [("SpMM", matmul, x), ("SDDMM", sddmm, a.values)]:
        tasks: dict[str, tuple] = {
            name: (f, a, x),
            f"{name} with gradients": (gradient(f), a, x, g),
        }
        for what, task in tasks.items():
            figures = []
            for kernels in ("auto", "portable"):
                with js.kernels(kernels):
                    temporary, operands = memory(*task)
                figures.append(f"{temporary / operands:.2f} {kernels}")
            yield f"Temporaries over operands plus result: {what}", ", ".join(figures), "1"


def scaling() -> Lines:
    """Both sizes exceed the caches, so the ratio is the algorithm's."""
    figures = []
    for scale in (0.6, 6):
        a = weighted(generate.road(scale))
        args = matmul, xla.ours(a), dense(a.shape[1], WIDTH)
        figures.append(np.array([seconds(xla.jitted(*args)), sum(memory(*args))]) / a.nnz)
    slower, larger = 10 * figures[1] / figures[0]
    yield "Ten times the entries: SpMM time", f"{slower:.1f} times", "15"
    yield "Ten times the entries: SpMM memory", f"{larger:.1f} times", "11"


def padding() -> Lines:
    a = weighted(generate.pruned(0.05))
    x, times = dense(32, a.shape[1], WIDTH), []
    for capacity in (a.nnz, 10 * a.nnz):
        batch = js.stack([xla.ours(a).asformat("csr", capacity=capacity)] * len(x))
        assert batch.capacity == capacity
        call = xla.jitted(jax.vmap(matmul), batch, x)
        check(call.run()[-1], a @ x[-1])
        times.append(seconds(call))
    yield "SpMM on a batch filled to a tenth, over a full one", f"{times[1] / times[0]:.2f}", "1"


def eager() -> Lines:
    def finished(f: Callable, a: Any) -> Any:
        return jax.block_until_ready(f(a))

    small = weighted(sp.random_array((32, 32), density=0.1, rng=0))
    x = jax.device_put(dense(32, 8))
    for name, f in {"a @ x": lambda a: a @ x, "a * 2": lambda a: a * 2}.items():
        ours, plain = (
            seconds(Call(partial(finished, f, a)))
            for a in (xla.ours(small), jax.device_put(small.toarray()))
        )
        yield f"Eager `{name}` over dense", f"{ours / plain:.2f} ({1e6 * ours:.0f} µs)", "2"


def startup() -> Lines:
    imported = median(in_new_process(IMPORT) for _ in range(3))
    yield "`import jsparse` after `import jax`", f"{imported:.3f} s", "0.15 s"
    with tempfile.TemporaryDirectory() as cache:
        for when, target in [("with an empty cache", "3 s"), ("in a later process", "1 s")]:
            first = in_new_process(FIRST_PRODUCT, JSPARSE_CACHE_DIR=cache)
            yield f"First large product {when}", f"{first:.2f} s", target


def loading() -> Lines:
    rng, graphs = np.random.default_rng(0), []
    for n in rng.integers(8, 65, 1000).tolist():
        count = rng.integers(2 * n, 5 * n)
        graphs.append((tuple(rng.integers(n, size=(2, count))), dense(int(count)), (n, n)))

    def load() -> None:
        jax.block_until_ready(js.stack([js.from_coords(*g) for g in graphs], shape=(64, 64)))

    yield "1,000 small graphs, built and stacked", f"{clock(load):.2f} s", "1 s"


def frozen() -> Lines:
    def first_call(a: Any) -> float:
        return clock(lambda: jax.jit(lambda a, x: a @ x)(a, x).block_until_ready())

    source = weighted(generate.power_law(8.4))
    a, x = xla.ours(source), jax.device_put(dense(source.shape[1], 8))
    first_call(a)  # Loads the kernel, which is no part of either figure.
    jax.clear_caches()
    plain, start = first_call(a), time.perf_counter()
    a = js.freeze(a)
    freezing, planned = time.perf_counter() - start, first_call(a)
    jax.clear_caches()
    again = first_call(a)
    yield (
        f"First SpMM with a frozen pattern of {source.nnz / 1e6:.1f} million entries",
        f"{planned:.2f} s after {freezing:.2f} s in `freeze`; {again:.2f} s compiled anew",
        f"twice {plain:.2f} s, plus the plan",
    )


def bandwidth() -> Lines:
    source = np.array_split(dense(1 << 27), os.cpu_count() or 1)
    target, size = [part.copy() for part in source], sum(part.nbytes for part in source)
    with ThreadPoolExecutor(len(source)) as pool:
        read = seconds(Call(lambda: list(pool.map(np.max, source))))
        copy = seconds(Call(lambda: list(pool.map(np.copyto, target, source))))
    yield "Memory bandwidth, all cores: reading", f"{size / read / 1e9:.0f} GB/s", "-"
    yield "Memory bandwidth, all cores: copying (both ways)", f"{2e-9 * size / copy:.0f} GB/s", "-"
    # The least traffic there can be: each buffer is read or written once. None fits a cache.
    for name, make, scale in [("grid", generate.road, 8), ("power law", generate.power_law, 16)]:
        a = xla.ours(weighted(make(scale)))
        for product, width in [("SpMV", ()), ("SpMM at width 64", (64,))]:
            x = dense(a.shape[1], *width)
            rate = 1e-9 * (a.nbytes + 2 * x.nbytes) / seconds(xla.jitted(matmul, a, x))
            yield (
                f"{product}, {name} of {a.capacity / 1e6:.1f} million entries",
                f"{rate:.0f} GB/s",
                "-",
            )


COSTS = {
    f.__name__: f
    for f in (temporaries, scaling, padding, eager, startup, loading, frozen, bandwidth)
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.costs", description=__doc__)
    parser.add_argument("--only", default=",".join(COSTS), help="any of %(default)s")
    names = parser.parse_args().only.split(",")
    if unknown := set(names) - set(COSTS):
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(COSTS)}")
    print("| Cost | Measured | Target, at most |\n|---|---|---|")
    for name in names:
        for line in COSTS[name]():
            print("| " + " | ".join(line) + " |", flush=True)
    print("\n{hardware}.\n{versions}.".format(**report.machine()))


if __name__ == "__main__":
    main()
