"""The columns of a round, which are found as in `segments` and `decide`."""

import numpy as np
import pytest

import pymc_models as pmm
from checks.errors import InputError
from tests.data.test_adjustment import OUTLETS, simulate_visitors
from tests.data.test_dispersion import simulate_days, simulate_events, simulate_users, sum_rows

COUNTS = {"successes": [30, 20, 34, 22], "trials": [200] * 4, "device": ["x", "x", "y", "y"]}


@pytest.mark.parametrize(
    ("labels", "control"), [(["new", "old"], "new"), (["new", "Control"], "Control")]
)
@pytest.mark.parametrize("other_columns", [{}, {"name": list("abcd")}])
def test_arm_column_and_default_control_match(new, labels, control, other_columns):
    column = "variant" if other_columns else "group"
    table = {column: labels * 2, **other_columns, **COUNTS}
    status = new(arms=labels, control=None).add(table).to_dict()
    assert (status["columns"]["arm"], status["plan"]["arms"][0]) == (column, control)
    assert pmm.segments(table, by="device").to_dict()["control"] == control
    assert pmm.decide(table, prior="flat").summary().index.tolist() == labels


def test_segment_column_is_not_taken_for_arm(new):
    table = {"group": list("ABAB"), "segment": COUNTS["device"], **COUNTS}
    assert len(pmm.segments(table, by="segment").summary()) == 2
    assert len(new(by="segment").add(table).segments.summary()) == 2


@pytest.mark.parametrize(("role", "scale"), [("percent", 100), ("proportion", 1)])
def test_rounds_of_published_rates_match_counts(new, cli, role, scale):
    actual, expected = new(), new()
    for successes, options in (([98, 119], [f"--{role}", "rate"]), ([103, 111], [])):
        rows = [f"{arm},{scale * n / 1000:g},1000" for arm, n in zip("AB", successes, strict=True)]
        table = "\n".join(["arm,rate,visitors", *rows])
        assert cli("experiment", "add", actual.path, "-", *options, stdin=table).status == 0
        expected.add({"A": (successes[0], 1000), "B": (successes[1], 1000)})
    assert actual.status().summary().equals(expected.status().summary())


def test_percent_is_refused_with_successes(new):
    table = {"arm": ["A", "B"], "rate": [10, 12], "successes": [10, 12], "trials": [100, 100]}
    with pytest.raises(InputError, match="successes does not apply"):
        new().add(table, percent="rate", successes="successes")


@pytest.mark.parametrize(
    ("simulate", "metric"),
    [(simulate_users, "conversion"), (simulate_days, "conversion"), (simulate_events, "events")],
)
def test_overdispersed_round_matches_decide(new, simulate, metric):
    table = simulate(np.random.default_rng(0))
    actual, expected = new(metric=metric).add(table), pmm.decide(table, control="A")
    widths = [each.summary().eval("lift_upper - lift_lower")["B"] for each in (actual, expected)]
    independent = pmm.decide(sum_rows(table)).lifts[0]
    assert widths[0] == pytest.approx(widths[1], rel=0.01)
    assert widths[0] > 1.2 * (independent.upper - independent.lower)


def test_sample_ratio_of_a_round_counts_users(new):
    table = simulate_users(np.random.default_rng(0))
    table["trials"][0] += 600
    assert not new().add(table).to_dict()["split"]["broken"]
    assert new().add(sum_rows(table)).to_dict()["split"]["broken"]


def test_differences_between_segments_are_not_overdispersion(new):
    rows = [(arm, name, rate) for arm in "AB" for name, rate in (("x", 5), ("y", 50))] * 6
    arms, devices, successes = zip(*rows, strict=True)
    table = {"arm": arms, "device": devices, "successes": successes, "trials": [100] * 24}
    assert new(by="device").add(table).state.design_effect == 1
    assert new().add(table).state.design_effect > 10


def test_confounded_round_is_refused_and_its_strata_can_be_rounds(new):
    experiment = new()
    with pytest.raises(InputError, match="different mixes of 'outlet'"):
        experiment.add(OUTLETS)
    experiment.add({"A": (450, 9000), "B": (50, 1000)}, split=[90, 10])
    status = experiment.add({"A": (200, 1000), "B": (1800, 9000)}, split=[10, 90])
    assert status.summary()["mean"].tolist() == pytest.approx([0.125, 0.125], abs=0.001)


@pytest.mark.parametrize(
    ("metric", "outcome"), [("conversion", "bought"), ("mean", "minutes"), ("revenue", "spend")]
)
def test_visitor_rows_are_refused_only_if_confounded(new, metric, outcome):
    rng, experiment = np.random.default_rng(0), new(metric=metric, outcome=outcome)
    columns = ["arm", "outlet", outcome]
    with pytest.raises(InputError, match="different mixes of 'outlet'"):
        experiment.add(simulate_visitors(rng, 8000, is_uneven=True).select(columns))
    assert len(experiment.add(simulate_visitors(rng, 8000)).to_dict()["rounds"]) == 1
