"""Times every public operation, changing one thing at a time, and lists the worst gaps.

The base is CSR, float32, 100,000 entries and width 50, under `jit` with `auto` kernels. A gap is
our time over SciPy's for the same work; for an operation that SciPy lacks, or under `vmap` or
`grad`, it is over our own base. Results are not checked here: the tests do that.

    python -m benchmarks.survey [--only matmul,add] [--vary format,interface] [--json FILE]
"""

import argparse
import json
import time
from collections.abc import Callable
from statistics import median
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

import jsparse as js


class Operands(NamedTuple):
    a: Any
    b: Any
    x: Any  # A row for each column of `a`.
    u: Any  # A row for each row.
    rows: Any
    columns: Any


def _square(o: Operands) -> Any:
    return js.matmul(o.a, o.b.mT, capacity=40 * o.a.capacity)


# Ours, and SciPy's where it has the operation.
OPERATIONS: dict[str, tuple[Callable, Callable | bool | None]] = {
    "matvec": (lambda o: o.a @ o.x[:, 0], True),
    "matmul": (lambda o: o.a @ o.x, True),
    "rmatmul": (lambda o: o.u.T @ o.a, True),
    "sddmm": (lambda o: js.sddmm(o.a, o.u, o.x.T), None),
    "max product": (lambda o: js.matmul(o.a, o.x, reduce="max"), None),
    "sparse product": (_square, lambda o: (o.a @ o.b.T).sorted_indices()),
    "einsum": (lambda o: js.einsum("ij,ik,jk->k", o.a, o.u, o.x), None),
    "attention": (lambda o: js.attention(o.u, o.x, o.x, o.a), None),
    "softmax": (lambda o: js.softmax(o.a), None),
    "add": (lambda o: o.a + o.b, True),
    "multiply": (lambda o: o.a * o.b, True),
    "maximum": (lambda o: js.maximum(o.a, o.b), lambda o: o.a.maximum(o.b)),
    "scale": (lambda o: o.a * o.u[:, :1], True),
    "map": (lambda o: o.a.map(jnp.tanh), lambda o: o.a.tanh()),
    "sum rows": (lambda o: o.a.sum(1), True),
    "sum columns": (lambda o: o.a.sum(0), True),
    "max": (lambda o: o.a.max(1), True),
    "argmax": (lambda o: o.a.argmax(1), True),
    "to csc": (lambda o: o.a.asformat("csc"), True),
    "to coo": (lambda o: o.a.asformat("coo"), True),
    "reshape": (
        lambda o: o.a.reshape(o.a.shape[0] // 2, -1),
        lambda o: o.a.reshape(o.a.shape[0] // 2, -1).tocsr(),
    ),
    "concatenate": (lambda o: js.concatenate([o.a, o.b], 1), lambda o: sp.hstack([o.a, o.b])),
    "row gather": (
        lambda o: o.a.at[o.rows[:64]].get(capacity=256 * o.a.capacity // len(o.a)),
        lambda o: o.a[o.rows[:64]],
    ),
    "window": (lambda o: o.a[2:-2, 2:-2], True),
    "look-up": (lambda o: o.a[o.rows, o.columns], True),
    "update": (
        lambda o: o.a.at[o.rows, o.columns].add(1),
        lambda o: (
            o.a + sp.csr_array((np.ones(len(o.rows), o.a.dtype), (o.rows, o.columns)), o.a.shape)
        ),
    ),
    "diagonal": (lambda o: o.a.diagonal(), True),
    "tril": (lambda o: js.tril(o.a), lambda o: sp.tril(o.a, format="csr")),
    "select": (lambda o: js.select(o.a, lambda v: abs(v) > 0.5), lambda o: o.a * (abs(o.a) > 0.5)),
    "top_k": (lambda o: js.top_k(o.a, 3), None),
}


class Setting(NamedTuple):
    format: str = "csr"
    interface: str = "jit"
    kernels: str = "auto"
    dtype: str = "float32"
    entries: int = 100_000
    pattern: str = "uniform"
    width: int = 50


VARIATIONS: dict[str, list[Any]] = {
    "format": ["csc", "coo", "dcsr", "bsr", "loose", "view", "frozen"],
    "interface": ["eager", "grad", "vmap over 2", "vmap over 2000"],
    "kernels": ["portable"],
    "dtype": ["float64", "bfloat16", "complex64"],
    "entries": [100, 10_000_000],
    "pattern": ["hubs", "wide", "hypersparse"],
    "width": [3, 300],
}
USES_WIDTH = ("matmul", "rmatmul", "sddmm", "max product", "einsum", "attention")


def matrix(s: Setting, entries: int, seed: int) -> sp.csr_array:
    rng, n = np.random.default_rng(seed), 4 * max(entries // 64, 4)
    shape = {"wide": (n // 50 * 2, 25 * n), "hypersparse": (50 * n, 50 * n)}.get(s.pattern, (n, n))
    rows, columns = (rng.random(entries) for _ in shape)
    coords = [
        (x ** (4 if s.pattern == "hubs" else 1) * n).astype(np.int32)
        for x, n in zip((rows, columns), shape)
    ]
    m = sp.csr_array((rng.random(entries), coords), shape)
    if s.format == "bsr":  # As many elements, in full blocks.
        m = sp.kron(m[: shape[0] // 4, : shape[1] // 2], np.ones((4, 2)), "csr")
    return m.astype("float32" if s.dtype == "bfloat16" else s.dtype)


def ours(m: sp.csr_array, s: Setting) -> js.SparseArray:
    formats = {
        "bsr": js.bsr(4, 2),
        "loose": "(i, j) -> (i : dense, j : loose_compressed)",
        "view": "csr",
        "frozen": "csr",
    }
    if s.format == "view":
        return js.slice(js.asarray(sp.vstack([m[:3], m], "csr")), (3, 0), m.shape)
    a = js.asarray(m, formats.get(s.format, s.format), dtype=s.dtype)
    return js.freeze(a) if s.format == "frozen" else a


def milliseconds(call: Callable[[], Any], clock: Callable[[], float]) -> tuple[float, float]:
    """The first call's time, and the median of later ones."""
    times: list[float] = []
    while len(times) < 3 or (sum(times[1:]) < 0.03 and len(times) < 200):
        start = clock()
        call()
        times.append(clock() - start)
    return 1e3 * times[0], 1e3 * median(times[1:])


def measure(name: str, s: Setting, clock: Callable[[], float]) -> dict[str, Any]:
    operation, peer = OPERATIONS[name]
    members = int(s.interface.split()[-1]) if s.interface.startswith("vmap") else 1
    a, b = (matrix(s, s.entries // members, seed) for seed in (0, 1))
    rng = np.random.default_rng(2)
    width = s.width if name in USES_WIDTH else 1
    x, u = (rng.random((n, width), np.float32).astype(a.dtype) for n in reversed(a.shape))
    places = [rng.integers(n, size=max(a.nnz // 10, 1), dtype=np.int32) for n in a.shape]
    o = Operands(
        ours(a, s),
        ours(b, s),
        jnp.asarray(x, s.dtype),
        jnp.asarray(u, s.dtype),
        *map(jnp.asarray, places),
    )
    f = operation
    if s.interface == "grad":

        def f(o: Operands) -> Any:
            def loss(values: Any, x: Any) -> Any:
                result = operation(o._replace(a=o.a.with_values(values), x=x))
                return (getattr(result, "values", result) ** 2.0).sum()

            return jax.grad(loss, (0, 1))(o.a.values, o.x)

    elif members > 1:
        f, o = (
            jax.vmap(operation),
            jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (members, *leaf.shape)), o),
        )
    compiled = f if s.interface == "eager" else jax.jit(f)
    first, later = milliseconds(lambda: jax.block_until_ready(compiled(o)), clock)
    found = {"operation": name, "ms": later, "first ms": first}
    if s.interface != "eager":
        found["temporary bytes"] = compiled.lower(o).compile().memory_analysis().temp_size_in_bytes
    if peer and members == 1 and s.interface != "grad":
        theirs = Operands(
            *(
                m.asformat(s.format)
                if s.format in ("csc", "bsr")
                and name not in ("window", "row gather", "look-up", "argmax")
                else m
                for m in (a, b)
            ),
            x,
            u,
            *places,
        )
        if name != f"to {s.format}":
            found["scipy ms"] = milliseconds(
                lambda: (operation if peer is True else peer)(theirs), clock
            )[1]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", default=",".join(OPERATIONS), help="operations")
    parser.add_argument("--vary", default=",".join(VARIATIONS))
    parser.add_argument("--json", help="save every figure, with first-call times and temporaries")
    parser.add_argument(
        "--cpu-time", action="store_true", help="for a busy machine; pin to one core"
    )
    args = parser.parse_args()
    changes = [{}] + [
        {key: value} for key in filter(None, args.vary.split(",")) for value in VARIATIONS[key]
    ]
    results = []
    for name in args.only.split(","):
        print(f"{name}, ms (over SciPy):", end="")
        base = None
        for change in changes:
            s, label = Setting(**change), " ".join(map(str, change.values())) or "base"
            unordered = s.dtype == "complex64" and ("max" in name or name == "attention")
            too_large = name == "sparse product" and (s.entries > 10**6 or s.pattern == "hubs")
            if unordered or too_large or ("width" in change and name not in USES_WIDTH):
                continue
            with js.kernels(s.kernels), jax.enable_x64(s.dtype == "float64"):
                found = measure(name, s, time.process_time if args.cpu_time else time.perf_counter)
            base = base or found
            comparable = (
                s.entries >= Setting().entries
                and s.kernels == "auto"
                and ("scipy ms" in found or not {"entries", "width", "pattern"} & set(change))
            )
            gap = found["ms"] / found.get("scipy ms", base["ms"])
            results.append(found | {"setting": label, "gap": gap if comparable else None})
            print(
                f" {label} {found['ms']:.2f}" + f" ({gap:.1f})" * ("scipy ms" in found),
                end=";",
                flush=True,
            )
        print()
        jax.clear_caches()
    print("\n| Operation | Setting | ms | Gap | Over | First call, ms |\n|---|---|---|---|---|---|")
    for r in sorted((r for r in results if r["gap"]), key=lambda r: -r["gap"])[:20]:
        over = "SciPy" if "scipy ms" in r else "our base"
        print(
            f"| {r['operation']} | {r['setting']} | {r['ms']:.2f} | {r['gap']:.1f} | {over} "
            f"| {r['first ms']:.0f} |"
        )
    if args.json:
        with open(args.json, "w") as file:
            json.dump(results, file, indent=1)


if __name__ == "__main__":
    main()
