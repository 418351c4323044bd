"""What identifies a study in an SBC store.

The names here are part of the stored format, version 1. They are spelled out so that the classes
and fields of the code can be renamed without invalidating a store. Do not change them.
"""

from collections.abc import Sequence

from checks.calibration.remap import Calibration
from checks.sbc.fingerprint import StoredObject
from pymc_models.families.normal import Estimates
from pymc_models.models.base import Model
from pymc_models.models.design import VarianceComponent
from pymc_models.models.exchangeable import ExchangeableModel
from pymc_models.models.hurdle import HurdleModel
from pymc_models.models.meta_analysis import MetaAnalysisModel
from pymc_models.models.multilevel import MultilevelModel
from pymc_models.priors.types import Pooled, Prior
from pymc_models.validation.populations import TruePopulation
from pymc_models.validation.truth import TruthSource, get_true_prior


def describe_study(
    model: Model, source: TruthSource | None, engine: str, calibration: Calibration | None
) -> StoredObject:
    """The identity of SBC of `model`, with the truth from `source` or else from its posterior."""
    fields: dict[str, object]
    labels, truth = list(model.data.labels), source and _describe_prior(get_true_prior(source))
    prior = _describe_prior(model.prior)
    if isinstance(source, Model) and source.control_index == 0 and calibration is None:
        match model, engine:
            case HurdleModel(conversion=ExchangeableModel(totals=totals)), "exact":
                fields = {"prior": prior, "truth": truth, "design": totals, "groups": labels}
                return StoredObject("RevenueStudy", fields | {"spend": _describe_spend(model)})
            case MultilevelModel(), "nuts":
                dims = [
                    dim for dim in ("group", "region", "period", "covariate") if dim in model.coords
                ]
                coords = {dim: model.coords[dim] for dim in dims}
                fields = {"model": _describe_model(model), "truth": truth, "coords": coords}
                return StoredObject("StructureStudy", fields)
    fields = {
        "prior": prior,
        "design": _describe_model(model),
        "groups": labels,
        "truth": truth,
    }
    fields |= {"nuts": engine == "nuts", "calibration": calibration}
    if isinstance(source, Model) and source.control_index:
        fields["truth_control"] = source.control_index
    return StoredObject("GroupStudy", fields)


def describe_sweep(pairs: Sequence[tuple[Model, TruthSource]], model_name: str) -> StoredObject:
    """The identity of a calibration's sweep over (fitted model, true model) pairs."""
    cases = [
        (
            _describe_model(model),
            _describe_prior(model.prior),
            _describe_prior(get_true_prior(source)),
        )
        for model, source in pairs
    ]
    return StoredObject("_Sweep", {"cases": cases, "model": model_name})


def _describe_prior(prior: Prior | TruePopulation) -> object:
    if isinstance(prior, Pooled) and prior.level_spreads:
        return prior, prior.tails, prior.size_trend, prior.level_spreads
    if isinstance(prior, Pooled) and not prior.is_simple:
        return prior, prior.tails, prior.size_trend
    return prior


def _describe_model(model: Model) -> object:
    if isinstance(model, HurdleModel):
        return _describe_model(model.conversion), _describe_spend(model)
    if isinstance(model, MetaAnalysisModel):
        return model.totals, model.counts
    if not isinstance(model, MultilevelModel):
        return (model.totals, model.control_index) if model.control_index else model.totals
    design, rows, measured = model.design, model.rows, None
    levels = tuple(
        StoredObject("Level", {"name": e.name, "size": e.size, "rows": e.rows, "groups": e.groups})
        for e in map(VarianceComponent.expand_basis, design.levels)
    )
    design_fields = {
        "levels": levels,
        "conjugate": design.is_conjugate,
        "path": design.period_weights,
        "slopes": design.scaling.slope_weights if design.scaling else None,
    }
    if model.measurements:
        values, index = model.measurements
        measured = StoredObject("Measurements", {"values": values, "index": index})
        rows = Estimates(rows.outcome, rows.design)
    fields = {
        "prior": _describe_prior(model.prior),
        "design": StoredObject("Design", design_fields),
    }
    return StoredObject("Structured", fields | {"data": rows, "measured": measured})


def _describe_spend(model: HurdleModel) -> StoredObject:
    spend = model.spend
    fields = {"amounts": spend.amounts, "counts": spend.counts, "prior": spend.prior}
    return StoredObject("Spend", fields)
