"""Tests that need four devices. `test_devices.py` runs them; by hand, set JAX_NUM_CPU_DEVICES=4."""

import contextlib
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jsparse as js
from jsparse.core.settings import accelerator_setting
from tests.formats import FORMATS, assert_equal, batch_of, dense, spoil_padding

MOVES = re.compile(r"= (.*?) (?:all-gather|all-to-all|collective-permute)(?:-start)?\(")
MODES = ["auto", "explicit", "explicit_set", "manual", "auto_set", "manual_set"]
RAISED = (jax.errors.JaxRuntimeError, ValueError)

rng = np.random.default_rng(0)
DENSE_A, DENSE_B, DENSE_W = dense((4, 5, 7)), dense((4, 5, 7), 1), dense((3, 6), 2)
DENSE_A[2] = 0  # One shard has no entry.
X, U = (rng.standard_normal((4, n, 3)).astype(np.float32) for n in (7, 5))
V = X[0]


def only(*default):
    return [pytest.param(m, marks=() if m in default else pytest.mark.sweep) for m in MODES]


def mesh_for(mode, shape=(4,), names=("d",)):
    kind = AxisType.Auto if mode.startswith("auto") else AxisType.Explicit
    return jax.make_mesh(shape, names, axis_types=(kind,) * len(names))


def scope(mode, mesh):
    return jax.set_mesh(mesh) if mode.endswith("set") else contextlib.nullcontext()


def put(tree, mesh, *spec):
    return jax.device_put(tree, NamedSharding(mesh, P(*spec)))


def run_without_moves(function, *operands):
    compiled = jax.jit(function).lower(*operands).compile()
    assert MOVES.findall(compiled.as_text()) == []
    return compiled(*operands)


def on_pattern(a, values):
    return jnp.where(a != 0, values, 0)


def plain_layer(a, b, x, u, v, w):
    return (jax.nn.relu(jax.nn.silu(a) * (u @ v.T) * v[0, 0]) @ x @ w / 9,)


# By name: the function, and the same on dense arrays. `v` and `w` are replicated weights.
CASES = {
    "products": (
        lambda a, b, x, u, v, w: (a @ x, a.mT @ u, a @ v, x @ w, x[:, 0] @ w),
        None,
    ),
    "entries": (
        lambda a, b, x, u, v, w: (
            js.sddmm(a, u, v.T).todense(),
            a.map(lambda e, s: v[0, 0] * s * jnp.log(e * e), u[..., :1]).sum(-1),
        ),
        lambda a, b, x, u, v, w: (
            a * (u @ v.T),
            on_pattern(a, v[0, 0] * u[..., :1] * jnp.log(jnp.where(a != 0, a * a, 1))).sum(-1),
        ),
    ),
    "structure": (
        lambda a, b, x, u, v, w: ((a + b).asformat("csc").todense(), a.sum(1), a.sum()),
        lambda a, b, x, u, v, w: (a + b, a.sum(1), a.sum()),
    ),
    "vmapped": (
        lambda a, b, x, u, v, w: jax.vmap(lambda a, b, x: ((a + b) @ (x * v) @ w,))(a, b, x),
        None,
    ),
    "blocks": (
        lambda a, b, x, u, v, w: ((a * b).asformat(js.bsr(2, 2)) @ x, a.asformat("dcsr") @ v),
        lambda a, b, x, u, v, w: ((a * b) @ x, a @ v),
    ),
    "sparsified": (js.sparsify(plain_layer), plain_layer),
    "messages": (
        lambda a, b, x, u, v, w: (js.softmax(a) @ x, js.attention(u, x, x, a), a.mean(-1)),
        lambda a, b, x, u, v, w: (
            jax.nn.softmax(a, where=a != 0) @ x,
            jax.nn.softmax(u @ x.mT / 3**0.5, where=a != 0) @ x,
            a.mean(-1),
        ),
    ),
}


def loss_of(function, prepare=lambda a: a):
    def loss(values, x, u, v, w, a, b):
        results = function(prepare(a.with_values(values)), prepare(b), x, u, v, prepare(w))
        return sum(jnp.sin(y).sum() if y.ndim else y for y in results)

    return loss


def operands(format="csr"):
    a, b = batch_of(format, DENSE_A), batch_of(format, DENSE_B)
    return a.values, X, U, V, js.freeze(js.asarray(DENSE_W)), a, b


