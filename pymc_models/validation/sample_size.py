"""`plan_sample_size`: how much data each group needs, by simulating the study and its analysis."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from scipy import optimize, special

from checks.arrays import Floats
from checks.display.formatting import format_percent, format_probability
from checks.display.result import Column, Finding, Result
from checks.errors import InputError
from pymc_models.data.columns import ColumnSpec
from pymc_models.data.reading import DesignLike, read_design
from pymc_models.gate.evaluation import PriorSource
from pymc_models.gate.history import HistoryLike
from pymc_models.gate.models import PriorOptions, build_gated_model
from pymc_models.gate.results import GateResult
from pymc_models.inference.posterior import validate_interval
from pymc_models.validation.planned_study import PlannedStudy

MAX_SIZE = 1e9
MAX_GROUP_COUNT = 100_000
_BRACKET_SIMULATION_COUNT, _BRACKET_STEP_COUNT = 5, 5
_SEARCH_RATIO = 3.0
_MAX_ATTEMPT_COUNT = 4
_MULTIPLES = np.array([0.5, 0.75, 1.0, 1.5, 2.0])

type Curve = Callable[[Floats], Floats]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class SampleSizePlan(Result):
    """The amount of data that each group needs."""

    title: ClassVar[str] = "Sample size"
    rows_key: ClassVar[str] = "sizes"

    size: float
    """For each group, in `unit`."""
    unit: str
    paragraph: str
    table: Mapping[str, Column]
    """The mean half-width, or the probability of detection, at sizes around `size`."""
    settings: Mapping[str, object]
    gate_result: GateResult

    @property
    def text(self) -> str:
        return f"{self.paragraph}\n\n{self.gate_result.disclosure}"

    def columns(self) -> Mapping[str, Column]:
        return self.table

    def details(self) -> Mapping[str, object]:
        return {"size": self.size, "unit": self.unit, **self.settings, **self.gate_result.details()}

    def findings(self) -> Sequence[Finding]:
        return self.gate_result.findings()


def plan_sample_size(
    design: DesignLike,
    *,
    precision: float | None = None,
    detect: float | None = None,
    power: float = 0.8,
    truth: PriorSource | None = None,
    prior: PriorSource = "pooled",
    plausible: tuple[float, float] | None = None,
    history: HistoryLike | None = None,
    override: str | None = None,
    prob: float = 0.89,
    sims: int | None = None,
    seed: int = 0,
    group: str | None = None,
    control: str | None = None,
    covariates: Sequence[str] | str | None = None,
    **columns: str | None,
) -> SampleSizePlan:
    """Find the equal size for each group that meets a target for precision or for detection.

    Args:
        design: A table as `fit` reads it. Any outcomes in it are a pilot, whose posterior gives
            the true values to simulate.
        precision: The half-width that the groups' credible intervals should have on average.
        detect: The true value of one unusual group, which `fit` should flag.
        power: The probability of flagging that group.
        truth: A prior to draw the true values from, in place of a pilot.
        prior: The prior that the study will be analysed under.
        plausible: The range to vet the prior against.
        history: A table of past data to vet the prior against.
        override: Why to use a rejected prior.
        prob: The probability that each credible interval holds.
        sims: How many studies to simulate: by default 40 for `precision` and 400 for `detect`.
        seed: The seed of the simulations.
        group: The column of labels.
        control: The control arm of a meta-analysis.
        covariates: The columns of covariates.
        **columns: The other columns, by the keywords of `fit`.
    """
    validate_interval(prob)
    if (precision is None) == (detect is None):
        raise InputError("Give one target: precision (a half-width) or detect (a true value).")
    if precision is not None and not 0 < precision < math.inf:
        raise InputError(f"precision must be a positive half-width, not {precision}.")
    if not 0.5 <= power < 1:
        raise InputError(f"power must be from 0.5 to under 1, such as 0.8, not {power}.")
    if sims is not None and not 20 <= sims <= 100_000:
        raise InputError(f"sims must be from 20 to 100,000, not {sims}.")
    spec = ColumnSpec.from_keywords(group=group, control=control, covariates=covariates, **columns)
    data = read_design(design, spec)
    if (group_count := len(data.labels)) > MAX_GROUP_COUNT:
        raise InputError(f"A design may have {MAX_GROUP_COUNT:,} groups, not {group_count:,}.")
    options = PriorOptions(prior, plausible, history, override, control, seed)
    study = PlannedStudy.from_design(build_gated_model(data, options), truth, prob)
    rng = np.random.default_rng(seed)

    nouns, level = study.nouns, format_percent(prob)
    if precision is not None:
        count, column = sims or 40, "half_width"
        margin = nouns.format_value(precision).replace("%", " percentage points")
        goal = f"{level} intervals (equal-tailed) of plus or minus {margin} on average"
        simulate = partial(study.measure_half_width, rng=rng)
        solution = _solve_for_size(simulate, _fit_half_widths, precision, -1, count, study.min_size)
    else:
        assert detect is not None
        study.validate_unusual_value(detect)
        count, column = sims or 400, "p_detect"
        goal = (
            f"{format_probability(power)} of flagging one whose true {nouns.quantity} is "
            f"{nouns.format_value(detect)}, at the {level} level"
        )
        simulate = partial(study.simulate_detection, detect, rng=rng)
        solution = _solve_for_size(simulate, _fit_power, power, 1, count, study.min_size)
    if solution is None:
        advice = "" if detect is None else " Choose a value further from the typical group's."
        raise InputError(f"No size up to {study.describe_size(MAX_SIZE)} gives {goal}.{advice}")

    size, curve = study.round_size(solution[0]), solution[1]
    sizes = np.unique([study.round_size(each) for each in size * _MULTIPLES])
    paragraph = (
        f"Each of {nouns.count_groups(study.group_count)} needs about {study.describe_size(size)} "
        f"for {goal}. That is by {count:,} simulated studies, each analysed without earlier data, "
        f"with true values from {study.truth_name}."
    )
    settings = {"precision": precision, "detect": detect, "simulations": count}
    return SampleSizePlan(
        size=size,
        unit=study.unit,
        paragraph=paragraph,
        table={"size": sizes, column: curve(sizes.astype(float))},
        settings=settings | {"power": None if detect is None else power},
        gate_result=study.gated.gate_result,
    )


def _solve_for_size(
    simulate: Callable[[float], float],
    fit_curve: Callable[[Floats, Floats], Curve],
    target: float,
    direction: int,
    simulation_count: int,
    min_size: float,
) -> tuple[float, Curve] | None:
    """Bisect roughly, then regress on sizes around that, so that every simulation counts.

    `direction` is the sign of the curve's slope.
    """
    bracket = [min_size, MAX_SIZE]
    for _ in range(_BRACKET_STEP_COUNT):
        middle = math.sqrt(math.prod(bracket))
        mean = np.mean([simulate(middle) for _ in range(_BRACKET_SIMULATION_COUNT)])
        bracket[int(direction * (mean - target) >= 0)] = middle
    centre = math.sqrt(math.prod(bracket))
    for _ in range(_MAX_ATTEMPT_COUNT):
        ends = max(centre / _SEARCH_RATIO, min_size), min(centre * _SEARCH_RATIO, MAX_SIZE)
        sizes = np.geomspace(*ends, simulation_count)
        curve = fit_curve(sizes, np.array([simulate(size) for size in sizes], float))
        grid = np.geomspace(*ends, 1000)
        is_enough = direction * (curve(grid) - target) >= 0
        if is_enough.any() and (not is_enough[0] or ends[0] == min_size):
            return float(grid[is_enough.argmax()]), curve
        centre = centre / _SEARCH_RATIO**1.5 if is_enough[0] else centre * _SEARCH_RATIO**1.5
        centre = min(max(centre, min_size), MAX_SIZE)
    return None


def _fit_half_widths(sizes: Floats, half_widths: Floats) -> Curve:
    polynomial = np.polynomial.Polynomial.fit(np.log(sizes), np.log(half_widths), 2)
    bias = np.mean(half_widths / np.exp(polynomial(np.log(sizes))))  # of a mean of logarithms
    return lambda size: bias * np.exp(polynomial(np.log(size)))


def _fit_power(sizes: Floats, is_detected: Floats) -> Curve:
    """A probit regression on the log of the size."""
    centre, signs = np.log(sizes).mean(), 2 * is_detected - 1

    def predict(coefficients: Floats, size: Floats) -> Floats:
        return np.asarray(coefficients[0] + coefficients[1] * (np.log(size) - centre))

    def compute_loss(coefficients: Floats) -> float:
        penalty = 0.01 * coefficients @ coefficients  # keeps them finite if all outcomes agree
        return float(penalty - special.log_ndtr(signs * predict(coefficients, sizes)).sum())

    coefficients = optimize.minimize(compute_loss, np.zeros(2)).x
    return lambda size: special.ndtr(predict(coefficients, size))
