"""One of two processes, with two devices each: `on_two_processes.py PORT RANK`."""

import sys

import jax
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jsparse as js
from tests.formats import assert_equal, dense


def main(port, rank):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
    xs, v = dense((4, 5, 7)), dense((7, 3), 1, density=1)
    own = js.stack([js.asarray(x) for x in xs[2 * rank : 2 * rank + 2]], capacity=24)
    capacity = int((xs != 0).sum((1, 2)).max()) - 1

    def loss(v, a):
        return ((a @ v) ** 2).sum() / 2

    def overflow(a):
        return a.asformat("csr", capacity).values.sum()

    for kind in AxisType.Auto, AxisType.Explicit:
        mesh = jax.make_mesh((4,), ("d",), axis_types=(kind,))
        by_member = NamedSharding(mesh, P("d"))
        a = jax.tree.map(lambda x, s=by_member: jax.make_array_from_process_local_data(s, x), own)
        assert a.shape == xs.shape and "float32" in repr(a)
        assert_equal(jax.jit(jax.grad(loss))(v, a), (xs.mT @ xs @ v).sum(0))
        for call in overflow, jax.jit(overflow):
            with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="do not fit"):
                call(a).block_until_ready()
        with js.on_error("nan"):
            assert np.isnan(overflow(a))

    manual = jax.shard_map(
        lambda v, a: lax.psum(loss(v, a), "d"), mesh=mesh, in_specs=(P(), P("d")), out_specs=P()
    )
    assert_equal(jax.jit(jax.grad(manual))(v, a), (xs.mT @ xs @ v).sum(0))

    split = jax.device_put(js.split_rows(js.asarray(xs.reshape(20, 7)), 4), by_member)
    assert_equal(jax.jit(lambda split: split @ v)(split), xs.reshape(20, 7) @ v)
    jax.distributed.shutdown()
    print(f"process {rank} agrees")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