def with_gradients(loss):
    return jax.value_and_grad(loss, range(5))


@functools.cache
def expected(case, format):
    loss = loss_of(CASES[case][1] or CASES[case][0], js.SparseArray.todense)
    return jax.tree.leaves(jax.jit(with_gradients(loss))(*operands(format)))


def check_sharded(case, mode, format="csr"):
    mesh, loss = mesh_for(mode), loss_of(CASES[case][0])
    specs = (P("d"),) * 3 + (P(),) * 2 + (P("d"),) * 2
    placed = [put(x, mesh, *spec) for x, spec in zip(operands(format), specs)]
    wanted = expected(case, format)
    if mode.startswith("manual"):
        loss = jax.shard_map(
            lambda *shards, loss=loss: lax.psum(loss(*shards), "d"),
            mesh=mesh,
            in_specs=specs,
            out_specs=P(),
        )
    with scope(mode, mesh):
        results = run_without_moves(with_gradients(loss), *placed)
    for actual, value in zip(jax.tree.leaves(results), wanted, strict=True):
        assert_equal(actual, value, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("mode", only("auto", "explicit", "manual"))
@pytest.mark.parametrize("case", ["products", "entries", "structure"])
def test_values_and_gradients_with_no_buffer_moved(case, mode):
    check_sharded(case, mode)


@pytest.mark.sweep
@pytest.mark.parametrize("mode", ["auto", "explicit", "explicit_set", "manual"])
@pytest.mark.parametrize("case", ["vmapped", "blocks", "messages"])
def test_more_operations(case, mode):
    check_sharded(case, mode)


@pytest.mark.sweep
@pytest.mark.parametrize("mode", ["auto", "explicit", "manual"])
@pytest.mark.parametrize("format", ["coo", "dcsc", "loose", "duplicates"])
def test_more_formats(format, mode):
    check_sharded("entries", mode, format)


def test_kernels_run_on_each_shard():
    with js.kernels("native"):
        check_sharded("products", "manual")


@pytest.mark.parametrize("mode", ["auto", "explicit"])
def test_kernels_do_not_make_xla_gather(mode):
    mesh = mesh_for(mode)
    with js.kernels("native"):
        y = run_without_moves(js.matmul, put(batch_of("csr", DENSE_A), mesh, "d"), V)
    assert y.sharding.is_equivalent_to(NamedSharding(mesh, P("d")), 3)
    assert_equal(y, DENSE_A @ V, atol=1e-5)


@pytest.mark.parametrize("mode", only("explicit"))
def test_without_jit(mode):
    mesh = mesh_for(mode)
    a = put(batch_of("csr", DENSE_A), mesh, "d")
    with scope(mode, mesh):
        results = a @ X, a.asformat("coo"), a * 2, a.nse
    for actual, wanted in zip(results, (DENSE_A @ X, DENSE_A, DENSE_A * 2)):
        assert_equal(actual, wanted, atol=1e-5)
    assert_equal(results[3], (DENSE_A != 0).sum((1, 2)))


def test_a_replicated_batch_meets_a_sharded_one():
    mesh = mesh_for("explicit")
    y = run_without_moves(js.matmul, put(batch_of("csr", DENSE_A), mesh), put(X, mesh, "d"))
    assert jax.typeof(y).sharding.spec == P("d", None, None)
    assert_equal(y, DENSE_A @ X, atol=1e-5)


@pytest.mark.parametrize("mode", ["auto", "explicit"])
def test_members_and_features_on_two_mesh_axes(mode):
    mesh, x = mesh_for(mode, (2, 2), ("d", "f")), X[..., :2]
    a = put(batch_of("csr", DENSE_A), mesh, "d")
    gradient = jax.grad(lambda x, a: ((a @ x) ** 2).sum() / 2)
    result = run_without_moves(gradient, put(x, mesh, "d", None, "f"), a)
    assert_equal(result, DENSE_A.mT @ DENSE_A @ x, atol=1e-4)


def test_a_frozen_array_outlives_the_mesh_it_was_first_used_on():
    w, mesh = js.freeze(js.asarray(dense((3, 8), 5))), mesh_for("explicit")
    with jax.set_mesh(mesh):
        first = put(X, mesh, "d") @ put(w, mesh)
    other = jax.make_mesh((2,), ("e",), devices=jax.devices()[2:])
    for y in first, X @ w, put(X, other, "e") @ put(w, other):
        assert_equal(y, X @ dense((3, 8), 5), atol=1e-5)


def test_a_weight_that_map_closes_over_on_shards_that_differ():
    """One member for each shard and no vmap: a branch would hang on the weight's gradient."""
    mesh, a = mesh_for("manual"), batch_of("csr", np.abs(DENSE_A))

    @functools.partial(jax.shard_map, mesh=mesh, in_specs=(P(), P("d"), P("d")), out_specs=P())
    def loss(shared, own, a):
        member = jax.tree.map(lambda x: x[0], a)
        return lax.psum(member.map(lambda e: (shared + own) * jnp.log(e)).values.sum(), "d")

    own = put(np.ones(4, np.float32), mesh, "d")
    gradients = jax.jit(jax.grad(loss, (0, 1)))(2.0, own, put(a, mesh, "d"))
    logs = np.log(np.where(DENSE_A != 0, np.abs(DENSE_A), 1)).sum((1, 2))
    assert_equal(gradients[0], logs.sum())
    assert_equal(gradients[1], logs)


@pytest.mark.parametrize("mode", only("auto", "explicit", "manual"))
def test_a_failed_check_gives_nan_if_asked(mode):
    mesh, counts = mesh_for(mode), (DENSE_A != 0).sum((1, 2))
    capacity = int(counts.max()) - 1

    def sums(scale, a):
        y = (a.with_values(a.values * scale)).asformat("coo", capacity).todense().sum((1, 2))
        return (lax.psum(y.sum(), "d") if mode.startswith("manual") else y.sum()), y

    if mode.startswith("manual"):
        sums = jax.shard_map(sums, mesh=mesh, in_specs=(P(), P("d")), out_specs=(P(), P("d")))
    a = put(batch_of("csr", DENSE_A), mesh, "d")
    with scope(mode, mesh), js.on_error("nan"):
        (total, y), slope = jax.jit(jax.value_and_grad(sums, has_aux=True))(1.0, a)
    assert np.isnan(total) and np.isnan(slope)
    assert_equal(y, np.where(counts > capacity, np.nan, DENSE_A.sum((1, 2))))


STAYING = {
    "merges": lambda a, x: (
        a + a.T,
        a * a.T,
        a > a.T,
        js.merge(a, a.T, jnp.add),
        a + x[:, :1].T * x[:, :1],
    ),
    "values": lambda a, x: (
        a.imag,
        a.to_bcoo(),
        a.map(jnp.exp),
        a.astype(int),
        a.with_values(np.asarray(a.values)),
    ),
    "conversion": lambda a, x: (a.asformat("coo"), a.todense(), js.compact(a), js.asarray(x)),
    "reading": lambda a, x: (a.nse, a.entries(), a.locate(([0], [0])), a.diagonal()),
    "building": lambda a, x: (
        js.from_coords(a.entries()[0], 1.0, a.shape),
        js.diags(x[:, 0]),
        js.stack([x, x]),
        js.stack([a, a.T]),
        js.assemble("csr", a.shape, a.positions, a.coordinates, np.asarray(a.values)),
    ),
    "frozen": lambda a, x: (js.unfreeze(f := js.freeze(a)), f + a.T, f[1:], f.coordinates),
    "products": lambda a, x: (a @ a, a @ x, js.matmul(a, a, reduce="max"), js.conv(a, x[:2, :2])),
    "indexing": lambda a, x: (a[1:], a[[1, 2]], a[0, 0], a.at[0, 1].set(1.0)),
    "shapes": lambda a, x: (a.reshape(4, 9), js.kron(a, a), js.pad(a, 1), js.block_diag(a, a)),
    "patterns": lambda a, x: (
        js.tril(a),
        js.top_k(x, 1),
        js.split_rows(a, 2),
        a.sum(0, format="coo"),
    ),
    "solve": lambda a, x: (js.linalg.solve(a, x), js.linalg.norm(a)),
}


def overflowing(mode, mesh):
    """Integer members of which two hold more than two entries, and a function that loses those."""
    xs = np.array([[1, 0, 0], [1, 1, 1], [0, 1, 0], [1, 1, 1]], np.int32)

    def total(x):
        a = jax.vmap(lambda row: js.asarray(row, capacity=2))(x)
        return lax.psum(a.sum(), "d") if mode.startswith("manual") else a.sum()

    return put(xs, mesh, "d"), total


@pytest.mark.parametrize("kernels", ["auto", "portable"])
@pytest.mark.parametrize("mode", only("auto", "explicit", "manual"))
def test_a_failed_check_raises_on_all_devices(mode, kernels):
    mesh = mesh_for(mode)
    xs, total = overflowing(mode, mesh)

    def program(x, other):
        """The other collectives do not wait for the check."""
        reduced = functools.partial(lax.psum, axis_name="d") if "manual" in mode else lambda x: x
        before = reduced(jnp.sin(other).sum())
        looped = lax.scan(lambda _, k: (None, jax.jit(total)(k * x)), None, jnp.arange(2))[1]
        return looped, before, reduced(jnp.cos(other + before).sum())

    if mode.startswith("manual"):
        program = jax.shard_map(program, mesh=mesh, in_specs=P("d"), out_specs=P())
    other = put(np.ones((4, 50_000), np.float32), mesh, "d")
    with scope(mode, mesh), js.kernels(kernels):
        compiled = jax.jit(program)
        for _ in range(30 if kernels == "auto" else 2):
            with pytest.raises(RAISED, match="3 entries do not fit capacity=2"):
                jax.block_until_ready(compiled(xs, other))
        fitting = put(np.eye(4, 3, dtype=np.int32), mesh, "d")
        assert run_without_moves(program, fitting, other)[0].tolist() == [0, 3]


def test_a_failed_check_raises_where_only_some_axes_are_manual():
    mesh = mesh_for("auto", (2, 2), ("d", "m"))
    xs, total = overflowing("manual", mesh)
    total = jax.shard_map(total, mesh=mesh, in_specs=P("d"), out_specs=P(), axis_names={"d"})
    with pytest.raises(RAISED, match="3 entries do not fit"):
        jax.jit(total)(xs).block_until_ready()


@pytest.mark.parametrize("typed", [True, False])
@pytest.mark.parametrize("flow", ["cond", "while"])
def test_a_check_that_some_shards_skip_leaves_its_mark_and_none_waiting(flow, typed):
    mesh = mesh_for("manual")
    xs, _ = overflowing("manual", mesh)
    total = jax.jit(lambda x: js.asarray(x[0] * 1.0, capacity=2).sum())

    def program(x):
        shard, everywhere = lax.axis_index("d"), total(0 * x)
        if flow == "cond":
            some = lax.cond(shard < 2, total, lambda x: everywhere, x)
        else:
            step = lambda state: (state[0] + 1, total(x))  # noqa: E731
            some = lax.while_loop(lambda state: state[0] < 2, step, (shard, everywhere))[1]
        return some[None], lax.psum(everywhere, "d")

    specs = {"in_specs": P("d"), "out_specs": (P("d"), P()), "check_vma": typed}
    some, everywhere = jax.jit(jax.shard_map(program, mesh=mesh, **specs))(xs)
    assert_equal(some, [1, np.nan, 0, 0])
    assert everywhere == 0


@pytest.mark.parametrize("mode", only("auto"))
def test_the_marks_of_integer_members_do_not_cancel(mode):
    mesh = mesh_for(mode)
    xs, total = overflowing("auto", mesh)
    with scope(mode, mesh), js.on_error("nan"):
        assert jax.jit(total)(xs) == np.iinfo(np.int32).min


@pytest.mark.parametrize("as_accelerator", [False, True])
@pytest.mark.parametrize("name", STAYING)
def test_results_stay_on_their_operands_device(name, as_accelerator):
    device = jax.devices()[2]
    a, x = jax.device_put((js.asarray(dense((6, 6)) + 9 * np.eye(6)), X[0, :6]), device)
    with accelerator_setting(as_accelerator):
        for leaf in jax.tree.leaves(STAYING[name](a, x)):
            assert leaf.devices() == {device} and leaf.committed


def test_a_replicated_pattern_is_concrete_and_stays_replicated():
    x, mesh = dense((6, 6)), mesh_for("auto")
    a = put(js.asarray(x, capacity=36), mesh)
    lower = jax.jit(lambda: js.freeze(js.tril(a)))()
    assert lower.frozen and lower.capacity == np.count_nonzero(np.tril(x))
    for result in js.compact(a), a.asformat("csc"), a + a.T, js.stack([a, a])[1]:
        assert all(leaf.devices() == set(jax.devices()) for leaf in jax.tree.leaves(result))
    assert js.compact(a).capacity == np.count_nonzero(x)


def test_a_sharded_batch_is_compacted_under_jit():
    a = put(batch_of("csr", DENSE_A), mesh_for("auto"), "d")
    compacted = jax.jit(lambda: js.compact(a))()
    assert compacted.capacity == (DENSE_A != 0).sum((1, 2)).max()
    assert_equal(compacted, DENSE_A)
    assert js.compact(a).values.devices() == set(jax.devices())


@pytest.mark.parametrize("mode", only("explicit"))
def test_row_blocks(mode):
    mesh, matrix = mesh_for(mode), dense((14, 7), 3)
    split = put(js.split_rows(js.asarray(matrix), 4), mesh, "d")

    def product(x, split):
        return lax.psum(split @ x, "d") if mode.startswith("manual") else split @ x

    if mode.startswith("manual"):
        product = jax.shard_map(product, mesh=mesh, in_specs=(P(), P("d")), out_specs=P())

    def loss(x, split):
        y = product(x, split)
        return (y**2).sum() / 2, y

    with scope(mode, mesh):
        gradient, y = run_without_moves(jax.grad(loss, has_aux=True), put(V, mesh), split)
    assert_equal(y, matrix @ V, atol=1e-4)
    assert_equal(gradient, matrix.T @ matrix @ V, atol=1e-4)


@pytest.mark.sweep
@pytest.mark.parametrize("mode", ["auto", "explicit", "explicit_set", "manual"])
@pytest.mark.parametrize("method", ["cg", "bicgstab", "gmres", "direct"])
def test_solve(method, mode):
    matrices = DENSE_B @ DENSE_B.mT + 9 * np.eye(5, dtype=np.float32)
    mesh, b = mesh_for(mode), U[0, :, 0]

    def total(b, a):
        scale = 2.0 if mode.startswith("explicit") else jnp.nanmax(a.values)
        options = {"preconditioner": lambda v: v / scale} if method == "gmres" else {}
        x = js.linalg.solve(a, b, method=method, **options).sum()
        return lax.psum(x, "d") if mode == "manual" else x

    if mode == "manual":
        total = jax.shard_map(total, mesh=mesh, in_specs=(P(), P("d")), out_specs=P())
    placed = put(b, mesh), put(batch_of("csr", matrices), mesh, "d")
    with scope(mode, mesh):
        value, slope = jax.jit(jax.value_and_grad(total))(*placed)
    assert_equal(value, np.linalg.solve(matrices, b).sum(), atol=1e-4)
    assert_equal(slope, np.linalg.inv(matrices).sum((0, 1)), atol=1e-4)


@pytest.mark.sweep
@pytest.mark.parametrize("mode", ["auto", "explicit", "explicit_set", "manual"])
def test_sparsify(mode):
    check_sharded("sparsified", mode)


@pytest.mark.sweep
@pytest.mark.parametrize("mode", ["auto", "explicit"])
def test_members_large_enough_to_be_taken_in_chunks(mode):
    mesh, xs = mesh_for(mode), dense((4, 300, 200))
    a, x = put((spoil_padding(batch_of("csr", xs)), np.ones((4, 200, 32), np.float32)), mesh, "d")
    assert_equal(
        run_without_moves(lambda a, x: (a + a.asformat("coo")) @ x, a, x), 2 * xs @ np.asarray(x)
    )


@pytest.mark.parametrize("mode", only("explicit"))
@pytest.mark.parametrize("format", ["frozen", pytest.param("bsr", marks=pytest.mark.sweep)])
def test_building_on_shards_beside_a_shared_matrix(format, mode):
    mesh, shared = mesh_for(mode), FORMATS[format](DENSE_B[0].T)

    def both(x, shared):
        return js.asarray(x, "csr", capacity=35) @ V, x @ shared

    with scope(mode, mesh):
        results = run_without_moves(both, put(DENSE_A, mesh, "d"), put(shared, mesh))
    assert_equal(results[0], DENSE_A @ V, atol=1e-5)
    assert_equal(results[1], DENSE_A @ DENSE_B[0].T)
