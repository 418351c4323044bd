"""Regenerate the forest's calibration: `python -m pymc_models.segmenting.sweep`."""

from collections.abc import Iterable, Iterator
from itertools import cycle, islice, product

import numpy as np
from rich.progress import track

from checks.calibration import sweep
from checks.calibration.remap import Calibration
from pymc_models.segmenting.effects import CALIBRATION, MODEL_NAME, fit_uncalibrated_effects
from pymc_models.segmenting.scenarios import EffectScenario, EffectShape
from pymc_models.segmenting.visitors import OutcomeKind, read_visitors
from pymc_models.tables.reading import read_table

POPULATION = "with a step effect, the hardest to cover, on rates, measurements or revenue"
EFFECT_SHAPES: tuple[EffectShape, ...] = ("none", "step", "smooth", "constant", "step", "smooth")
# The least favourable shape. Pooling makes intervals cover nearly always where effects are alike,
# so a calibration on all shapes would narrow them too much for the scenarios with real segments.
CALIBRATION_SHAPES: tuple[EffectShape, ...] = ("step",)
OUTCOME_KINDS: tuple[OutcomeKind, ...] = ("binary", "continuous", "revenue")
BOUNDARY_SCENARIOS = (
    EffectScenario("step", "binary", 500, covariate_count=1),
    EffectScenario("step", "revenue", 2_000, covariate_count=20, arm_count=4),
    EffectScenario("step", "continuous", 100_000, covariate_count=3),
    EffectScenario("step", "binary", 100_000, covariate_count=3, rate=0.01),
)
_SCORED_VISITOR_COUNT = 500


def sample_scenarios(
    count: int, seed: int, shapes: Iterable[EffectShape] = EFFECT_SHAPES
) -> Iterator[tuple[EffectScenario, int]]:
    """Scenarios of each of `shapes` and every outcome kind, each with a seed for its data."""
    rng = np.random.default_rng(seed)

    def sample_log_uniform(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    for shape, kind in islice(cycle(product(shapes, OUTCOME_KINDS)), count):
        visitor_count = round(sample_log_uniform(500, 50_000))
        scenario = EffectScenario(
            shape,
            kind,
            visitor_count,
            covariate_count=round(sample_log_uniform(2, 16)),
            arm_count=int(rng.choice([2, 3, 4], p=[0.75, 0.2, 0.05])),
            rate=sample_log_uniform(max(0.01, 30 / visitor_count), 0.3),
            control_ratio=float(rng.choice([1, 0.25, 4], p=[0.8, 0.1, 0.1])),
        )
        yield scenario, int(rng.integers(2**32))


def list_calibration_scenarios() -> list[tuple[EffectScenario, int]]:
    sampled = sample_scenarios(144, seed=0, shapes=CALIBRATION_SHAPES)
    return [*sampled, *((scenario, 0) for scenario in BOUNDARY_SCENARIOS)]


def score_scenario(scenario: EffectScenario, seed: int) -> sweep.World:
    """Fit one simulated experiment, and evaluate the posterior CDF at the true effects."""
    columns, true_effects = scenario.simulate(seed)
    table, visitors = read_visitors(
        read_table(columns), scenario.covariate_names, "arm", "A", "outcome"
    )
    effects = fit_uncalibrated_effects(table, visitors, scenario.covariate_names)
    spread = float(true_effects.std(axis=0).mean() / visitors.effect_scale)
    pit_values = effects.compute_cdf(true_effects)[:_SCORED_VISITOR_COUNT]
    return sweep.World(pit_values, effects.setting.design, round(spread, 6))


def fit_calibration(scores: Iterable[sweep.World]) -> Calibration:
    """Fit a symmetric remap, so that the scenarios' mostly positive effects do not bias it."""
    mirrored = [
        score._replace(positions=np.append(score.positions, np.subtract(1, score.positions)))
        for score in scores
    ]
    return sweep.calibrate(mirrored, model=MODEL_NAME, population=POPULATION)


if __name__ == "__main__":
    scenarios = track(list_calibration_scenarios(), "Fitting scenarios")
    calibration = fit_calibration(score_scenario(*scenario) for scenario in scenarios)
    calibration.save(CALIBRATION)
    print(calibration)
