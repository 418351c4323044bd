import itertools

import pytest

from pymc_models.experiments.experiment import Experiment


@pytest.fixture
def new(tmp_path):
    """Create an experiment of A and B with five looks of 1,000; keywords override settings."""
    paths = (tmp_path / f"test{number}.json" for number in itertools.count())
    defaults = {"arms": ["A", "B"], "control": "A", "threshold": 0.001}
    defaults["looks"] = [1000, 2000, 3000, 4000, 5000]
    return lambda **settings: Experiment.new(next(paths), **defaults | settings)


@pytest.fixture
def counts():
    """`counts(A=(100, 1000), B=(120, 1000))` is a round's table."""

    def build_table(**arms):
        successes, trials = zip(*arms.values(), strict=True)
        return {"arm": list(arms), "successes": list(successes), "trials": list(trials)}

    return build_table
