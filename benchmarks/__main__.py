"""Run jsparse beside its peers, check every result and print the ratios."""

import argparse
import json
import os
import shlex
import sys
import time
import warnings
from pathlib import Path
from typing import Any

from .case import OURS, Case, Row, library
from .data import Inputs

CPU_PEERS = ("mkl", "scipy", "graphblas", "pydata")
GPU_PEERS = ("torch", "replay", "cupy", "pyg", "bcoo", "bcsr", "segment")


def parser() -> argparse.ArgumentParser:
    def names(text: str) -> tuple[str, ...]:
        return tuple(text.split(","))

    p = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = p.add_argument
    add("--data", type=Path, metavar="FOLDER", help="matrices, or matrices/, graphs/ and tensors/")
    add("--only", type=names, default=(), metavar="ROWS", help="such as spmm,sddmm")
    add("--matrices", type=names, default=(), metavar="NAMES")
    add("--widths", type=lambda text: tuple(map(int, names(text))), default=())
    add("--peers", type=names, default=(), help="any of " + ",".join(CPU_PEERS + GPU_PEERS))
    add("--kernels", choices=["auto", "portable"], default="auto")
    add("--device", choices=["cpu", "gpu"], default="cpu")
    add("--json", type=Path, metavar="FILE", help="save the results")
    add("--reuse", type=Path, metavar="FILE", help="time only ours, against saved peer times")
    add("--quick", action="store_true", help="one round, width 64, small generated inputs")
    return p


def configure(args: argparse.Namespace) -> None:
    """Settings that the libraries read when they are imported."""
    os.environ["JSPARSE_KERNELS"] = args.kernels
    os.environ["JAX_PLATFORMS"] = "cuda,cpu" if args.device == "gpu" else "cpu"
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Peers share the GPU.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Huge pages for torch, as NumPy has.
    warnings.filterwarnings("ignore", "Sparse (CSR|BSR|invariant)")


def contestants(row: Row, case: Case, args: argparse.Namespace) -> list[str]:
    peers: tuple[str, ...]
    if args.reuse:
        peers = ()
    elif args.peers:
        peers = args.peers
    elif args.kernels == "portable":
        peers = ("bcoo",) if "bcoo" in case.contestants else ("segment",)
    else:
        peers = GPU_PEERS if args.device == "gpu" else row.peers
    return [name for name in case.contestants if library(name) in (OURS, *peers)]


def target(row: Row, args: argparse.Namespace) -> float | None:
    if args.device == "gpu":
        return row.gpu_target
    return 2 if args.kernels == "portable" else row.target


def main() -> int:
    args = parser().parse_args()
    configure(args)
    from . import measure, report
    from .rows import ROWS

    for given, known in [(args.only, tuple(ROWS)), (args.peers, CPU_PEERS + GPU_PEERS)]:
        if unknown := set(given) - set(known):
            parser().error(f"{', '.join(unknown)} is not one of {', '.join(known)}")
    run: dict[str, Any] = {
        **report.machine(),
        "command": shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]]),
        "setting": f"{args.device}, {args.kernels} kernels" + ", quick" * args.quick,
        "reused": args.reuse and str(args.reuse),
        "results": [],
    }
    saved, disturbed = {}, set()
    if args.reuse:
        earlier = json.loads(args.reuse.read_text())
        if earlier["setting"] != run["setting"]:
            parser().error(f"{args.reuse} is for {earlier['setting']}, not {run['setting']}")
        if args.json and args.json.resolve() == args.reuse.resolve():
            parser().error("--json would overwrite the reused times; name another file")
        saved = {(r["row"], r["case"]): report.peer_times(r) for r in earlier["results"]}
        disturbed = {(r["row"], r["case"]) for r in earlier["results"] if r["busy"]}
        print(f"The peers' times are reused from {args.reuse}.")

    widths = args.widths or ((64,) if args.quick else ())
    scale = 0.05 if args.quick else 8 if args.device == "gpu" else 1
    inputs = Inputs(args.data, args.matrices, widths, scale)
    for row in (ROWS[name] for name in args.only or ROWS):
        shown: list[str] = []
        for case in row.cases(inputs):
            names, reused = contestants(row, case, args), saved.get((row.name, case.label), {})
            if not shown or not {*names, *reused} <= set(shown):
                shown = [*names, *reused]
                print(report.heading(row.name, shown))
            start, others = time.perf_counter(), measure.others_seconds()
            ms, notes = measure.measure(case, names, rounds=1 if args.quick else 4)
            result = {"row": row.name, "case": case.label, "target": target(row, args)}
            # OpenMP peers lose far more than their share to a process that takes a core.
            busy = measure.others_seconds() - others > 0.05 + 0.2 * (time.perf_counter() - start)
            busy |= (row.name, case.label) in disturbed
            run["results"].append(result | {"ms": ms | reused, "notes": notes, "busy": busy})
            print(report.case_line(run["results"][-1], shown), flush=True)
            if args.json:
                args.json.write_text(json.dumps(run, indent=1))
    print("\n" + report.summary(run))
    if failed := sum(library(name) == OURS for r in run["results"] for name in r["notes"]):
        print(f"\njsparse failed {failed} times; see the notes above.", file=sys.stderr)
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
