"""Leave-one-group-out by importance sampling and refits, against the exact computation."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pymc_models as pmm
from checks import InputError
from pymc_models.diagnostics.cross_validation import ImportanceLeaveOneOut, cross_validate
from pymc_models.examples import halloway
from pymc_models.families.binomial import Rates
from tests.sample_tables import format_options, make_shop, make_stores


def force_importance_sampling(fit):
    return ImportanceLeaveOneOut(fit.model, fit.solved, np.arange(len(fit.labels)), seed=0)


@pytest.mark.filterwarnings("ignore::checks.UncalibratedWarning")
@pytest.mark.parametrize("prior", ["pooled", "flat", "complete", "empirical"])
def test_importance_sampling_matches_exact_leave_one_out(prior):
    fit = pmm.fit(halloway.table(), prior=prior)
    exact, sampled = cross_validate(fit), force_importance_sampling(fit)
    assert_allclose(sampled.compute_log_scores(), exact.compute_log_scores(), atol=0.15)
    p_values = [each.check_predictions(fit.labels, 0).p_values for each in (exact, sampled)]
    assert_allclose(*p_values, atol=0.08)


def test_influential_group_is_refitted():
    fit = pmm.fit(Rates([100, 104, 98, 101, 250], [1000] * 5), prior="pooled(tails=light)")
    exact, sampled = cross_validate(fit), force_importance_sampling(fit)
    assert 4 in sampled._refits
    assert_allclose(sampled.compute_log_scores(), exact.compute_log_scores(), atol=0.5)

    unrefitted = replace(sampled)
    vars(unrefitted)["_refits"] = {}
    assert unrefitted.compute_log_scores()[4] > exact.compute_log_scores()[4] + 1


def test_spend_cancels_when_revenue_priors_are_compared():
    fit = pmm.fit(make_shop(), revenue="spend")
    actual, expected = (pmm.compare(each).summary().behind for each in (fit, fit.conversion))
    assert_allclose(actual[expected.index], expected, atol=0.2)


def test_fits_are_matched_by_label_in_any_row_order():
    table = make_stores(8)
    fits = {"forward": pmm.fit(table), "backward": pmm.fit(table[::-1])}
    assert_allclose(pmm.compare(fits).summary()[["behind", "se"]], 0, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table[1:], "different groups"),
        (lambda table: table.assign(trials=table.trials + 1), "different data"),
        (
            lambda table: table.rename(columns={"trials": "exposure", "successes": "events"}),
            "kinds",
        ),
    ],
)
def test_fits_of_other_data_are_refused(change, message):
    table = make_stores(8)
    with pytest.raises(InputError, match=message):
        pmm.compare({"first": pmm.fit(table), "second": pmm.fit(change(table))})


@pytest.mark.slow
def test_compare_command_prefers_the_true_covariate(cli):
    table = make_stores(40, 1, trials=(200, 400)).to_csv(index=False)
    options = format_options({"covariates": "size", "without": "covariates"})
    best, reduced = cli("compare", "-", *options, "--json", stdin=table).json["priors"]
    assert (best["model"], reduced["model"]) == ("the full model", "without covariates")
    assert reduced["behind"] > 2 * reduced["se"]
