"""A graph attention network (Veličković et al., 2018) on a citation graph, such as Cora."""

import jax
from node_classification import arguments, dropout, train

import jsparse as js

HEADS, HIDDEN, DROPOUT = 8, 8, 0.6


def initialise(key, features, classes):
    def layer(key, inputs, heads, width):
        glorot, keys = jax.nn.initializers.glorot_uniform(), jax.random.split(key)
        return glorot(keys[0], (inputs, heads * width)), glorot(keys[1], (heads, width, 2))

    keys = jax.random.split(key)
    return layer(keys[0], features, HEADS, HIDDEN), layer(keys[1], HEADS * HIDDEN, 1, classes)


def attend(parameters, graph, x, key):
    """One layer. Its heads share the graph's pattern."""
    w, a = parameters
    keys = None if key is None else jax.random.split(key, len(a) + 1)

    def head(h, a, key):
        own, other = (h @ a).T
        scores = graph.map(lambda _, s, t: jax.nn.leaky_relu(s + t, 0.2), own[:, None], other[None])
        return dropout(key, js.softmax(scores), DROPOUT) @ h

    first, rest = (None, None) if key is None else (keys[0], keys[1:])
    h = (dropout(first, x, DROPOUT) @ w).reshape(len(x), len(a), -1)
    return jax.vmap(head, (1, 0, 0), 1)(h, a, rest).reshape(len(x), -1)


def gat(parameters, graph, words, key):
    keys = (None, None) if key is None else jax.random.split(key)
    hidden = jax.nn.elu(attend(parameters[0], graph, words, keys[0]))
    return attend(parameters[1], graph, hidden, keys[1])


def main(path=None, seeds=5, epochs=600):
    return train(initialise, gat, path, seeds, epochs, learning_rate=0.005)


if __name__ == "__main__":
    main(**arguments(__doc__))
