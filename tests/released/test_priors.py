"""Priors saved by the release keep their checksum, source, verdict and estimates."""

import json
from pathlib import Path

import pytest

import checks
import pymc_models as pmm

ARMS = {"A": (10, 100), "B": (20, 100)}
GROUP_PRIORS = {
    "fixed": "rates.csv",
    "flat": "rates.csv",
    "complete": "rates.csv",
    "pooled": "rates.csv",
    "pooled-with-range": "rates.csv",
    "fixed-with-range": "rates.csv",
    "fixed-with-history": "rates.csv",
    "from-history": "rates.csv",
    "from-history-discounted": "rates.csv",
    "range": "rates.csv",
    "mean": "rates.csv",
    "quantiles": "rates.csv",
    "overridden": "rates.csv",
    "user-source": "rates.csv",
    "events-unscaled": "events.csv",
    "events-scaled-to-range": "events.csv",
    "events-scaled-to-history": "events.csv",
    "estimates-scaled-to-range": "estimates.csv",
}
DECISION_PRIORS = ["sceptical", "from-archive", "with-rule"]


def read_record(name):
    return json.loads(Path(f"priors/{name}.json").read_text("utf-8"))


def summarize_fit(name):
    fit = pmm.fit(GROUP_PRIORS[name], prior=f"priors/{name}.json")
    output = fit.to_dict()
    return {
        "edited": output["prior"]["edited"],
        "source": output["prior"]["source"],
        "verdict": output["gate"]["verdict"],
        "override": output["gate"]["override"],
        **{
            f"{column}[{group}]": value
            for column in ("mean", "lower", "upper")
            for group, value in fit.summary()[column].items()
        },
    }


def summarize_decision(name):
    decision = pmm.decide(ARMS, prior=f"priors/{name}.json")
    lift = decision.lifts[0]
    return {
        "action": decision.action,
        "choice": decision.choice,
        "lift_mean": lift.mean,
        "lift_lower": lift.lower,
        "lift_upper": lift.upper,
        "expected_loss": decision.summary().loc["B", "expected_loss"],
    }


@pytest.mark.parametrize("name", [*GROUP_PRIORS, *DECISION_PRIORS])
def test_prior_opens_unedited_with_its_source_and_verdict(name):
    record = read_record(name)
    vetting = pmm.vet(f"priors/{name}.json")
    assert vetting.to_dict()["prior"]["edited"] is False
    assert vetting.verdict == record["verdict"]
    assert record["source"] in vetting.disclosure


@pytest.mark.parametrize("name", GROUP_PRIORS)
def test_fit_matches_the_release(name, expected):
    assert summarize_fit(name) == pytest.approx(expected[name])


@pytest.mark.parametrize("name", DECISION_PRIORS)
def test_decision_matches_the_release(name, expected):
    assert summarize_decision(name) == pytest.approx(expected[name])


def test_saved_rule_supplies_the_threshold():
    assert pmm.decide(ARMS, prior="priors/with-rule.json").action == "stop"
    assert pmm.decide(ARMS, prior=read_record("with-rule")["prior"]).action != "stop"


def test_saved_history_is_recognised_as_the_fitted_data():
    independent = pmm.fit("rates.csv", prior="priors/fixed-with-history.json")
    reused = pmm.fit("rates-history.csv", prior="priors/fixed-with-history.json")
    assert independent.to_dict()["gate"]["verdict"] == "pass"
    assert reused.to_dict()["gate"]["verdict"] == "not vetted"


def test_edited_prior_is_detected():
    Path("edited.json").write_text(json.dumps(read_record("fixed") | {"prior": "beta(13,88)"}))
    assert pmm.vet("edited.json").to_dict()["prior"]["edited"] is True


def test_prior_is_refused_for_another_family():
    with pytest.raises(checks.InputError):
        pmm.fit("events.csv", prior="priors/pooled.json")
