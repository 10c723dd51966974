"""A graph convolutional network (Kipf and Welling, 2017) on a citation graph, such as Cora."""

import jax
from node_classification import arguments, dropout, train

HIDDEN, DROPOUT = 32, 0.6


def initialise(key, features, classes):
    shapes = (features, HIDDEN), (HIDDEN, classes)
    return [
        jax.nn.initializers.glorot_uniform()(k, s) for k, s in zip(jax.random.split(key), shapes)
    ]


def gcn(weights, graph, words, key):
    keys = (None, None) if key is None else jax.random.split(key)
    scale = graph.sum(1) ** -0.5
    graph = graph * scale[:, None] * scale[None, :]
    hidden = jax.nn.relu(graph @ (dropout(keys[0], words, DROPOUT) @ weights[0]))
    return graph @ (dropout(keys[1], hidden, DROPOUT) @ weights[1])


def main(path=None, seeds=5, epochs=300):
    return train(initialise, gcn, path, seeds, epochs, learning_rate=0.01)


if __name__ == "__main__":
    main(**arguments(__doc__))
