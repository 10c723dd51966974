"""Results as text. A result is a dict of `row`, `case`, `target`, `ms`, `notes` and `busy`."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import jax

from .case import OURS, library

Result = dict[str, Any]
PACKAGES = "jsparse jax numba numpy scipy torch mkl python-graphblas sparse torch-geometric"


def machine() -> dict[str, str]:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    hardware = f"{cores} cores of {model[1] if model else platform.processor()}"
    if jax.default_backend() != "cpu":
        hardware = f"{jax.devices()[0].device_kind}, {hardware}"
    names = PACKAGES.split() + ["cupy-cuda12x", "cupy-cuda13x"]
    versions = [f"{n} {d.version}" for n in names for d in list(metadata.distributions(name=n))[:1]]
    return {
        "hardware": f"{hardware} ({platform.system()} {platform.machine()})",
        "versions": ", ".join([f"Python {platform.python_version()}", *versions]),
    }


def peer_times(result: Result) -> dict[str, float]:
    return {name: ms for name, ms in result["ms"].items() if library(name) != OURS}


def ratio(result: Result) -> float | None:
    """The fastest peer's time over ours."""
    peers = peer_times(result)
    return min(peers.values()) / result["ms"][OURS] if peers and OURS in result["ms"] else None


def by_row(results: list[Result]) -> dict[str, list[Result]]:
    return {r["row"]: [s for s in results if s["row"] == r["row"]] for r in results}


def line(label: str, cells: dict[str, str]) -> str:
    return f"{label:<46}" + "".join(f"  {cell:>{max(9, len(n))}}" for n, cell in cells.items())


def heading(row: str, names: list[str]) -> str:
    return "\n" + line(f"{row} (ms)", {name: name for name in [*names, "ratio"]})


def case_line(result: Result, names: list[str]) -> str:
    cells = {n: f"{result['ms'][n]:.3f}" if n in result["ms"] else "-" for n in names}
    cells["ratio"] = f"{value:.2f}" if (value := ratio(result)) else "-"
    notes = [f"\n    {name}: {note}" for name, note in result["notes"].items()]
    return line(result["case"], cells) + "  busy" * result["busy"] + "".join(notes)


def _against_one(peer: str, results: list[Result]) -> str:
    """A library's name, and the mean ratio against it alone."""
    kept = ({n: t for n, t in r["ms"].items() if library(n) in (OURS, peer)} for r in results)
    ratios = [value for ms in kept if (value := ratio({"ms": ms}))]
    return f"{peer} {geometric_mean(ratios):.2f}" if ratios else peer


def _summary_line(row: str, results: list[Result], against: str | None = None) -> str:
    """Ours against the fastest peer, or against one of our own variants."""
    target = results[0]["target"]
    if against:
        ratios = {
            r["case"]: r["ms"][against] / r["ms"][OURS]
            for r in results
            if {OURS, against} <= set(r["ms"])
        }
        peers, target = [against], None
    else:
        libraries = sorted({library(name) for r in results for name in peer_times(r)})
        peers = [_against_one(name, results) for name in libraries]
        ratios = {r["case"]: value for r in results if (value := ratio(r))}
    mean = worst = "-"
    if ratios:
        case = min(ratios, key=ratios.__getitem__)
        mean, worst = f"**{geometric_mean(ratios.values()):.2f}**", f"{ratios[case]:.2f} ({case})"
    cells = [row, mean, target or "-", worst, f"{len(ratios)} of {len(results)}", ", ".join(peers)]
    return "| " + " | ".join(map(str, cells)) + " |"


def summary(run: dict[str, Any]) -> str:
    lines = [
        "| Operation | Geometric mean | Target | Worst case | Cases | Against |",
        "|---|---|---|---|---|---|",
    ]
    for row, results in by_row(run["results"]).items():
        variants = sorted({n for r in results for n in r["ms"] if n.startswith(f"{OURS}/")})
        lines += [_summary_line(row, results, against) for against in [None, *variants]]
    lines += ["", "A ratio is the fastest peer's time over ours, in float32."]
    if busy := sum(r["busy"] for r in run["results"]):
        lines += [f"**Unreliable: other processes were busy during {busy} of the cases.**"]
    if run["reused"]:
        lines += [f"**Not one run: the peers' times are reused from `{run['reused']}`.**"]
    lines += [f"`{run['command']}` on {run['hardware']}.", f"{run['versions']}."]
    return "\n".join(lines)
