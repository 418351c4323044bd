import numpy as np
import pymc as pm
import pytensor
import pytest

from checks.gate.models import vet
from checks.gate.repair import repair_priors
from tests.checks.corpus import CORPUS

QUICK = {"linear", "poisson", "eight_schools", "hurdle_lognormal", "autoregression", "icar"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in CORPUS]
)
def test_sensible_prior_passes_and_absurd_prior_is_rejected_and_repaired(name):
    case = CORPUS[name]
    vet(case.build(case.sensible), *case.expectations).require(strict=True)
    repair = repair_priors(case.build(case.absurd), *case.expectations)
    assert repair.original.verdict == "reject"
    assert tuple(change.name for change in repair.changes) == case.faulty_priors
    vet(repair.model, *case.expectations, seed=1).require(strict=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["eight_schools", "paired_scores", "lkj_varying_slopes", "normal_mixture", "named_dimensions"],
)
def test_repaired_model_works_in_pymc(name):
    case = CORPUS[name]
    model = repair_priors(case.build(case.absurd), *case.expectations).model
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        assert np.isfinite(list(model.point_logps().values())).all()
        assert np.isfinite(pm.draw(model.observed_RVs[0], random_seed=0)).all()
