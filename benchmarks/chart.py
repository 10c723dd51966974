"""Draw saved results: a dot per case, a bar for the geometric mean and a tick for the target."""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from matplotlib.figure import Figure

from . import report


def draw(run: dict[str, Any]) -> Figure:
    rows = report.by_row([r for r in run["results"] if report.ratio(r)])
    if not rows:
        raise SystemExit("No case has times for both jsparse and a peer, so there is no ratio.")
    figure = Figure(figsize=(8, 1.6 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for y, results in enumerate(rows.values()):
        ratios = [value for r in results if (value := report.ratio(r))]
        mean = geometric_mean(ratios)
        color = "#9cc3e6" if mean >= 1 else "#f0b49a"
        axes.barh(y, mean - 1, left=1, height=0.65, color=color)
        axes.plot(ratios, [y] * len(ratios), ".", color="#1f3b57", alpha=0.6)
        if target := results[0]["target"]:
            axes.plot(target, y, "|", color="#c0392b", markersize=15, markeredgewidth=2)
        axes.text(1.01, y, f"{mean:.2f}×", va="center", transform=axes.get_yaxis_transform())
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:.3g}×")
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Fastest peer's time over ours (bar: geometric mean, dot: case, tick: target)")
    reused = "; the peers' times are from an earlier run" if run["reused"] else ""
    axes.set_title(f"{run['hardware']}\n{run['setting']}{reused}", fontsize="medium")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path, help="from python -m benchmarks --json")
    parser.add_argument("output", type=Path, help="an .svg or .png file")
    args = parser.parse_args()
    draw(json.loads(args.results.read_text())).savefig(args.output)


if __name__ == "__main__":
    main()
