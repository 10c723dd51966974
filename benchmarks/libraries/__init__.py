"""How to call each library at its best. Optional ones are imported when first used."""

import os

from ..case import Skip

MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 4


def require_memory(size: float) -> None:
    """Skip a contestant that would take over a quarter of the machine's memory."""
    if size > MEMORY:
        raise Skip(f"needs {size / 1e9:,.0f} GB")
