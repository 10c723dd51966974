import jax
import pytest

import jsparse as js
from tests.formats import assert_equal
from tests.frameworks.problem import (
    RELEASED,
    SAVED,
    SHIFTED,
    W,
    adam_step,
    after_adam,
    before_adam,
    released_like,
    weight,
)

ocp = pytest.importorskip("orbax.checkpoint", exc_type=ImportError)


def restored(path, saved, like):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(path / "checkpoint", {"w": saved})
        checkpointer.wait_until_finished()
        target = jax.tree.map(ocp.utils.to_shape_dtype_struct, {"w": like})
        return checkpointer.restore(path / "checkpoint", target)["w"]


def test_frozen_values_return_to_their_pattern(tmp_path):
    assert_equal(restored(tmp_path, weight(), weight(2 * W)), W)


def test_frozen_values_refuse_another_pattern(tmp_path):
    with pytest.raises(ValueError, match="values_"):
        restored(tmp_path, weight(), weight(SHIFTED))


def test_an_unfrozen_checkpoint_brings_its_pattern(tmp_path):
    assert_equal(restored(tmp_path, js.unfreeze(weight()), js.asarray(SHIFTED)), W)


def test_training_goes_on_from_a_checkpoint(tmp_path):
    run = adam_step(adam_step(adam_step(before_adam(W))))
    run = js.freeze(restored(tmp_path, js.unfreeze(run), js.unfreeze(before_adam(SHIFTED))))
    assert_equal(adam_step(run)[0], after_adam(4), atol=1e-4)


def test_a_released_checkpoint_opens():
    with ocp.StandardCheckpointer() as checkpointer:
        for a in checkpointer.restore(RELEASED / "released_orbax", released_like()).values():
            assert_equal(a, SAVED)
