"""The handler of failed checks writes its message as Python would."""

import jax
import numpy as np
import pytest

from jsparse.backends.cpu import runtime
from tests.backends.cpu.processes import run


def message_of(template, *numbers):
    failing = jax.jit(lambda flag, *numbers: runtime.fail(template, flag, numbers))
    with pytest.raises(jax.errors.JaxRuntimeError) as caught:
        failing(True, *numbers).block_until_ready()
    return str(caught.value).splitlines()[0].removeprefix("INVALID_ARGUMENT: ")


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u4", "i8", "u8"])
def test_numbers_of_any_width(dtype):
    info = np.iinfo(dtype)
    numbers = [n for n in (info.min, -1000, -1, 0, 999, 1000, 100_000, info.max) if n >= info.min]
    numbers = [n for n in numbers if n <= info.max]
    template = " ".join(f"{{{k}}} {{{k}:,}}" for k in range(len(numbers)))
    with jax.enable_x64(info.bits == 64):
        assert message_of(template, *np.array(numbers, dtype)) == template.format(*numbers)


@pytest.mark.parametrize(
    ("template", "numbers"),
    [("plain", ()), ("{{a}} 5% × {1:_d}, {0:d}, {1}", (7, 12345)), ("{}{:,}", (True, 4000))],
)
def test_text(template, numbers):
    assert message_of(template, *numbers) == template.format(*map(int, numbers))


@pytest.mark.parametrize("template", ["{0:.2f}", "{1}", "{name}"])
def test_a_field_that_cannot_be_written(template):
    with pytest.raises(ValueError, match="only as"):
        runtime.fail(template, np.True_, [1])


@pytest.mark.sweep
def test_all_devices_fail_together():
    script = """
import jax, jax.numpy as jnp
from jax.sharding import PartitionSpec as P
from jsparse.backends.cpu import runtime
jax.set_mesh(jax.make_mesh((4,), ("i",)))

@jax.jit
@jax.shard_map(in_specs=P("i"), out_specs=P())
def f(x):
    total = jax.lax.psum(x.sum(), "i")
    return runtime.fail("{0:,} in all", total, [total])

try:
    f(jax.device_put(jnp.full(4, 300), P("i"))).block_until_ready()
except jax.errors.JaxRuntimeError as error:
    print(error)
"""
    assert "1,200 in all" in run(script, JAX_NUM_CPU_DEVICES=4)
