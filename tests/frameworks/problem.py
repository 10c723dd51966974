"""One small regression that every framework trains, and what NumPy says its gradient is."""

import numpy as np

import jsparse as js
from tests.formats import dense

W, X = dense((5, 7)) / 4, dense((3, 5), 1, density=0.6) / 4
GRADIENT = X.T @ X @ W * (W != 0)
SHIFTED = np.roll(W, 1, axis=1)  # As many entries, elsewhere.


def weight(matrix=W):
    return js.freeze(js.asarray(matrix))


def loss(y):
    return (y**2).sum() / 2
