import collections
import dataclasses
import enum
import io
import json
import random
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse as sp

import jsparse as js
from tests.devices.launch import run_together
from tests.formats import FORMATS, assert_equal, dense
from tests.interop.test_own_arrays import assert_identical
from tests.io.helpers import archived, members_of, read, written

A = js.asarray(dense())


def round_trip(tree, extension=".npz", **options):
    return read(written(tree, extension), extension, **options)


@pytest.mark.parametrize("extension", [".npz", ".npz.gz", ".npz.bz2"])
def test_every_format_comes_from_the_file(extension):
    tree = {name: make(dense()) for name, make in FORMATS.items()}
    like = dict.fromkeys(reversed(tree), js.freeze(js.zeros(A.shape, int, format="csc")))
    for other in None, like, jax.eval_shape(lambda: like):
        assert_identical(round_trip(tree, extension, like=other), tree)


def test_a_checkpoint_is_not_another_matrix():
    x = dense((5, 5))
    saved = [js.freeze(js.asarray(x)), js.asarray(x, "csc")]
    like = [js.freeze(js.asarray(np.roll(x, 1, 1))), js.zeros((5, 5), capacity=saved[1].capacity)]
    for a in round_trip(saved, like=like):
        assert_equal(a, x)


def test_pythons_containers_and_scalars_come_back_as_such():
    keys = ["a/b", "", "../\0é\ud800", "1", 1, 2.5, None, (1, ("x", b"\xff")), 1j, "jsparse"]
    scalars = [7, 2**80, -0.1, float("inf"), True, 1 - 2j, "text", b"\0\xff", None]
    tree = {key: [tuple(scalars), [], (), {}] for key in keys}
    assert repr(round_trip(tree)) == repr(tree)


def test_numbers_come_from_the_file_and_other_leaves_from_like():
    saved = {"step": 12, "count": jnp.array(5), "name": "old", "f": jnp.sin, "type": np.float32}
    like = {"step": 0, "count": 0, "name": "new", "f": jnp.cos, "type": np.int8}
    assert round_trip(saved, like=like) == like | {"step": 12, "count": 5}
    assert round_trip(saved) == saved | {"f": None, "type": None}
    step = round_trip([2**40], like=jax.eval_shape(lambda: [0]))
    assert step == [2**40] and type(step[0]) is int


@pytest.mark.parametrize("dtype", [bool, jnp.int4, jnp.bfloat16, jnp.float8_e4m3fn, np.complex64])
def test_dense_dtypes_are_kept(dtype):
    x = abs(dense()).astype(dtype)
    assert_identical(round_trip(jax.device_put(x)), jax.device_put(x))
    back = round_trip(np.asfortranarray(x))
    assert (type(back), back.dtype, back.tobytes()) == (np.ndarray, x.dtype, x.tobytes())


def test_numpy_arrays_are_never_narrowed():
    tree = [np.array([2**40]), np.float64(0.1), np.array(1e300), np.array(["a", "bc"]), np.eye(0)]
    assert repr(round_trip(tree)) == repr(tree)
    assert repr(round_trip(tree[:3], like=[jnp.zeros(1), *jnp.zeros(2)])) == repr(tree[:3])
    assert isinstance(round_trip([np.float32([1])], like=[jnp.zeros(1)])[0], jax.Array)


def test_64_bits_with_x64_off():
    with jax.enable_x64():
        fits, wide = (written({"n": jnp.array([n])}, ".npz") for n in (3, 2**40))
    assert read(fits, ".npz")["n"].dtype == np.int32
    with pytest.raises(ValueError, match=r"tree\['n'\]: the value 1099511627776 .*x64"):
        read(wide, ".npz")


def test_random_keys_and_weak_types_are_kept():
    tree = [jax.random.split(jax.random.key(1)), jax.random.key(2, impl="rbg"), jnp.full(2, 1.5)]
    tree += [jnp.asarray(3), jax.random.PRNGKey(3)]
    for like in None, jax.eval_shape(lambda: tree):
        for x, y in zip(round_trip(tree, like=like), tree, strict=True):
            assert jax.typeof(x) == jax.typeof(y) and (x == y).all()


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Model:
    w: js.SparseArray
    rest: dict


class Part(enum.IntEnum):
    HEAD = 1


