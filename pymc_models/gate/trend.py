"""The test of exchangeability against a trend of the groups' parameter with their size."""

import numpy as np
from scipy import special

from pymc_models.families.base import Family
from pymc_models.families.population import PopulationShape
from pymc_models.gate.assumptions import AssumptionTest
from pymc_models.priors.types import Prior

_CHECK_NAME = "Trend with sample size"
_MIN_GROUP_COUNT = 6
_SIGNIFICANCE_LEVEL = 0.01
_MIN_EXPLAINED_FRACTION = 0.1
"""The fraction of the between-group variance that a trend must explain to cause a warning."""


def check_size_trend(data: Family, prior: Prior | None = None) -> AssumptionTest:
    """Random-effects meta-regression of the groups' unpooled estimates on log size.

    It is skipped if `prior`, with its defaults resolved, models such a trend.
    """
    if prior and PopulationShape.from_design(prior, data).trend_probability:
        detail = f"The model allows the {data.quantity} to trend with sample size."
        return AssumptionTest(_CHECK_NAME, False, None, detail)
    data = data.take(data.size > 0)
    size, observed = data.size, data.observed
    if len(data) < _MIN_GROUP_COUNT or np.ptp(size) == 0 or np.ptp(observed) == 0:
        detail = "Too few groups differ in size and outcome to test for a trend with sample size."
        return AssumptionTest(_CHECK_NAME, False, None, detail)

    # The variance between groups by the method of moments (DerSimonian and Laird).
    total = data.aggregate_all()
    within_variance = total.update(data.defaults(None).flat).sd[0] ** 2 * total.size[0] / size
    precision = 1 / within_variance
    excess = precision @ (observed - total.observed[0]) ** 2 - (len(data) - 1)
    between_variance = max(
        excess / (precision.sum() - precision @ precision / precision.sum()), 0.0
    )

    weights = 1 / (within_variance + between_variance)
    x, y = (v - np.average(v, weights=weights) for v in (np.log(size), observed))
    x_sum_squares, degrees_of_freedom = weights @ x**2, len(data) - 2
    slope = weights @ (x * y) / x_sum_squares
    dispersion = max(weights @ (y - slope * x) ** 2 / degrees_of_freedom, 1.0)
    p_value = float(
        2 * special.stdtr(degrees_of_freedom, -abs(slope) * np.sqrt(x_sum_squares / dispersion))
    )
    if (
        p_value >= _SIGNIFICANCE_LEVEL
        or slope**2 * x_sum_squares / weights.sum() < _MIN_EXPLAINED_FRACTION * between_variance
    ):
        detail = f"The {data.quantity} shows no trend with sample size that would matter."
        return AssumptionTest(_CHECK_NAME, False, p_value, detail)

    median_size = np.median(size)
    is_small = size <= median_size if median_size < size.max() else size < median_size
    small_estimate, large_estimate = (
        data.format_values(data.take(half).aggregate_all().observed[0])[0]
        for half in (is_small, ~is_small)
    )
    direction, bias = ("rises", "overstates") if slope > 0 else ("falls", "understates")
    return AssumptionTest(
        _CHECK_NAME,
        True,
        p_value,
        f"The {data.quantity} {direction} with sample size ({small_estimate} in the smaller "
        f"groups, {large_estimate} in the larger). Pooling assumes no such link, so it {bias} the "
        "smallest groups: add size as a covariate, or pool groups of like size.",
    )
