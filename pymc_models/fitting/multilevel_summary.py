"""What regions, covariates, periods and measurements add to a fit's report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from checks.arrays import Floats
from checks.display.formatting import (
    escape_text,
    format_bounds,
    format_count,
    format_estimate,
    format_list,
    format_number,
    format_probability,
)
from checks.display.result import Chart, Column, Finding
from checks.errors import InputError
from pymc_models.data.regions import SEPARATOR
from pymc_models.distributions.links import Logit
from pymc_models.fitting.effects import (
    Change,
    Effect,
    compute_standardized_ratios,
    convert_to_ratios,
    find_changes,
    summarize_effects,
)
from pymc_models.fitting.pooling import Pooling, describe_outliers
from pymc_models.fitting.population import Population, summarize_sample
from pymc_models.fitting.summary import ModelSummary
from pymc_models.fitting.text import format_label
from pymc_models.inference.laplace import LaplacePosterior, RaoBlackwellizedPosterior
from pymc_models.inference.posterior import DrawsPosterior, IndependentDraws, Posterior
from pymc_models.models.base import Draws
from pymc_models.models.multilevel import MultilevelModel
from pymc_models.models.multilevel_draws import compute_paths, sample_new_group

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CHART_TEXTS = {
    "regions": ("A typical group in each region", "Each region's estimate, with its interval."),
    "subregions": ("A typical group in each subregion", "Each estimate, with its interval."),
    "periods": ("A typical group in each period", "The drift that groups share, with its band."),
    "covariates": ("What goes with each covariate", "Each term's slope, with its interval."),
}
_MAX_DESCRIBED_SLOPES = 6
_MAX_DESCRIBED_CHANGES = 5
_MAX_PLOTTED_TRENDS = 12
_LEVEL_DESCRIPTIONS = {
    "period": "drift",
    "region": "regions",
    "subregion": "subregions",
    "subsubregion": "the regions within those",
    "group": "groups",
    "trend": "each group's own trend",
    "cell": "a group's ups and downs from period to period",
}


@dataclass(frozen=True, eq=False)
class MultilevelSummary(ModelSummary):
    model: MultilevelModel
    posterior: DrawsPosterior

    @property
    def draws(self) -> Draws:
        """Those of the parameters. They include the groups' values unless those are conjugate."""
        posterior = self.posterior
        return posterior.parameters if isinstance(posterior, LaplacePosterior) else posterior.draws

    @cached_property
    def pooling(self) -> Pooling:
        typical = self.model.standardize(
            self.model.compute_typical(self.draws)[:, None], self.draws
        )
        spread = float(self.draws["spread"].mean())
        pooling = Pooling("partial", self._describe_method(), float(typical.mean()), spread)
        if not self.model.has_outliers:
            return pooling
        data = self.model.data
        if isinstance(self.posterior, RaoBlackwellizedPosterior):
            probabilities = self.posterior.marginals.outlier_probabilities
        else:
            probabilities = (self.draws["component"] > 0).mean(axis=0)
        groups = np.argsort(-probabilities)[: np.count_nonzero(probabilities > 0.5)].tolist()
        outliers = {data.labels[group]: float(probabilities[group]) for group in groups}
        text = (
            f"{pooling.text} {describe_outliers(outliers, self.estimates.nouns)}"
            if outliers
            else pooling.text
        )
        return replace(pooling, text=text, outliers=outliers)

    @cached_property
    def population(self) -> Population:
        # The levels each have a spread, so only the groups themselves show the overall one.
        return summarize_sample(self.estimates)

    @cached_property
    def basis(self) -> str:
        data, conditions = self.model.data, []
        if periods := self.model.coords.get("period"):
            conditions.append(f"for the latest period, {escape_text(periods[-1])}")
        group_index = data.factors["group"].index
        if names := [each.name for each in data.covariates if each.varies_within(group_index)]:
            columns = format_list([f"'{escape_text(name)}'" for name in names])
            if self.model.case_mix:
                conditions.append(
                    f"risk-adjusted: standardised to the mix of {columns} in all rows"
                )
            else:
                conditions.append(f"with {columns} held at the average of all rows")
        return f"Each estimate is {', '.join(conditions)}." if conditions else ""

    @cached_property
    def effects(self) -> Mapping[str, list[Effect]]:
        return summarize_effects(self.model, self.draws, self.estimates.prob)

    @property
    def effect_charts(self) -> Mapping[str, Chart]:
        return {
            kind: Chart(title, alt, partial(self._plot_effects, kind))
            for kind, (title, alt) in _CHART_TEXTS.items()
            if kind in self.effects
        }

    @property
    def data_columns(self) -> Mapping[str, Column]:
        model, columns = self.model, dict[str, Column]()
        for level in model.design.region_levels:
            labels = model.coords[level.name]
            columns[level.name] = [labels[index] for index in level.groups.tolist()]
        if model.measurements:
            return columns | {"count": model.group_sizes, "average": model.totals.outcome}
        return {**columns, **super().data_columns}

    @property
    def component_columns(self) -> Mapping[str, Column]:
        return self._component_columns

    @cached_property
    def _component_columns(self) -> Mapping[str, Column]:
        model, draws, columns = self.model, self.draws, dict[str, Column]()
        if model.measurements:
            columns["sd"] = np.median(draws["sd"], axis=0)
        if model.case_mix:
            columns |= compute_standardized_ratios(model, draws, self.estimates.prob)._asdict()
        return columns | ({"p_change": self._changes[1]} if model.trends else {})

    @property
    def findings(self) -> Sequence[Finding]:
        if not (wild_values := self.model.data.wild_values):
            return ()
        listed = [
            f"{value:,.6g} for {escape_text(group)} in {row}" for group, value, row in wild_values
        ]
        count = format_count(len(listed), "measurement is", "measurements are")
        detail = (
            f"{count} far beyond all others, and left out of the estimates: "
            f"{format_list(listed, 'and', 5)}. Correct the table or, to keep every value, use the "
            'prior "pooled(tails=light)".'
        )
        return [Finding("Wild values", "warn", detail)]

    @property
    def changes(self) -> list[Change] | None:
        return self._changes[0] if self.model.trends else None

    @cached_property
    def _changes(self) -> tuple[list[Change], Floats]:
        return find_changes(self.model, self.draws, self.estimates.prob)

    @property
    def trend_chart(self) -> Chart | None:
        alt = "Each group's own figure in each period, with its estimated path and band."
        chart = Chart("Each group over time", alt, partial(self.plot_trends, None))
        return chart if self.model.design.cells else None

    def plot_trends(self, labels: Sequence[str] | None) -> "Figure":
        from pymc_models.fitting.plots import GroupTrend, plot_trends

        model, cells, prob = self.model, self.model.design.cells, self.estimates.prob
        if cells is None:
            return super().plot_trends(labels)
        if labels is None:
            priority = self._changes[1].round(1) if model.trends else np.zeros(len(model.totals))
            groups = np.lexsort((-model.totals.size, -priority))[:_MAX_PLOTTED_TRENDS].tolist()
        elif (
            not 1 <= len(groups := list(map(model.data.find_group, labels))) <= _MAX_PLOTTED_TRENDS
        ):
            raise InputError(f"Give 1 to {_MAX_PLOTTED_TRENDS} groups to plot, not {len(groups)}.")
        periods, data, trends = list(model.coords["period"]), model.last_level_data, []
        for group in groups:
            own, label = np.flatnonzero(cells.groups == group), model.data.labels[group]
            paths = compute_paths(model, self.draws, own)
            observed = np.where(data.size[own] > 0, data.reported_values[own], np.nan)
            lower, upper = np.quantile(paths, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
            changes = [periods.index(c.period) for c in self.changes or [] if c.group == label]
            trends.append(
                GroupTrend(
                    label, cells.periods[own], observed, paths.mean(axis=0), lower, upper, changes
                )
            )
        title = "Each group over time"
        if len(trends) < len(model.totals):
            title = f"{len(trends)} of {len(model.totals):,} groups over time"
        return plot_trends(trends, periods, cells.times, title, prob, model.quantity)

    def locate_new_group(
        self, region: str | Sequence[str] | None, covariates: Mapping[str, float | str]
    ) -> tuple[Posterior, str]:
        model, known = self.model, {each.name: each for each in self.model.data.covariates}
        for name in covariates:
            # `log(size)` is also known as `size`, and takes the value before the log either way.
            if name not in known and f"log({name})" not in known:
                raise InputError.unknown("covariate", name, known)
        values = {name if name in known else f"log({name})": v for name, v in covariates.items()}
        terms = [
            each.encode_value(values[name]) if name in values else np.full(len(each.terms), np.nan)
            for name, each in known.items()
        ]
        regions, rng = self._find_regions(region), np.random.default_rng(self.estimates.seed)
        draws = sample_new_group(
            model, self.draws, rng, regions, np.hstack(terms) if terms else None
        )
        parts = [f"in {escape_text(model.coords[k][v])}" for k, v in list(regions.items())[:1]]
        parts += [f"whose '{escape_text(k)}' is {escape_text(v)}" for k, v in covariates.items()]
        posterior = IndependentDraws({model.quantity: draws}, model.quantity)
        return posterior, f" {format_list(parts)}," if parts else ""

    def _find_regions(self, region: str | Sequence[str] | None) -> dict[str, int]:
        """The index of `region` in its level, then that of each region above it."""
        if region is None:
            return {}
        labels = (
            [str(each) for each in region] if isinstance(region, list | tuple) else [str(region)]
        )
        model, levels = self.model, self.model.design.region_levels
        if not levels:
            raise InputError("This fit has no regions: call new_group without region.")
        for level in levels[len(labels) - 1 :]:
            for start in range(len(labels)):  # a label includes its parent's only if it restarts
                if (label := SEPARATOR.join(labels[start:])) in model.coords[level.name]:
                    group = (level.groups == model.coords[level.name].index(label)).argmax()
                    enclosing = levels[levels.index(level) :: -1]
                    return {each.name: int(each.groups[group]) for each in enclosing}
        choices = [label for level in levels for label in model.coords[level.name]]
        raise InputError.unknown("region", SEPARATOR.join(labels), choices)

    def describe_group(self, group: int) -> str:
        model, text = self.model, super().describe_group(group)
        if model.measurements:
            count = format_count(model.group_sizes[group], "measurement")
            text = f"{count}, averaging {format_number(model.totals.observed[group])}"
        return text + " over all periods" * ("period" in model.coords)

    @property
    def _scale_name(self) -> str:
        return self.model.link.name or self.model.quantity

    def _plot_effects(self, kind: str, ax: "Axes | None" = None) -> "Figure":
        from pymc_models.fitting import plots

        effects, title, prob = self.effects[kind], _CHART_TEXTS[kind][0], self.estimates.prob
        if kind == "periods":
            return plots.plot_period_effects(effects, title, prob, self.model.quantity, ax)
        if kind == "covariates":
            return plots.plot_effects(
                effects, title, prob, f"change in the {self._scale_name}", 0, ax
            )
        ranked = sorted(effects, key=lambda effect: -effect.mean)
        return plots.plot_effects(ranked, title, prob, self.model.quantity, self.pooling.centre, ax)

    def _describe_method(self) -> str:
        """What the groups were pooled towards, and what each level showed."""
        effects, quantity = self.effects, self.model.quantity
        predictors = " and ".join(role for role in self.model.data.structure if role != "period")
        target = f"what its {predictors} would suggest" if predictors else f"the typical {quantity}"
        sentences = [f"Each group was partly pooled towards {target}."]
        if len(regions := effects.get("regions", [])) > 1:
            lowest, *_, highest = sorted(regions, key=lambda region: region.mean)
            sentences.append(
                f"Among {format_count(len(regions), 'region')}, the best estimate of a typical "
                f"group's {quantity} is highest in {escape_text(highest.name)}: "
                f"{self._format_value(highest)}. It is lowest in {escape_text(lowest.name)}: "
                f"{self._format_value(lowest)}."
            )
        if periods := effects.get("periods"):
            first, last = periods[0], periods[-1]
            drift = "which share one drift"
            drift = "in which each group has its own trend" if self.model.trends else drift
            sentences.append(
                f"Over {format_count(len(periods), 'period')}, {drift}, the best "
                f"estimate of the typical {quantity} in {escape_text(first.name)} is "
                f"{self._format_value(first)}; in {escape_text(last.name)} it is "
                f"{self._format_value(last)}. "
                f"That is a change of {self._format_value(effects['drift'][0], ' points')}."
            )
        sentences += [*self._describe_changes(), *self._describe_slopes()]
        return " ".join([*sentences, *self._describe_spreads()])

    def _describe_changes(self) -> list[str]:
        if self.changes is None:
            return []
        if not self.changes:
            return ["No group is more likely than not to have had a sudden, lasting change."]
        sentences = list(map(self._describe_change, self.changes[:_MAX_DESCRIBED_CHANGES]))
        if omitted_count := len(self.changes) - len(sentences):
            sentences.append(f"The JSON has {format_count(omitted_count, 'more change')}.")
        return sentences

    def _describe_change(self, change: Change) -> str:
        label = format_label(self.estimates, self.model.data.find_group(change.group))
        size = self._format(Effect("", change.mean, change.lower, change.upper))
        return (
            f"There is {format_probability(change.probability)} that {label} "
            f"{'rose' if change.mean > 0 else 'fell'} suddenly, most likely in "
            f"{escape_text(change.period)}. If so, the best estimate of the change in its "
            f"{self._scale_name} is {size}.{self._describe_ratio(change[-3:])}"
        )

    def _describe_ratio(self, differences: Sequence[float]) -> str:
        """A difference on a log or log-odds scale and its bounds, as a ratio."""
        if not self.model.rows.is_additive:
            return ""
        ratio, lower, upper = format_bounds(*convert_to_ratios(differences))
        kind = "an odds" if isinstance(self.model.link, Logit) else "a rate"
        return f" That is {kind} ratio of {ratio}, from {lower} to {upper}."

    def _describe_slopes(self) -> list[str]:
        if not (slopes := self.effects.get("covariates")):
            return []
        changes = [
            "" if covariate.labels else " higher by 1"
            for covariate in self.model.data.covariates
            for _ in covariate.terms
        ]
        sentences = [
            f"With '{escape_text(slope.name)}'{change}, the best estimate of the change in the "
            f"{self._scale_name} is {self._format(slope)}.{self._describe_ratio(slope[1:])}"
            for slope, change in zip(slopes[:_MAX_DESCRIBED_SLOPES], changes, strict=False)
        ]
        if omitted_count := len(slopes) - len(sentences):
            sentences.append(f"The JSON has {format_count(omitted_count, 'more term')}.")
        return [*sentences, "Covariates show association, not cause."]

    def _describe_spreads(self) -> list[str]:
        spreads, sentences = {each.name: each.mean for each in self.effects["spreads"]}, []
        if noise := spreads.pop("noise", None):
            sentences.append(
                f"Measurements within a group have a typical sd of about {format_number(noise)}; "
                "each group's own sd is uncertain, and partly pooled too."
            )
        if (level_count := len(spreads)) > 1:
            spreads.pop("covariate", None)  # the slopes are more informative than their spread
            sds = [
                f"{format_number(s, 2)} for {_LEVEL_DESCRIPTIONS[k]}" for k, s in spreads.items()
            ]
            shared = f"was shared equally among the model's {level_count} levels"
            if self.model.prior.level_spreads:
                shared = f"gave an equal share of {level_count} to each level without its own"
            sentences.append(
                f"The prior's spread {shared}. "
                f"The fit puts the sd of the true {self._scale_name} at about {format_list(sds)}."
            )
        return sentences

    def _format_value(self, effect: Effect, unit: str = "%") -> str:
        """As `_format`, for a value of the quantity. A proportion is multiplied by 100."""
        if not self.estimates.nouns.is_percent:
            return self._format(effect)
        _, mean, lower, upper = effect
        return format_estimate(100 * mean, 100 * lower, 100 * upper, self.estimates.prob, unit=unit)

    def _format(self, effect: Effect) -> str:
        return format_estimate(effect.mean, effect.lower, effect.upper, self.estimates.prob)
