"""Letting `flax.nnx.Optimizer` keep a frozen array as a moment for more than one step.

It takes each new moment apart by key paths, and assigns the mapping of its leaves in the moment's
place. flax has no hook for putting a pytree together again, so that assignment is wrapped.
"""

import functools
import sys
from collections.abc import Mapping
from typing import Any

import jax

from jsparse.storage.methods import Methods


def mend_nnx_optimizer() -> None:
    """Wraps the assignment once, if flax has been imported. Other variables are left alone."""
    moment = getattr(sys.modules.get("flax.nnx"), "OptVariable", None)
    if hasattr(moment, "set_raw_value"):
        _wrap(moment)


@functools.cache
def _wrap(moment: Any) -> None:
    assign = moment.set_raw_value

    def set_raw_value(self: Any, value: Any, **options: Any) -> None:
        old: Any = self.get_raw_value()
        if isinstance(old, Methods) and getattr(old, "frozen", None) and isinstance(value, Mapping):
            (values,) = value.values()
            value = jax.tree.map(lambda _: values, old)
        assign(self, value, **options)

    moment.set_raw_value = set_raw_value
