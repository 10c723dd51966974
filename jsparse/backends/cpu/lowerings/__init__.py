"""For each primitive, which kernel its operands need and how they are laid out for it."""

from jsparse.backends.cpu.lowerings import (  # noqa: F401
    checks,
    coiterate,
    contraction,
    positions,
    segment_argmax,
    segment_softmax,
    sort,
    spgemm,
)
