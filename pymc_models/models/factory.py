"""The one place where a dataset and a prior select a model."""

from dataclasses import replace
from typing import cast

import numpy as np

from checks.arrays import Floats
from checks.errors import InputError
from pymc_models.data.columns import find_control
from pymc_models.data.dataset import Dataset
from pymc_models.families.contrasts import Contrasts
from pymc_models.models.base import Model
from pymc_models.models.exchangeable import ExchangeableModel
from pymc_models.models.hurdle import HurdleModel
from pymc_models.models.lift import LiftModel
from pymc_models.models.meta_analysis import MetaAnalysisModel
from pymc_models.models.multilevel import MultilevelModel
from pymc_models.models.shared_baseline import compute_shared_prior
from pymc_models.models.support import require_defined
from pymc_models.priors.types import Pooled, Prior, Sceptical, SharedBaseline

MAX_ARM_COUNT = 1_000


def build_model(
    data: Dataset, prior: Prior, *, control: object = None, past_orders: Floats | None = None
) -> Model:
    """Build the model of `data` under a prior whose defaults are resolved.

    Args:
        data: The rows, whose roles decide the structure.
        prior: The prior on each group's parameter, or for revenue on its conversion.
        control: The label of the arm that a sceptical prior's lifts are measured from.
        past_orders: Order values from a history, for the prior on spend.
    """
    model: Model
    if data.arm_counts is not None:
        model = MetaAnalysisModel(prior, data, cast(Contrasts, data.totals), data.arm_counts)
    elif needs_multilevel_model(data):
        if not isinstance(prior, Pooled):
            require_defined("multilevel", "a prior other than pooled")
        assert isinstance(prior, Pooled)
        model = MultilevelModel.from_dataset(data, prior)
    elif isinstance(prior, Sceptical):
        if not 2 <= (arm_count := len(data.labels)) <= MAX_ARM_COUNT:
            raise InputError(
                f"A prior on the lift needs 2 to {MAX_ARM_COUNT:,} arms, not {arm_count:,}."
            )
        model = LiftModel(prior, data, data.totals, find_control(data.labels, control))
    else:
        if isinstance(prior, SharedBaseline) and data.has_outcomes:
            prior = replace(prior, distribution=compute_shared_prior(data.totals))
        model = ExchangeableModel(prior, data, data.totals)
    if data.spend is None:
        return model
    return HurdleModel.from_conversion(model, np.empty(0) if past_orders is None else past_orders)


def needs_multilevel_model(data: Dataset) -> bool:
    """Whether the groups' totals are not sufficient statistics, so the prior must be pooled."""
    return bool(data.structure) or not data.rows.has_known_noise
