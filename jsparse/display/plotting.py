"""`spy`: the pattern on matplotlib axes."""

import math
from typing import Any

import numpy as np

from jsparse.display import facts
from jsparse.display.raster import COLOUR, count_cells, plane, plane_shape, shades
from jsparse.interop.host import checked_on_host
from jsparse.storage import SparseArray


def spy(
    a: SparseArray,
    ax: Any = None,
    *,
    color: Any = COLOUR,
    resolution: int = 256,
    max_members: int = 16,
) -> Any:
    """Draws where `a` stores entries, stored zeros included. Needs matplotlib.

    A larger array is drawn in cells, the fuller the stronger in colour. Of more than two sparse
    axes, the first two are drawn and the others summed over.

    Args:
        a: A concrete array.
        ax: The axes to draw on; by default those of a new figure. For a batch, a sequence of axes
            takes a member each, and a single one all members overlaid.
        color: A matplotlib colour.
        resolution: The most cells along a side.
        max_members: How many members of a batch a new figure shows.

    Returns:
        The axes; for a batch drawn member by member, an array of them.

    Example:
        >>> from matplotlib.figure import Figure
        >>> print(js.spy(js.eye(3), Figure().subplots()).images[0].get_array())
        [[1. 0. 0.]
         [0. 1. 0.]
         [0. 0. 1.]]
    """
    try:
        from matplotlib.colors import ListedColormap, to_rgb
    except ImportError as error:
        raise ImportError("spy needs matplotlib: pip install matplotlib") from error

    a = checked_on_host(a, "spy")
    total = math.prod(a.batch_shape)
    if min(total, resolution, max_members) < 1:
        raise ValueError(
            f"spy needs a member, and resolution= and max_members= of 1 or more, but has {total}, "
            f"{resolution} and {max_members}."
        )
    colours = ListedColormap([(*to_rgb(color), alpha) for alpha in np.linspace(0, 1, 256)])
    if ax is None:
        ax = _new_axes(a, min(total, max_members))
    if not np.iterable(ax):
        counts: Any = sum(count_cells(m, resolution) for _, m in facts.first_members(a, None))
        _draw(ax, a, counts, colours, ", ".join(facts.type_text(a)))
        return ax
    axes = np.array(ax, object).ravel()
    for one, (index, member) in zip(axes, facts.first_members(a, len(axes))):
        _draw(one, a, count_cells(member, resolution), colours, str(list(index)) if index else "")
    return axes[:total]


def _new_axes(a: SparseArray, count: int) -> Any:
    from matplotlib import pyplot

    if not a.n_batch:
        return pyplot.figure(layout="constrained").add_subplot()
    columns = min(count, 4)
    rows, total = -(-count // columns), math.prod(a.batch_shape)
    figure = pyplot.figure(figsize=(max(2.4 * columns, 5), 2.4 * rows + 0.4), layout="constrained")
    shown = [f"first {count} of {total:,}"] * (count < total)
    figure.suptitle(", ".join(facts.type_text(a) + shown), fontsize="medium", wrap=True)
    return [figure.add_subplot(rows, columns, k + 1) for k in range(count)]


def _draw(ax: Any, a: SparseArray, counts: np.ndarray, colours: Any, title: str) -> None:
    from matplotlib.ticker import MaxNLocator

    rows, columns = (max(size, 1) for size in plane_shape(a.layout))
    ax.imshow(
        shades(counts),
        cmap=colours,
        vmin=0,
        vmax=1,
        extent=(-0.5, columns - 0.5, rows - 0.5, -0.5),
        origin="upper",
        aspect="auto",
        interpolation="antialiased" if max(counts.shape) > 64 else "nearest",
    )
    ax.set_box_aspect(np.clip(rows / columns, 1 / 8, 8))
    ax.set_title(title, fontsize="medium", wrap=True)
    ax.grid(False)
    for axis, dim in zip((ax.yaxis, ax.xaxis), plane(a.layout)):
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        if dim is not None and a.ndim > 2:
            axis.set_label_text(f"axis {a.n_batch + dim}")
