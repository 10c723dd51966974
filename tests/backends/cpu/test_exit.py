"""A script may end while its calls are still running."""

import sys

import pytest

from tests.backends.cpu.processes import finish, run, start

# `late` is not ready when `f` is called, so no version of JAX can run `f` before returning.
IN_FLIGHT = """
import jax, jax.numpy as jnp, jsparse as js
from jax.sharding import NamedSharding, PartitionSpec as P

def overflow(x):
    return js.asarray(x[:8], capacity=2).values

def solve(x):
    return js.linalg.solve(js.eye(8), x[:8], method="direct")

slow = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda _, x: jnp.sin(x) + 1, x))
x = jnp.zeros(10_000)
{setup}
f = jax.jit(f)
with js.kernels({kernels!r}):
    f(slow(x, 0)).block_until_ready()
    late = slow(x, 10_000)
    try:
        result = f(late)
    except (ValueError, jax.errors.JaxRuntimeError):  # Newer JAX waits for a callback's program.
        result = None
{ending}
"""
SECOND_DEVICE = "f, x = solve, jax.device_put(x, jax.devices()[1])"
BOTH_DEVICES = """
jax.set_mesh(jax.make_mesh((2,), ("i",)))
x = jax.device_put(x, P("i"))
f = jax.shard_map(lambda x: jax.lax.psum(solve(x), "i"), in_specs=P("i"), out_specs=P())
"""
DROP = "del result, late, f"


@pytest.mark.parametrize(
    ("setup", "kernels", "ending"),
    [
        pytest.param("f = overflow", "auto", "", id="check"),
        pytest.param("f = solve", "auto", DROP, id="solve-dropped"),
        *(
            pytest.param(*case, id=name, marks=pytest.mark.sweep)
            for name, case in {
                "check-dropped": ("f = overflow", "auto", DROP),
                "callback": ("f = overflow", "portable", ""),
                "callback-dropped": ("f = overflow", "portable", DROP),
                "solve": ("f = solve", "auto", ""),
                "second-device": (SECOND_DEVICE, "auto", DROP),
                "both-devices": (BOTH_DEVICES, "auto", DROP),
            }.items()
        ),
    ],
)
def test_a_script_ends_with_a_call_in_flight(setup, kernels, ending):
    script = IN_FLIGHT.format(setup=setup, kernels=kernels, ending=ending)
    _, errors = finish(start(script, JAX_NUM_CPU_DEVICES=2), timeout=120)
    assert "atexit" not in errors


def test_exit_does_not_start_jax():
    """With a platform that does not exist, starting JAX would print an error."""
    assert finish(start("import jsparse", JAX_PLATFORMS="absent")) == ("", "")


@pytest.mark.sweep
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_does_not_wait_for_its_parents_devices():
    script = """
import os, signal, jax, jsparse as js
(js.eye(3) @ jax.numpy.ones(3)).block_until_ready()
if os.fork():
    print(os.wait()[1])
else:
    signal.alarm(60)
    from jsparse.backends.cpu.runtime import shutdown
    shutdown._wait()
    os._exit(0)
"""
    assert run(script) == "0"
