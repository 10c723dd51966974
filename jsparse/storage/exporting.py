"""The array's static metadata as bytes, so that `jax.export` can serialise sparse arguments."""

import io
import json
from typing import Any

import jax
import numpy as np

from jsparse.encoding import Encoding
from jsparse.storage.array import SparseArray
from jsparse.storage.layout import Layout, layout_of
from jsparse.storage.pattern import FrozenPattern, Pattern


def _serialise(static: Any) -> bytes:
    layout, frozen = (static, None) if isinstance(static, Layout) else static
    buffers = frozen.pattern.buffers() if frozen else []
    lengths = frozen and jax.tree.map(len, frozen.pattern)  # Says which levels have buffers.
    header = json.dumps([str(layout.encoding), layout.shape, layout.stored_shape, lengths])
    file = io.BytesIO()
    for array in (np.frombuffer(header.encode(), np.uint8), *buffers):
        np.save(file, array)
    return file.getvalue()


def _deserialise(data: bytes) -> Any:
    file = io.BytesIO(data)
    text, shape, stored_shape, lengths = json.loads(np.load(file).tobytes())
    layout = layout_of(Encoding.parse(text), tuple(shape), tuple(stored_shape))
    if lengths is None:
        return layout
    pattern = Pattern(tuple(lengths[0]), tuple(lengths[1]), lengths[2])
    return layout, FrozenPattern(jax.tree.map(lambda _: np.load(file), pattern))


jax.export.register_pytree_node_serialization(
    SparseArray,
    serialized_name="jsparse.SparseArray",
    serialize_auxdata=_serialise,
    deserialize_auxdata=_deserialise,
)
