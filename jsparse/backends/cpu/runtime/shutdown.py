"""Waiting, as Python exits, for the calls that devices are still running.

A host callback that starts once the interpreter is shutting down aborts or hangs the process. JAX
waits only for programs with effects, which a `pure_callback` is not, and a call whose result was
dropped cannot be found through its arrays. But a device starts its programs in order: so we give
each one more, and wait for that.
"""

import atexit
import os
from typing import Any

import jax
import numpy as np
from jax.extend.backend import backends

from jsparse.core.internals import COMPILED

# XLA runs a program of under a thousand operations at once, ahead of its turn.
_ELEMENTS = 4096

_compiled_in: set[int] = set()  # Process ids: a forked child has none of its parent's threads.


def wait_at_exit() -> None:
    """Makes any process that has compiled a program wait for its devices before it ends."""
    jax.monitoring.register_event_duration_secs_listener(_notice)
    atexit.register(_wait)  # Later than JAX's own clean-up, so it runs before that.


def _notice(event: str, duration_secs: float, **_: Any) -> None:
    if event == COMPILED and not _compiled_in:
        _compiled_in.add(os.getpid())


def _wait() -> None:
    if os.getpid() not in _compiled_in:  # Asking for the devices would start JAX.
        return
    for client in backends().values():
        # An accelerator could be stuck in a collective with a process that has died.
        if client.platform == "cpu" or client.process_count() == 1:
            with jax.set_mesh(None):
                for device in client.local_devices():
                    x = jax.device_put(np.zeros(_ELEMENTS, np.float32), device)
                    (x + x).block_until_ready()
