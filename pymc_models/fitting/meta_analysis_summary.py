"""What a meta-analysis adds to a fit's report: the pooled effect and its prediction interval."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from checks.display.formatting import (
    INTERVAL_NAMES,
    escape_text,
    format_bounds,
    format_probability,
)
from checks.display.result import Column
from pymc_models.distributions.links import Linear
from pymc_models.fitting.pooling import Pooling
from pymc_models.fitting.population import CredibleInterval
from pymc_models.fitting.summary import ModelSummary
from pymc_models.models.base import Draws
from pymc_models.models.meta_analysis import MetaAnalysisModel


@dataclass(frozen=True, eq=False)
class MetaAnalysisSummary(ModelSummary):
    model: MetaAnalysisModel
    draws: Draws

    @property
    def default_title(self) -> str:
        control, treatment = self._arms
        outcome = self.estimates.nouns.outcome
        return f"{treatment} against {control}" + (outcome and f": {outcome}")

    @cached_property
    def pooling(self) -> Pooling:
        control, treatment = self._arms
        text = (
            f"Each effect is the {self.model.totals.scale_name} of {treatment} against {control}, "
            "from the binomial likelihood of the counts, with no continuity correction."
        )
        centre, spread = (each.mean for each in self.population)
        if "mu" not in self.draws:
            return Pooling("none", f"{text} The studies were not pooled.", centre, spread)
        if "spread" not in self.draws:
            return Pooling("complete", f"{text} All studies are taken to share it.", centre, spread)
        return Pooling("partial", f"{text} True effects are normal across studies.", centre, spread)

    @property
    def json_fields(self) -> Mapping[str, object]:
        prediction = self.prediction and self.prediction._asdict()
        return {"effect_scale": self.model.totals.scale_name, "prediction": prediction}

    @property
    def data_columns(self) -> Mapping[str, Column]:
        return {
            f"{arm}_{name}": values[index]
            for index, arm in enumerate(("control", "treatment"))
            for name, values in self.model.counts.reported_arrays.items()
        }

    @property
    def headings(self) -> Mapping[str, str]:
        columns, outcome = self.estimates.dataset.columns, self.estimates.nouns.outcome
        names = {"successes": outcome or "successes", "trials": columns.get("trials", "trials")}
        return {
            f"{role}_{name}": f"{label} {noun}"
            for role, label in zip(("control", "treatment"), self._arms, strict=True)
            for name, noun in names.items()
        }

    def describe_group(self, group: int) -> str:
        counts = [self.model.counts.take(arm).describe(group) for arm in (1, 0)]
        return f"{counts[0]} against {counts[1]}"

    def describe_answer(self) -> str:
        estimates, totals, (control, treatment) = self.estimates, self.model.totals, self._arms
        nouns, (centre, spread) = estimates.nouns, self.population
        level = f"{format_probability(estimates.prob)} ({INTERVAL_NAMES[estimates.interval]})"
        mean, lower, upper = self._format_effect(centre)
        p_lower = float(np.mean(self.draws.get("mu", self.draws["effect"].mean(axis=1)) < 0))
        resolution = 1 / len(self.draws["effect"])
        probability = format_probability(min(max(p_lower, 1 - p_lower), 1 - resolution))
        sentences = [
            f"Across {nouns.count_groups(len(totals))}, there is {probability} that "
            f"{treatment} {'lowers' if p_lower > 0.5 else 'raises'} the average "
            f"{f'risk of {nouns.outcome}' if nouns.outcome else 'risk'} against {control}.",
            f"The pooled {totals.scale_name.removeprefix('log ')} is {mean}, with {level} of lying "
            f"between {lower} and {upper}.",
        ]
        if not self.model.counts.successes.any():
            sentences.insert(0, f"No {nouns.group} had any event, so what follows is the prior's.")
        if self.prediction:
            _, lower, upper = self._format_effect(self.prediction)
            sd, sd_lower, sd_upper = format_bounds(*spread)
            sentences.append(
                f"At that level a new {nouns.group}'s effect lies between {lower} and {upper}, and "
                f"the between-{nouns.group} sd of the {totals.scale_name} is {sd} ({sd_lower} to "
                f"{sd_upper})."
            )
        return " ".join(sentences)

    @property
    def _arms(self) -> list[str]:
        return [escape_text(label) for label in self.model.coords["arm"]]

    def _format_effect(self, effect: CredibleInterval) -> list[str]:
        """A ratio, or a difference in percentage points."""
        if not isinstance(self.model.totals.risk_link, Linear):
            return list(format_bounds(*np.exp(effect)))
        mean, lower, upper = format_bounds(*(100 * np.array(effect)))
        return [f"{mean} percentage points", lower, upper]