def test_other_containers_match_by_their_keys():
    model = Model(A, collections.OrderedDict([(Part.HEAD, 1.0), (0, 2.0)]))
    plain = round_trip(model)
    assert list(plain) == ["w", "rest"] and plain["rest"] == {1: 1.0, 0: 2.0}
    like = Model(0 * A, collections.OrderedDict([(0, 0.0), (Part.HEAD, 0.0)]))
    for saved in model, plain:
        back = round_trip(saved, like=like)
        assert back.rest == collections.OrderedDict([(0, 2.0), (Part.HEAD, 1.0)])
        assert_identical(back.w, A)


def test_an_optimisers_state():
    parameters = {"w": js.freeze(A), "b": jnp.ones(2)}
    adam = optax.inject_hyperparams(optax.adam)(0.1)
    optimiser = optax.chain(optax.clip(1.0), optax.masked(adam, {"w": True, "b": False}))
    state = optimiser.init(parameters)
    assert_identical(round_trip(state, like=jax.eval_shape(optimiser.init, parameters)), state)
    moments = round_trip(state)[1].inner_state.inner_state[0]
    assert moments.mu["w"].frozen is moments.nu["w"].frozen and moments.mu["b"] == ()


def test_row_blocks():
    split, x = js.split_rows(A, 2), np.arange(7, dtype=np.float32)
    for like in None, js.split_rows(js.zeros(A.shape, format=js.bsr(2, 1)), 2):
        assert_equal(round_trip(split, like=like) @ x, dense() @ x)
    with pytest.raises(ValueError, match=r"shape \(5, 7\), but like= has .* \(6, 7\)"):
        round_trip(split, like=js.split_rows(js.zeros((6, 7)), 2))


def test_one_sparse_array_is_still_version_1():
    assert json.loads(members_of(written(A, ".npz"))["jsparse"].item())["version"] == 1
    assert_identical(round_trip(A, like=js.zeros(A.shape, format="coo")), A)
    with pytest.raises(ValueError, match="at tree the file has a sparse array"):
        round_trip(A, like={"w": A})


@pytest.mark.parametrize(
    "like, cause",
    [
        ({"w": A}, r"\['b'\] the file has a dense array of shape \(3,\), but like= has nothing"),
        ({"w": A, "b": np.ones(3), "c": 1}, r"\['c'\] the file has nothing, but .* a number"),
        ({"w": A.T, "b": np.ones(3)}, r"\['w'\] .* shape \(5, 7\), but .* shape \(7, 5\)"),
        ({"w": dense(), "b": np.ones(3)}, r"\['w'\] .* a sparse array .* but .* a dense array"),
        ({"w": A, "b": js.zeros((3,))}, r"\['b'\] .* a dense array .* but .* a sparse array"),
        ({"w": A, "b": 0.0}, r"\['b'\] .* but like= has a number"),
        ({"w": A, "b": None}, r"\['b'\] .* but like= has a leaf without data"),
        ({"w": A, "b": [np.ones(3)]}, r"\['b'\] .* but like= has a container"),
    ],
)
def test_a_mismatch_names_its_place(like, cause):
    with pytest.raises(ValueError, match=r"at tree\['layers'\]\[0\]" + cause):
        round_trip({"layers": [{"w": A, "b": jnp.ones(3)}]}, like={"layers": [like]})


class Unregistered:
    def __init__(self, *layers):
        self.layers = layers


def test_what_cannot_be_saved_leaves_the_old_file(tmp_path):
    js.save(path := tmp_path / "a.npz", {"step": 1})
    with js.on_error("nan"):
        spoiled = js.asarray(dense(), capacity=2)
    for leaf, cause in [
        (spoiled, "not valid"),
        (jax.tree.map(lambda x: x if x.dtype == np.int32 else None, A), "partitioned"),
        (sp.csr_array(dense()), "js.asarray"),
        (jax.ShapeDtypeStruct((2,), np.float32), "ShapeDtypeStruct"),
        (np.array([print]), "never pickles"),
        (np.array(["2020-01-01"], "M8[D]"), "only numbers"),
        (Unregistered(Unregistered(A)), "no pytree"),
    ]:
        with pytest.raises(ValueError, match=rf"save: tree\['x'\]\[1\].*{cause}"):
            js.save(path, {"x": [A, leaf]})
    with pytest.raises(ValueError, match="traced"):
        jax.jit(lambda x: js.save(path, [x]))(1.0)
    (cycle := []).append(cycle)
    with pytest.raises(ValueError, match="hold itself"):
        js.save(path, cycle)
    with pytest.raises(ValueError, match="neither"):
        js.save(path, print)
    with pytest.raises(ValueError, match="holds one sparse array"):
        js.save(tmp_path / "a.mtx", [A])
    with pytest.raises(ValueError, match="it holds a tree"):
        js.load(path, "csr")
    assert js.load(path) == {"step": 1} and len(list(tmp_path.iterdir())) == 1


