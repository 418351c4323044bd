"""Resume an SBC store under the default model of the release that created it.

Ranks from two models cannot be mixed, so such a store is extended with its own model.
"""

from dataclasses import replace

import numpy as np

from checks.sbc.store import is_store_of
from checks.storage import PathLike
from pymc_models.models.base import Model
from pymc_models.models.hurdle import HurdleModel
from pymc_models.models.spend import Orders, Spend
from pymc_models.priors.types import Pooled
from pymc_models.validation.study import ModelStudy
from pymc_models.validation.truth import TruthSource

EARLIER_MODEL_NOTE = (
    "The store was created with the default model of release 0.1.0, so this checks that model. "
    "Give a new store to check the current one."
)


def find_earlier_study(study: ModelStudy, store: PathLike | None) -> ModelStudy | None:
    """`study` with the defaults of release 0.1.0, if they differ and `store` was made with them."""
    if store is None or is_store_of(store, study):
        return None
    source = study.source and restore_source(study.source)
    engine = "nuts" if study.engine == "laplace" else study.engine
    earlier = replace(study, model=restore_defaults(study.model), source=source, engine=engine)
    return earlier if is_store_of(store, earlier) else None


def restore_source(source: TruthSource) -> TruthSource:
    return restore_defaults(source) if isinstance(source, Model) else source


def restore_defaults(model: Model) -> Model:
    """`model` as release 0.1.0 would have built it."""
    if isinstance(model := restore_pooling(model), HurdleModel):
        return replace(model, spend=_build_common_scale_spend(model))
    return model


def restore_pooling(model: Model) -> Model:
    """`model` with the pooled prior of release 0.1.0, if it is pooled."""
    if not isinstance(prior := model.prior, Pooled):
        return model
    if isinstance(model, HurdleModel):
        model = replace(model, conversion=restore_pooling(model.conversion))
    return replace(model, prior=prior.restore_released_defaults())


def _build_common_scale_spend(model: HurdleModel) -> Spend:
    """Bands in money, common to all groups. A fingerprint depends on every bit of the result."""
    assert model.data.spend is not None
    visitor_counts = model.totals.design
    amounts, group_index, _ = Orders.from_visitors(
        model.data.spend, model.data.factors["group"].index
    )
    if not amounts.size:  # a placeholder that affects only the prior
        amounts, group_index = np.ones(1), np.array([len(visitor_counts)])
    median = np.median(amounts)
    distance = np.arcsinh((amounts - median) / min(median, amounts.std() + 1e-9 * median))
    band = np.unique(np.rint(distance / max(0.3, np.ptp(distance) / 64)), return_inverse=True)[1]
    shape = len(visitor_counts) + 1, int(band.max()) + 1
    counts, sums = (
        np.bincount(group_index * shape[1] + band, weights, np.prod(shape)).reshape(shape)
        for weights in (None, amounts)
    )
    pooled_counts = counts.sum(axis=0)
    means = np.where(counts, sums / counts.clip(1), sums.sum(axis=0) / pooled_counts)
    prior = np.broadcast_to(2.0 * pooled_counts / pooled_counts.sum(), shape)
    return Spend(
        np.column_stack([means[:-1], np.full(len(visitor_counts), 4.0 * amounts.max())]),
        np.column_stack([counts[:-1], np.zeros(len(visitor_counts), np.int64)]),
        np.column_stack([prior[:-1], 0.3 * visitor_counts / visitor_counts.sum()]),
    )
