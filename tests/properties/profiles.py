"""How many cases a property gets, and where they come from."""

import os
import random

import hypothesis
import jax
import pytest
from hypothesis import strategies as st

LONG = float(os.environ.get("JSPARSE_LONG", 0))
SEED = os.environ.get("JSPARSE_SEED")


def sizes(quick, sweep):
    """Parametrises a test by its number of `examples`. With 0 it runs in the sweep alone."""
    wide = pytest.param(max(round(sweep * (LONG or 1)), 1), marks=pytest.mark.sweep, id="sweep")
    return pytest.mark.parametrize("examples", [pytest.param(quick, id="quick")][:quick] + [wide])


def for_all(examples, holds, salt=""):
    """Calls `holds` with seeded generators. Nothing shrinks: each attempt would compile."""
    salt += os.urandom(4).hex() if LONG else ""

    @hypothesis.settings(
        max_examples=examples,
        derandomize=not LONG,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(st.just(SEED) if SEED else st.integers(0, 2**32).map(f"{salt}{{}}".format))
    def run(seed):
        holds(random.Random(seed))

    run()
    if LONG:  # Thousands of programs would use up the process's memory maps.
        jax.clear_caches()