def test_many_leaves_through_an_open_file():
    js.save(file := io.BytesIO(), [np.int8([k % 100]) for k in range(1500)])
    assert [x[0] for x in js.load(io.BytesIO(file.getvalue()))] == [k % 100 for k in range(1500)]


def test_version_2_keeps_opening():
    """The files in data/ are never to be written again."""
    tree = js.load(Path(__file__).parent / "data" / "version_2.npz")
    w, (bias, key), state = tree["w"], tree["rest"], tree[7]
    assert w.frozen and (w.encoding, w.capacity) == (js.zeros((2, 3), format="csc").encoding, 4)
    assert_equal(w, [[1, 0, 2], [0, 3, 0]])
    assert_equal(tree["split"] @ jnp.ones(3), [3, 3])
    norm, filtered = tree["hollow"]
    assert norm.frozen == w.frozen and norm.buffer == 14
    assert filtered.values.tolist() == [1, 2, 3] and not filtered.pattern.buffers()
    assert bias.dtype == jnp.bfloat16 and bias.tolist() == [0.5, 2] and key == jax.random.key(5)
    assert repr(state) == "State(step=12, seen=np.int64(1099511627776), more=[None, 'a', 1j])"


def changed(node, rng):
    """The header with one item, at any depth, replaced or dropped."""
    if not (isinstance(node, dict | list) and node) or rng.random() < 0.1:
        return rng.choice([None, -1, 2**62, "key", "tuple", "class", [], {}, [[]], True, "float32"])
    node = node.copy()
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if rng.random() < 0.1:
        del node[key]
    else:
        node[key] = changed(node[key], rng)
    return node


@pytest.mark.parametrize("rounds", [200, pytest.param(8000, marks=pytest.mark.sweep)])
def test_a_damaged_tree_is_valid_or_refused(rounds):
    saved = members_of((Path(__file__).parent / "data" / "version_2.npz").read_bytes())
    header, rng, refused = json.loads(saved["jsparse"].item()), random.Random(0), 0
    for _ in range(rounds):
        members = dict(saved)
        if rng.random() < 0.7:
            children = changed(header["tree"]["children"], rng)
            tree = header["tree"] | {"children": children}
            members["jsparse"] = np.array(json.dumps(header | {"tree": tree}))
        else:
            x = members[name := rng.choice(list(saved)[1:])]
            members[name] = rng.choice([x[None], x.ravel()[1:], x + 9, np.array("a"), x * 1.0])
        try:
            read(archived(members), ".npz")
        except ValueError as error:
            refused += str(error).startswith("load: ")
    assert refused > rounds / 2


def test_a_tree_is_validated_and_bounded():
    saved = members_of(written({"w": A}, ".npz"))
    deep = '{"kind": "list", "children": [' * 10**4
    for members, cause in [
        ({"0/coordinates_1": np.full(12, 7)}, r"tree\['w'\]: .*out of range"),
        ({"0/values": np.array([print])}, "never pickles"),
        ({"jsparse": np.array('{"version": 2, "tree": ' + deep)}, "damaged"),
    ]:
        with js.on_error("nan"), pytest.raises(ValueError, match=cause):
            read(archived(saved | members), ".npz")


SHARDED = """
import io, jax, numpy as np, jsparse as js
from jax.sharding import NamedSharding, PartitionSpec

x = np.arange(24.0, dtype="f").reshape(4, 2, 3)
sharding = NamedSharding(jax.make_mesh((4,), ("i",)), PartitionSpec("i"))
tree = [x, js.asarray(x, n_batch=1), js.split_rows(js.asarray(x[:, 0]), 4)]
tree = jax.device_put([*tree, jax.random.split(jax.random.key(0), 4)], sharding)
js.save(file := io.BytesIO(), tree)
abstract = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree)
for like, devices in (None, 1), (tree, 4), (abstract, 4), (jax.eval_shape(lambda: tree), None):
    back = js.load(io.BytesIO(file.getvalue()), like=like)
    for new, old in zip(jax.tree.leaves(back), jax.tree.leaves(tree), strict=True):
        assert devices in (None, len(new.sharding.device_set))
        assert (jax.device_put(new, sharding) == old).all()
"""


@pytest.mark.sweep
def test_sharded_arrays_go_to_the_devices_of_like():
    run_together(["-c", SHARDED], devices=4)
