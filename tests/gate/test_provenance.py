"""The gate reads a prior's typed provenance, never its `source` text."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

import pymc_models as pmm
from checks import storage
from checks.errors import InputError
from pymc_models.distributions import Beta
from pymc_models.families.binomial import Rates
from pymc_models.families.normal import Estimates
from pymc_models.families.poisson import Events
from pymc_models.gate.history import compute_totals, describe_totals
from pymc_models.gate.migration import parse_v1_signature, parse_v1_source
from pymc_models.gate.saved import SavedPrior
from pymc_models.priors.provenance import DataTotals, Provenance
from pymc_models.priors.types import Fixed, Pooled

RELEASED_PRIORS = Path(__file__).parents[1] / "released" / "files" / "priors"
HISTORY = Rates([12, 9, 15, 11, 14, 8, 13, 10], [100] * 8)
EVENT_HISTORY = Events([3, 9, 5, 7], [10.0, 20.0, 15.0, 12.5])


@pytest.mark.parametrize(
    "source",
    [
        "set by hand, scaled to the history",
        "the default, scaled to the history",
        "from a history of 8 groups with 92 of 800 in all",
    ],
)
def test_source_text_does_not_change_the_verdict(source, tmp_path):
    prior, path = Fixed(Beta(40, 60), source=source), tmp_path / "prior.json"
    assert pmm.vet(prior, history=HISTORY).verdict == "reject"
    pmm.vet(prior, save=path)
    reloaded = pmm.vet(path, history=HISTORY)
    assert (reloaded.verdict, reloaded.prior.source) == ("reject", source)


@pytest.mark.parametrize(
    ("data", "references", "scaled_to"),
    [
        (HISTORY, {}, None),
        (HISTORY, {"plausible": (0.1, 0.3)}, "range"),
        (HISTORY, {"history": HISTORY}, "history"),
        (EVENT_HISTORY, {}, "exposures"),
        (EVENT_HISTORY, {"plausible": (0.1, 1.0)}, "range"),
        (EVENT_HISTORY, {"history": EVENT_HISTORY}, "history"),
        (Estimates([1.0, 2.0], [0.5, 0.5]), {}, "standard_errors"),
    ],
)
def test_default_records_what_set_its_scale(data, references, scaled_to):
    prior = data.resolve_prior_defaults(Pooled(source="my label"), **references)
    assert (prior.provenance, prior.source) == (Provenance("default", scaled_to), "my label")


def test_provenance_survives_saving(tmp_path):
    path = tmp_path / "prior.json"
    pmm.vet(pmm.prior_from_history(HISTORY), save=path)
    assert json.loads(path.read_text())["version"] == 2
    reloaded = pmm.vet(path, history=HISTORY.take(slice(None, None, -1)))
    assert reloaded.prior.provenance == Provenance("history", totals=DataTotals(92, 800))
    assert reloaded.verdict == "not vetted"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("fixed", Provenance()),
        ("user-source", Provenance()),
        ("range", Provenance()),
        ("flat", Provenance("default")),
        ("events-scaled-to-range", Provenance("default", "range")),
        ("events-scaled-to-history", Provenance("default", "history")),
        ("from-history", Provenance("history", totals=DataTotals(122, 1020))),
        ("from-history-discounted", Provenance("history", totals=DataTotals(122, 1020))),
        ("from-archive", Provenance("archive")),
    ],
)
def test_version_1_migrates_with_a_valid_checksum(name, expected):
    record = storage.load(SavedPrior, RELEASED_PRIORS / f"{name}.json")
    assert (record.version, record.edited) == (1, False)
    assert record.to_prior().provenance == expected


@pytest.mark.parametrize("family", ["rates", "events"])
def test_version_1_user_text_is_not_mistaken_for_a_default(family):
    assert parse_v1_source("set by hand, scaled to the history", family) == Provenance()


@pytest.mark.parametrize(
    "data",
    [
        Rates([1, 123_456_789_012], [5, 987_654_321_098]),
        Events([1, 0], [1e-7, 1 / 3e7]),
        Events([12_345, 7], [1e13, 1 / 3]),
        Estimates([-12_345.678, 1 / 3], [0.123456, 7.0]),
    ],
)
def test_version_1_signature_gives_the_same_totals(data):
    assert parse_v1_signature(describe_totals(data)) == compute_totals(data)


def test_version_1_prior_keeps_the_rule_that_accepted_it(tmp_path):
    path = tmp_path / "prior.json"
    record = storage.load(SavedPrior, RELEASED_PRIORS / "fixed-with-range.json")
    record = msgspec.structs.replace(record, prior="beta(30,70)", plausible=(0.03, 0.23))
    storage.save(record, path)
    assert pmm.vet(path).verdict == "reject"  # edited
    storage.save(msgspec.structs.replace(record, checksum=record._compute_checksum()), path)
    assert pmm.vet(path).verdict == pmm.vet(path, plausible=(0.03, 0.23)).verdict == "warn"
    assert pmm.vet(path, plausible=(0.02, 0.23)).verdict == "reject"
    pmm.Experiment.new(
        tmp_path / "experiment.json", arms=["A", "B"], looks=[100], threshold=0.001, prior=path
    )


def test_saving_the_same_prior_over_version_1_keeps_the_file(tmp_path):
    path = Path(shutil.copy(RELEASED_PRIORS / "fixed.json", tmp_path))
    content = path.read_bytes()
    pmm.vet(json.loads(content)["prior"], save=path)
    assert path.read_bytes() == content
    with pytest.raises(InputError, match="another prior"):
        pmm.vet("beta(3,4)", save=path)
