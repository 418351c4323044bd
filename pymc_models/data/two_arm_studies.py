"""From a row for each arm of each study to a row a study, for a meta-analysis."""

from dataclasses import replace
from typing import cast

import numpy as np

from checks.display.formatting import format_list
from checks.errors import InputError
from pymc_models.data.columns import ColumnSpec, find_control, is_control_label
from pymc_models.data.dataset import Dataset
from pymc_models.families.binomial import Rates
from pymc_models.families.contrasts import EFFECT_SCALES
from pymc_models.tables.cells import Factor


def pair_arms(data: Dataset, spec: ColumnSpec) -> Dataset:
    """The dataset of each study's effect, with its 2 by 2 counts."""
    scale = spec.effect or "log-odds-ratio"
    if scale not in EFFECT_SCALES:
        raise InputError.unknown("effect", scale, EFFECT_SCALES)
    if type(data.rows.imputed) is not Rates or data.spend is not None or data.structure:
        raise InputError(
            "A meta-analysis by arm takes successes out of trials, and no region, covariates or "
            "period. For anything else, give each study's estimate and se."
        )
    arms, study_count = data.factors["arm"].labels, len(data.labels)
    choices = format_list([repr(arm) for arm in arms], "or")
    if len(arms) != 2:
        raise InputError(
            f"A meta-analysis compares two arms, but {data.columns['arm']!r} names {len(arms):,}: "
            f"{choices}. Keep the rows of two, labelled alike in every study."
        )
    # A wrong guess would reverse every effect, so the first arm is no default here.
    if spec.control is None and not any(map(is_control_label, arms)):
        raise InputError(f"Say which arm is the control: {choices}.")
    control_index = find_control(arms, spec.control)

    totals, indices = data.aggregate_by("arm", "group")
    cells = (indices["arm"] != control_index).astype(np.int64), indices["group"]
    positions = np.full((2, study_count), len(totals))
    positions[cells] = np.arange(len(totals))
    counts = cast(Rates, totals.concatenate(totals.create_empty()).take(positions))
    if (incomplete := np.flatnonzero((counts.trials == 0).any(axis=0))).size:
        studies = format_list([repr(data.labels[index]) for index in incomplete.tolist()])
        raise InputError(f"Each study needs trials in both arms, which {studies} lacks.")
    factors = {
        "group": Factor(list(data.labels), np.arange(study_count)),
        "arm": Factor([arms[control_index], arms[1 - control_index]], np.arange(2)),
    }
    rows = EFFECT_SCALES[scale].from_counts(counts)
    return replace(data, rows=rows, factors=factors, arm_counts=counts)


def get_arm_options(data: Dataset) -> dict[str, str]:
    """The `control` and `effect` that `data` was read with, if it is of two-arm studies."""
    scales = [name for name, family in EFFECT_SCALES.items() if type(data.rows) is family]
    return {"control": data.factors["arm"].labels[0], "effect": scales[0]} if scales else {}
