"""From torch's tensors, in any layout and on any device."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jsparse.encoding import bsr, resolve_format
from jsparse.interop.sources import Listed, Segmented, Source


def read_torch(x: Any) -> Source | np.ndarray:
    """The buffers of a sparse tensor, or the elements of a dense one."""
    import torch

    x, shape = x.detach(), tuple(x.shape)
    by_row, by_column = (torch.sparse_csr, torch.sparse_bsr), (torch.sparse_csc, torch.sparse_bsc)
    if x.layout == torch.sparse_coo and x.sparse_dim():
        encoding = resolve_format("coo", x.ndim, n_dense=x.dense_dim())
        return Listed(encoding, shape, list(_numpy(x._indices())), _numpy(x._values()))
    if x.layout not in by_row + by_column:
        return _numpy(x.to_dense())
    values, n_batch = _numpy(x.values()), x.ndim - 2 - x.dense_dim()
    r, c = values.shape[n_batch + 1 : values.ndim - x.dense_dim()] or (1, 1)
    matrix = bsr(r, c)
    if x.layout in by_row:
        buffers = x.crow_indices(), x.col_indices()
    else:  # Columns of blocks, each of which is still stored by rows.
        buffers = x.ccol_indices(), x.row_indices()
        matrix = matrix.replace(levels=bsr(c, r).transposed((1, 0)).levels[:2] + matrix.levels[2:])
    encoding = matrix.with_features(x.dense_dim()).batched(n_batch)
    return Segmented(encoding, shape, _numpy(buffers[0]), _numpy(buffers[1]), values)


def _numpy(x: Any) -> np.ndarray:
    import torch

    name = str(x.dtype).removeprefix("torch.")
    if hasattr(np, name):
        return x.numpy(force=True)
    if name == "complex32":
        return x.to(torch.complex64).numpy(force=True)
    if not (x.dtype.is_floating_point and hasattr(jnp, name)):
        raise ValueError(
            f"asarray: JAX has no dtype like {x.dtype}. Convert the tensor to float32 first; a "
            "quantised one with dequantize()."
        )
    return x.float().numpy(force=True).astype(getattr(jnp, name))  # bfloat16 and 8-bit floats.
