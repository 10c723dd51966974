"""Time reading a Matrix Market file into CSR, beside SciPy's `mmread(...).tocsr()`."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp

import jsparse as js

from .measure import check


def compare(path: Path, rounds: int) -> str:
    """The medians of interleaved rounds, as the cells of a table row."""
    readers: list[Callable[[], Any]] = [
        lambda: js.load(path, "csr").block_until_ready(),
        lambda: scipy.io.mmread(path, spmatrix=False).tocsr(),
    ]
    a, m = (read() for read in readers)
    check((a.positions[1], a.coordinates[1], a.values), (m.indptr, m.indices, m.data))
    times: list[list[tuple[float, float]]] = [[], []]
    for _ in range(rounds):
        for read, taken in zip(readers, times):
            wall, cpu = time.perf_counter(), time.process_time()
            read()
            taken.append((time.perf_counter() - wall, time.process_time() - cpu))
    ours, theirs = ([median(column) for column in zip(*taken)] for taken in times)
    return " | ".join(f"{x * 1e3:.0f} | {y * 1e3:.0f} | {x / y:.2f}" for x, y in zip(ours, theirs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="by default, generated ones")
    parser.add_argument("--entries", type=int, default=3_000_000)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    print("| file | ours, ms | SciPy, ms | ratio | ours, CPU ms | SciPy, CPU ms | ratio |")
    print("|---" * 7 + "|")
    for path in args.files:
        print(f"| {path.name} | {compare(path, args.rounds)} |")
    if args.files:
        return
    n = max(args.entries // 10, 100)
    m = sp.random_array((n, n), density=args.entries / n**2, rng=np.random.default_rng(0))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "generated.mtx")
        for name, matrix, field in (
            ("real, shuffled", m, "real"),
            ("real, by columns", m.tocsc(), "real"),
            ("real, by rows", m.tocsr(), "real"),
            ("pattern, by columns", m.tocsc(), "pattern"),
        ):
            scipy.io.mmwrite(path, matrix, field=field)
            print(f"| {name} | {compare(path, args.rounds)} |", flush=True)


if __name__ == "__main__":
    main()
