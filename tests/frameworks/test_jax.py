"""JAX's own services: remat, shapes, donation, export and the compilation cache."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js
from tests.devices.launch import run_together
from tests.formats import FORMATS, assert_equal, batch_of
from tests.frameworks.problem import GRADIENT, SHIFTED, W, X, loss, through_a_file, weight


def test_checkpoint():
    objective = jax.checkpoint(lambda w: loss(X @ w.map(lambda v: v * 1)))
    assert_equal(jax.jit(jax.grad(objective))(weight()), GRADIENT)


def test_training_with_momentum_goes_on_from_a_file():
    def step(w, velocity, gradient):
        velocity = 0.9 * velocity + gradient(w)
        return w - 0.1 * velocity, velocity

    jitted = jax.jit(lambda *run: step(*run, jax.grad(lambda w: loss(X @ w))))
    run, expected = (weight(), 0 * weight()), (W, 0)
    for k in range(4):
        run = jitted(*(through_a_file(run, None) if k == 3 else run))
        expected = step(*expected, lambda w: X.T @ X @ w * (W != 0))
    assert_equal(run[0], expected[0])


def test_eval_shape():
    a = jax.eval_shape(lambda a: a, js.asarray(W))
    total = jax.eval_shape(lambda a, b: (a + b).asformat("coo").T, a, a)
    assert (total.shape, total.dtype, total.capacity) == ((7, 5), np.float32, 2 * a.capacity)


@pytest.mark.parametrize("make", [weight, js.asarray])
def test_donation_reuses_the_buffer(make, lowering):
    w = make(W) * 1
    address = w.values.unsafe_buffer_pointer()
    doubled = jax.jit(lambda w: w * 2, donate_argnums=0)(w)
    assert w.values.is_deleted() and doubled.values.unsafe_buffer_pointer() == address
    assert_equal(X @ doubled, 2 * X @ W)


def test_donating_an_unfrozen_copy_leaves_the_frozen_array_whole():
    w = weight()
    jax.jit(lambda w: w * 2, donate_argnums=0)(js.unfreeze(w * 1))
    assert_equal(X @ w, X @ W)
    assert_equal(js.unfreeze(w), W)


def model(a, b, w):
    """Uses every primitive, and a check."""
    gram = js.matmul(js.softmax((a + b).asformat("coo", capacity=30)), b.T, capacity=25)
    x = js.attention(*[jnp.eye(5)] * 3, gram) + js.matmul(gram, jnp.eye(5), reduce="max")
    return jax.grad(lambda w: loss(js.linalg.solve(js.eye(5), x @ w, method="cg")))(w)


def test_export_needs_nothing_of_this_process():
    operands = js.asarray(W), js.asarray(SHIFTED), weight()
    with js.kernels("native"):
        exported = jax.export.export(jax.jit(model), platforms=("cpu", "cuda", "tpu"))(*operands)
    assert "callback" not in exported.mlir_module() and "@jsparse" not in exported.mlir_module()
    with js.kernels("portable"):
        assert_equal(exported.call(*operands), jax.jit(model)(*operands).todense(), atol=1e-5)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_lowering_for_an_absent_platform(platform):
    traced = jax.jit(lambda a: X @ a.asformat("csc", capacity=9)).trace(js.asarray(W))
    assert "custom_call" not in traced.lower(lowering_platforms=(platform,)).as_text()


def test_an_exported_check_gives_nan():
    a = js.asarray(W)
    exported = jax.export.export(jax.jit(lambda a: a.asformat("coo", capacity=2).values))(a)
    assert np.isnan(exported.call(a)).all()


def test_export_with_a_symbolic_batch_of_inputs():
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 5"), np.float32)
    exported = jax.export.export(jax.jit(js.matmul))(rows, weight())
    for x in X, X[:1]:
        assert_equal(exported.call(x, weight()), x @ W)


def test_export_with_a_symbolic_batch_of_matrices():
    a = batch_of("csr", [W, SHIFTED])
    exported = jax.export.export(jax.jit(lambda a: X @ a))(
        jax.export.symbolic_args_specs(a, jax.tree.map(lambda _: "n, _", a))
    )
    assert_equal(exported.call(a), [X @ W, X @ SHIFTED])


def test_serialised_sparse_arguments_and_results():
    pytest.importorskip("flatbuffers")
    arrays = {name: FORMATS[name](W) for name in FORMATS} | {"split": js.split_rows(weight(), 2)}
    function = jax.jit(lambda arrays: (arrays, X @ arrays["frozen"]))
    data = jax.export.export(function)(arrays).serialize()
    back, product = jax.export.deserialize(data).call(arrays)
    assert jax.tree.structure(back) == jax.tree.structure(arrays)
    assert_equal(product, X @ W)
    with pytest.raises(ValueError, match="pytree structure"):
        jax.export.deserialize(data).call(arrays | {"frozen": weight(SHIFTED)})


CACHED = """
import sys, jax, numpy as np, jsparse as js

jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
w = js.freeze(js.eye(4, k=1))
with js.kernels("native"):
    y = jax.jit(lambda a, w, x: a.asformat("csr", capacity=5) @ x @ w)(
        js.eye(4, capacity=6), w, np.eye(4, dtype="f")
    )
assert (np.asarray(y) == np.eye(4, k=1)).all()
print(*(sum(e.endswith(kind) for e in events) for kind in ("cache_hits", "cache_misses")))
"""


@pytest.mark.sweep
def test_the_persistent_cache_serves_a_program_with_kernels_and_checks(tmp_path):
    first, second = (run_together(["-c", CACHED, tmp_path], devices=1)[0] for _ in range(2))
    hits, misses = first.split()[-2:]
    assert hits == "0" != misses and second.split()[-2:] == [misses, "0"]
