"""The HTML view. Text inherits its colour and pictures are translucent, so any theme suits."""

import base64
import math
import struct
import textwrap
import zlib
from html import escape

import numpy as np

from jsparse.display import facts
from jsparse.display.raster import COLOUR, count_cells, plane, plane_shape, shades
from jsparse.display.text import entry_lines, listing
from jsparse.storage import SparseArray

_MEMBERS = 4
_SHADES = 8
_RULE = "1px solid rgba(128,128,128,.4)"
_FAINT = "opacity:.7"
_CODE = "font-family:ui-monospace,Menlo,Consolas,monospace;font-size:12px"
_CELL = f"text-align:left;padding:2px 14px 2px 0;border:0;border-top:{_RULE};background:none"


def html(a: SparseArray) -> str | None:
    """The pattern, the first entries and the buffers; None where `repr` says all there is."""
    if facts.why_unreadable(a) or facts.fault_of(a):
        return None
    kind, *rest = facts.type_text(a) + facts.fill_text(a, facts.count_stored(a))
    details = escape(" · ".join([*rest, _size(a.nbytes)]))
    entries = escape("\n".join(entry_lines(a)))
    return (
        '<div style="font-size:13px;line-height:1.5;text-align:left">'
        f"<div><b>SparseArray {escape(kind)}</b> · {details}</div>"
        f'<div style="{_CODE};{_FAINT};overflow-wrap:anywhere">{escape(str(a.encoding))}</div>'
        '<div style="display:flex;flex-wrap:wrap;gap:12px;align-items:flex-start;margin:8px 0">'
        f'{_pictures(a)}<div style="{_CODE};white-space:pre">{entries}</div></div>'
        f"{_buffers(a)}</div>"
    )


def _pictures(a: SparseArray) -> str:
    side = 112 if a.n_batch else 224
    rows, columns = plane_shape(a.layout)
    height, width = (max(round(side * n / max(rows, columns, 1)), 20) for n in (rows, columns))
    figures = []
    for index, member in facts.first_members(a, _MEMBERS):
        picture = base64.b64encode(_png(shades(count_cells(member, side // 2)))).decode()
        caption = f"{list(index)}" if index else ""
        if len(a.layout.shape) - len(a.layout.features) > 2:
            caption += " axes {} and {}".format(*(a.n_batch + (d or 0) for d in plane(a.layout)))
        figures.append(
            f'<div><img alt="The stored entries" src="data:image/png;base64,{picture}" '
            f'width="{width}" height="{height}" style="display:block;margin:0;width:{width}px;'
            f'height:{height}px;image-rendering:pixelated;border:{_RULE};background:none">'
            f'<div style="{_CODE};{_FAINT}">{caption}</div></div>'
        )
    if (more := math.prod(a.batch_shape) - _MEMBERS) > 0:
        figures.append(f'<div style="{_FAINT}">+{more:,}</div>')
    return "".join(figures)


def _png(shade: np.ndarray) -> bytes:
    """One colour, with a palette of opacities."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    pixels = np.round(shade * (_SHADES - 1)).astype(np.uint8)
    rows = np.pad(pixels, ((0, 0), (1, 0)))  # Each begins with its filter type, 0.
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", *shade.shape[::-1], 8, 3, 0, 0, 0))
        + chunk(b"PLTE", bytes.fromhex(COLOUR[1:]) * _SHADES)
        + chunk(b"tRNS", np.linspace(0, 255, _SHADES).astype(np.uint8).tobytes())
        + chunk(b"IDAT", zlib.compress(rows.tobytes()))
        + chunk(b"IEND", b"")
    )


def _buffers(a: SparseArray) -> str:
    """A table with a row for each buffer, and for each level that has none."""
    rows = []
    for k, level in enumerate(a.encoding.levels):
        own = k - a.n_batch
        pairs = [("positions", a.pattern.positions), ("coordinates", a.pattern.coordinates)]
        held = [
            _buffer(name, buffers[own])
            for name, buffers in pairs
            if 0 <= own < a.layout.split and buffers[own] is not None
        ]
        for n, cells in enumerate(held or [[""] * 4]):
            rows.append(["" if n else f"{k}  {level}", *cells])
    if a.pattern.window is not None:
        rows.append(["", *_buffer("window", a.pattern.window)])
    rows.append(["", *_buffer("values", a.buffer)])
    head = "".join(
        f'<th style="{_CELL};border-top:0">{title}</th>'
        for title in ("level", "buffer", "type", "size", "begins")
    )
    body = "".join(
        '<tr style="background:none">'
        + "".join(f'<td style="{_CELL};white-space:pre">{escape(cell)}</td>' for cell in row)
        + "</tr>"
        for row in rows
    )
    return (
        f'<div style="overflow-x:auto"><table style="{_CODE};color:inherit;margin:0;border:0;'
        f'border-collapse:collapse"><tr style="background:none">{head}</tr>{body}</table></div>'
    )


def _buffer(name: str, buffer: object) -> list[str]:
    x = np.asarray(buffer)
    begins = textwrap.shorten(listing(x, 12), 36, placeholder=" ...")
    return [name, f"{x.dtype.name}{list(x.shape)}", _size(x.nbytes), begins]


def _size(n: int) -> str:
    power = min((len(str(n)) - 1) // 3, 4)
    return f"{n / 1000**power:.{1 if power else 0}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
