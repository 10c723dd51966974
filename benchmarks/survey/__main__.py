"""Times every public operation, changing one thing at a time, and lists the worst gaps.

The base is CSR, float32, 100,000 entries and width 50, under `jit` with `auto` kernels. A gap is
our time over the faster of SciPy's and BCOO's; the jax.lax lowering meets BCOO alone. A format's
detour is its time over that of converting to CSR and working there. Results are not checked
here: the tests do that.
"""

import argparse
import functools
import json
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.sparse import BCOO

import jsparse as js

from ..libraries import xla
from . import inputs
from .inputs import VARIATIONS, Operands, Setting
from .operations import OPERATIONS, Function, Operation

Result = dict[str, Any]


def milliseconds(call: Callable[[], Any]) -> tuple[float, float]:
    """The first call's time, and the median once the allocator has settled."""
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < (0.03 if len(times) > 15 else 1):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * times[0], 1e3 * median(times[(len(times) + 1) // 2 :])


def with_gradients(f: Function) -> Function:
    """The gradients to the values and to `x`, of us or of BCOO."""

    def loss(values: Any, x: Any, o: Operands) -> Any:
        ours = isinstance(o.a, js.SparseArray)
        result = f(
            o._replace(a=o.a.with_values(values) if ours else xla.with_data(o.a, values), x=x)
        )
        return (_values(result) ** 2.0).sum()

    return lambda o: jax.grad(loss, (0, 1))(_values(o.a), o.x, o)


def _values(x: Any) -> Any:
    return x.values if isinstance(x, js.SparseArray) else x.data if isinstance(x, BCOO) else x


def in_jax(f: Function, o: Any, s: Setting) -> Result:
    """Times, and the bytes of temporaries: XLA's under `jit`, NumPy's with the result's eagerly."""
    if s.interface == "grad":
        f = with_gradients(f)
    elif s.members > 1:
        f, o = jax.vmap(f), jax.vmap(lambda _, o=o: o)(jnp.arange(s.members))
    compiled = f if s.interface == "eager" else jax.jit(f)
    first, later = milliseconds(lambda: jax.block_until_ready(compiled(o)))
    if s.interface == "eager":
        tracemalloc.start()
        compiled(o)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    else:
        peak = compiled.lower(o).compile().memory_analysis().temp_size_in_bytes
    return {"ms": later, "first ms": first, "peak MB": peak / 1e6}


def peers(operation: Operation, o: Operands, s: Setting) -> dict[str, float]:
    times = {}
    if s.format not in inputs.SCIPY_FORMATS:
        return times
    plain = s.interface in ("jit", "eager") and s.kernels == "auto" and s.dtype != "bfloat16"
    if operation.scipy and plain:
        theirs = inputs.for_scipy(o, s)
        times["SciPy"] = milliseconds(lambda: operation.scipy(theirs))[1]
    # BCOO is far behind on large inputs, and holds an array of entries by width.
    if operation.bcoo and s.format in ("csr", "coo") and s.entries <= Setting().entries:
        times["BCOO"] = in_jax(operation.bcoo, inputs.for_bcoo(o, s), s)["ms"]
    return times


def bound(operation: Operation, o: Operands, s: Setting) -> Function:
    if not operation.is_counted or s.interface == "eager":
        return operation.ours
    return functools.partial(operation.ours, capacity=js.compact(operation.ours(o)).capacity)


def as_csr(o: Operands) -> Operands:
    return o._replace(a=js.unfreeze(o.a).asformat("csr"), b=js.unfreeze(o.b).asformat("csr"))


def measure(name: str, s: Setting) -> Result:
    operation = OPERATIONS[name]
    o = inputs.on_host(s, s.width if operation.has_width else 1)
    with js.kernels(s.kernels), jax.enable_x64(s.dtype == "float64"):
        ours = inputs.for_us(o, s)
        result = in_jax(bound(operation, ours, s), ours, s)
        if times := peers(operation, o, s):
            result["peer"] = min(times, key=times.__getitem__)
            result["gap"] = result["ms"] / min(times.values())
        if s.format != "csr":
            f = bound(operation, as_csr(ours), s)
            result["detour"] = result["ms"] / in_jax(lambda o: f(as_csr(o)), ours, s)["ms"]
    return result


def applies(name: str, s: Setting) -> bool:
    operation, base = OPERATIONS[name], Setting()
    return not (
        name == f"to {s.format}"
        or (name == "from_coords" and s.format != base.format)
        or (operation.is_real and s.dtype == "complex64")
        or (not operation.has_width and s.width != base.width)
        or (operation.multiplies_entries and (s.entries > base.entries or s.pattern != "uniform"))
    )


def table(results: list[Result], key: str, limit: float) -> str:
    """The cases of 100,000 entries or more whose `key` is worst."""
    cases = [r for r in results if key in r and r["entries"] >= Setting().entries]
    over = sum(r[key] > limit for r in cases)
    lines = [
        f"\nThe {key} is above {limit} in {over} of {len(cases)} cases.\n",
        f"| Operation | Setting | ms | {key.title()} | Peer | First call, ms | Peak, MB |",
        "|---|---|---|---|---|---|---|",
    ]
    for r in sorted(cases, key=lambda r: -r[key])[:20]:
        figures = f"{r['ms']:.2f} | {r[key]:.1f} | {r.get('peer', '')} | {r['first ms']:.0f}"
        lines.append(f"| {r['operation']} | {r['setting']} | {figures} | {r['peak MB']:.1f} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
    parser.add_argument("--only", default=",".join(OPERATIONS), help="operations")
    parser.add_argument("--vary", default=",".join(VARIATIONS), help="or values, such as bsr")
    parser.add_argument("--json", type=Path, help="save every figure")
    args = parser.parse_args()
    wanted = args.vary.split(",")
    changes = {"base": {}} | {
        str(value): {key: value}
        for key, values in VARIATIONS.items()
        for value in values
        if key in wanted or str(value) in wanted
    }
    results, values = [], jnp.ones(Setting().entries)
    floor = in_jax(lambda x: 2 * x, values, Setting())["ms"]
    print(f"For scale, doubling {len(values):,} numbers under jit takes {floor:.3f} ms.")
    for name in args.only.split(","):
        print(f"{name}, ms (gap) [detour]:", end="")
        for label, change in changes.items():
            if applies(name, s := Setting(**change)):
                r = {"operation": name, "setting": label, "entries": s.entries} | measure(name, s)
                results.append(r)
                gap = f" ({r['gap']:.1f})" if "gap" in r else ""
                detour = f" [{r['detour']:.1f}]" if "detour" in r else ""
                print(f" {label} {r['ms']:.2f}{gap}{detour}", end=";", flush=True)
        print()
        jax.clear_caches()
        if args.json:
            args.json.write_text(json.dumps(results, indent=1))
    print(table(results, "gap", 1), table(results, "detour", 3), sep="\n")


if __name__ == "__main__":
    main()
