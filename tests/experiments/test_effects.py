"""Segments named in the plan, and their claim levels."""

import pytest

from checks import InputError
from pymc_models import ClaimLevel


def build_round(phone, laptop, sizes=(1000, 1000, 1000, 1000)):
    return {
        "device": ["phone", "phone", "laptop", "laptop"],
        "arm": ["A", "B", "A", "B"],
        "successes": [*phone, *laptop],
        "trials": list(sizes),
    }


def get_claims(status):
    return status.segments.summary()["claim"].droplevel("arm").to_dict()


def test_planned_segment_is_confirmed_only_by_replication(new):
    first = build_round((100, 200), (100, 101))
    replicated, unreplicated = (new(by="device", looks=[2000, 4000]) for _ in range(2))
    status = replicated.add(first)
    assert set(get_claims(status).values()) == {ClaimLevel.HONEST_ESTIMATE}
    assert "ship" not in status.text  # nor has the experiment finished

    status = replicated.add(build_round((102, 190), (100, 98)))
    assert get_claims(status) == {"phone": "confirmed", "laptop": "honest_estimate"}
    assert "There, ship B" in status.text

    unreplicated.add(first)
    status = unreplicated.add(build_round((100, 104), (100, 98)))
    assert status.segments.summary().loc[("phone", "B"), "lower"] > 0
    assert get_claims(status)["phone"] == "honest_estimate"


def test_reversed_effect_is_not_confirmed(new):
    experiment = new(by="device")
    experiment.add(build_round((100, 150), (100, 101)))
    status = experiment.add(build_round((300, 100), (100, 98)))
    assert status.segments.summary().loc[("phone", "B"), "upper"] < 0
    assert get_claims(status)["phone"] == "honest_estimate"


def test_amended_segments_use_only_later_rounds(new):
    experiment = new(looks=[2000, 4000, 6000])
    experiment.add(build_round((100, 400), (100, 100)))
    assert experiment.amend("Phones looked good", by="device").to_dict()["segments"] == []
    status = experiment.add(build_round((100, 100), (100, 100)))
    assert status.segments.summary()["effect"].abs().max() < 1e-6
    assert "only the 1 round added while it did" in status.text


def test_allocation_by_segment_keeps_control_and_is_unbiased(new):
    experiment = new(by="device", allocation="thompson", by_segment=True, control_share=0.3)
    shares = experiment.add(build_round((500, 600), (150, 50))).allocation
    assert (shares["phone"]["A"], shares["laptop"]["A"]) == pytest.approx((0.3, 0.83), abs=0.011)
    # The same rates: B now has most of the phones, which convert far better in either arm.
    status = experiment.add(build_round((300, 840), (249, 17), (600, 1400, 1660, 340)))
    assert status.summary().loc["B", "lift"] == pytest.approx(0, abs=1e-3)
    assert not status.to_dict()["split"]["broken"]


def test_incomplete_segment_is_excluded_and_disclosed(new):
    experiment = new(by="device", allocation="thompson", by_segment=True)
    status = experiment.add(build_round((100, 100), (0, 3), (1000, 1000, 0, 3)))
    assert status.summary().loc["B", "lift"] == pytest.approx(0)
    assert "leave out 0.1 percent" in status.text
    assert {s["segment"]: s["effect"] for s in status.to_dict()["segments"]}["laptop"] is None
    assert status.allocation["laptop"] == {"A": 0.5, "B": 0.5}


def test_segment_limit_applies_across_rounds(new):
    def build_rows(start):
        return {"id": [*range(start, start + 600)] * 2, "arm": ["A"] * 600 + ["B"] * 600}

    experiment = new(by="id")
    experiment.add(build_rows(0) | {"outcome": [0, 1] * 600})
    with pytest.raises(InputError, match="1,200 segments"):
        experiment.add(build_rows(600) | {"outcome": [0, 1] * 600})


def test_ratio_mismatch_suppresses_recommendation(new):
    experiment = new(by="device", looks=[2000], sustained_rounds=1)
    status = experiment.add(build_round((100, 200), (100, 101), (1000, 700, 1000, 1000)))
    assert status.segments.summary().loc[("phone", "B"), "lower"] > 0
    assert "ship" not in status.segments.text


def test_segment_without_buyers_has_nonzero_interval(new):
    spent = [0] * 100 + [80, *[0] * 9] * 20
    table = {"device": ["new"] * 100 + ["old"] * 200, "revenue": spent}
    table["arm"] = ["A"] * 50 + ["B"] * 50 + ["A"] * 100 + ["B"] * 100
    effects = new(metric="revenue", by="device").add(table).segments.summary()
    assert (effects["upper"] > 1).all()


def test_segment_effects_use_profit_with_costs(new):
    experiment = new(by="device", looks=[2000], sustained_rounds=1, value=10, cost=[0, 1])
    status = experiment.add(build_round((100, 300), (100, 130)))
    effects = status.segments.summary()["effect"].droplevel("arm").to_dict()
    assert effects == pytest.approx({"phone": 1, "laptop": -0.7}, abs=0.05)
    assert "There, keep A" in status.text


def test_broken_split_makes_every_claim_exploratory(new):
    table = {"arm": list("ABAB"), "device": list("xxyy"), "trials": [500, 900, 500, 900]}
    experiment = new(by="device")
    for successes in ([50, 200, 55, 190], [52, 195, 49, 205]):
        status = experiment.add(table | {"successes": successes})
    assert {*status.claims, *status.segments.claims} == {"exploratory"}
    assert status.text.startswith("Check the split before choosing B")
    assert "honest" not in status.text
    assert "safe" not in status.text
    assert status.segments.plot().axes


def test_doubtful_split_is_reported_with_its_p_value(new):
    status = new().add({"A": (100, 1000), "B": (110, 1130)})
    assert status.claims == ["honest_estimate"]
    assert "p = 0.0052" in status.text
