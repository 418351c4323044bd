"""The result of `fit`, for every model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from checks.arrays import Floats
from checks.calibration.remap import Calibration, Setting, warn_uncalibrated
from checks.display.formatting import escape_text
from checks.display.result import Chart, Column, Finding, Result
from checks.display.tables import ColumnFormat
from checks.errors import InputError
from pymc_models.data.dataset import REGION_ROLES
from pymc_models.fitting import queries
from pymc_models.fitting.effects import Change, Effect
from pymc_models.fitting.estimates import GroupEstimates
from pymc_models.fitting.funnel import compute_funnel_limits
from pymc_models.fitting.hurdle_summary import HurdleSummary
from pymc_models.fitting.meta_analysis_summary import MetaAnalysisSummary
from pymc_models.fitting.multilevel_summary import MultilevelSummary
from pymc_models.fitting.pooling import Pooling
from pymc_models.fitting.population import Population
from pymc_models.fitting.queries import Answer
from pymc_models.fitting.summary import ModelSummary
from pymc_models.fitting.text import describe_variation, write_group_paragraph, write_opening
from pymc_models.gate.conflict import check_prior_data_conflict
from pymc_models.gate.trend import check_size_trend
from pymc_models.inference.calibrated import describe_setting
from pymc_models.inference.hurdle import HurdlePosterior
from pymc_models.inference.posterior import DrawsPosterior
from pymc_models.models.hurdle import HurdleModel
from pymc_models.models.meta_analysis import MetaAnalysisModel
from pymc_models.models.multilevel import MultilevelModel
from pymc_models.priors.types import Empirical, Hierarchical

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Fit(GroupEstimates, Result):
    """Every group's posterior, with the prior and the checks behind it."""

    rows_key: ClassVar[str] = "groups"

    answers: tuple[Answer, ...] = ()

    @cached_property
    def model_summary(self) -> ModelSummary:
        match self.model, self.solved, self.conversion:
            case HurdleModel(orders=orders), HurdlePosterior() as posterior, Fit() as conversion:
                return HurdleSummary(self, conversion.model_summary, posterior, orders)
            case MultilevelModel() as model, DrawsPosterior() as posterior, _:
                return MultilevelSummary(self, model, posterior)
            case MetaAnalysisModel() as model, DrawsPosterior(draws=draws), _:
                return MetaAnalysisSummary(self, model, draws)
        return ModelSummary(self)

    @cached_property
    def conversion(self) -> "Fit | None":
        """For revenue, the share of visitors who buy, as a fit of its own."""
        if not isinstance(self.model, HurdleModel) or not isinstance(self.solved, HurdlePosterior):
            return None
        model = replace(self.model.conversion, data=replace(self.dataset, spend=None))
        gated = replace(
            self.gated,
            model=model,
            gate_result=replace(self.gate_result, orders=None, spend_gate=None),
        )
        return replace(
            self, gated=gated, solved=self.solved.conversion, calibration=None, answers=()
        )

    @property
    def pooling(self) -> Pooling:
        return self.model_summary.pooling

    @property
    def population(self) -> Population:
        """The `centre` and the `spread` of the groups, each with `mean`, `lower` and `upper`."""
        return self.model_summary.population

    @property
    def effects(self) -> Mapping[str, list[Effect]]:
        """A multilevel model's `regions`, `covariates`, `periods`, `drift` and `spreads`."""
        return self.model_summary.effects

    @property
    def changes(self) -> list[Change]:
        """With periods, the sudden rises and falls of groups that are more likely than not."""
        return self.model_summary.changes or []

    @cached_property
    def checks(self) -> tuple[Finding, ...]:
        """The tests of the model against the data. Each warning opens the text."""
        prior, totals = self.prior, self.dataset.totals
        conflict = check_prior_data_conflict(prior, totals, self.labels, self.model.control_index)
        findings = [conflict.finding]
        if isinstance(prior, Hierarchical | Empirical) and not self.dataset.structure:
            findings.append(check_size_trend(totals, prior).finding)
        if isinstance(prior, Empirical) and self.calibration is None:
            remedy = "Use the pooled prior, or calibrate it."
            findings.append(warn_uncalibrated("empirical Bayes", remedy))
        return (*findings, *self.model_summary.findings)

    @property
    def setting(self) -> Setting:
        """What a calibration must have been made on, to hold for this fit."""
        return describe_setting(self.model)

    @property
    def basis(self) -> str:
        """The conditions that the estimates are for, if the data were observed under others."""
        return self.model_summary.basis

    def describe(self, group: int) -> str:
        """One group's data as text."""
        return self.model_summary.describe_group(group)

    def remapped(self, calibration: Calibration) -> Self:
        return replace(self, calibration=calibration, answers=())

    # Queries

    def paragraph(self, group: str) -> str:
        """One group's result, as a paragraph that stands alone."""
        result = write_group_paragraph(self.model_summary, self.dataset.find_group(group))
        return " ".join([*self._list_warnings(), result, self._describe_conditions()]).rstrip()

    def against(self, target: float) -> Answer:
        """Each group's probability of being above and below `target`."""
        return queries.compare_with_target(self, target)

    def ranks(self) -> Answer:
        """Each group's mean rank, counted from the highest, its interval, and P(highest)."""
        return queries.rank_groups(self)

    def top(self, size: int) -> Answer:
        """Each group's probability of being among the `size` best, and the likeliest shortlist."""
        return queries.select_shortlist(self, size, "top")

    def bottom(self, size: int) -> Answer:
        """As `top`, for the worst. The worst are the lowest, unless lower is better."""
        return queries.select_shortlist(self, size, "bottom")

    def predict(self, size: ArrayLike | None = None) -> Answer:
        """Each group's next outcome, over as much data as before or else over `size`.

        That is trials, exposure, a standard error, measurements or visitors, as the data are.
        """
        return queries.predict_outcomes(self, size, self.basis)

    def new_group(
        self,
        region: str | Sequence[str] | None = None,
        covariates: Mapping[str, float | str] | None = None,
    ) -> Answer:
        """The estimate for one more group, which has no data yet.

        Args:
            region: Its region, or with nested levels its labels from the outermost. By default it
                is in a new one.
            covariates: Its value of each covariate, by name. Those left out are average.
        """
        if region is None and not covariates:
            return queries.predict_new_group(self, self.posterior.new_group())
        return queries.predict_new_group(
            self, *self.model_summary.locate_new_group(region, covariates or {})
        )

    def including(self, *answers: Answer) -> Self:
        """This fit, with the answers' sentences in its text and their columns in its table."""
        return replace(self, answers=self.answers + answers)

    def draws(self, count: int = 4000, seed: int | None = None) -> Floats:
        """Joint posterior draws, a row a draw and a column a group."""
        rng = np.random.default_rng(self.seed if seed is None else seed)
        return np.asarray(self.posterior.draw(count, rng)[self.model.quantity])

    # Other forms

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Shrinkage: each group's observed value beside its posterior mean, on any `ax`.

        With periods, totals over all of them would not match the estimates for the latest, so this
        is `plot_trends()` unless `ax` is given.
        """
        if self.model_summary.trend_chart and ax is None:
            return self.plot_trends()
        from pymc_models.fitting.plots import plot_shrinkage

        return plot_shrinkage(self, self.pooling.typical, ax)

    def plot_caterpillar(self, ax: "Axes | None" = None) -> "Figure":
        """Each group's estimate and credible interval, sorted by the estimate."""
        from pymc_models.fitting.plots import plot_caterpillar

        return plot_caterpillar(self, self.model_summary.flags, ax)

    def plot_funnel(
        self, levels: Sequence[float] = (0.95, 0.998), ax: "Axes | None" = None
    ) -> "Figure":
        """Each group's observed value against its size, with the model's predictive limits.

        Args:
            levels: The probability between each pair of limits. Groups outside any are labelled.
            ax: Matplotlib axes to draw on.
        """
        from pymc_models.fitting.plots import plot_funnel

        return plot_funnel(self, compute_funnel_limits(self, levels), levels, ax)

    def plot_forest(self, ax: "Axes | None" = None) -> "Figure":
        """The groups in the table's order, then their centre and the prediction for a new one."""
        from pymc_models.fitting.plots import plot_forest

        return plot_forest(self, self.model_summary.forest_rows, ax)

    def plot_effects(self, kind: str, ax: "Axes | None" = None) -> "Figure":
        """A multilevel model's estimates for the 'regions', the 'periods' or the 'covariates'."""
        if not (charts := self.model_summary.effect_charts):
            raise InputError("This fit has no regions, periods or covariates to plot.")
        if kind not in charts:
            raise InputError.unknown("part of this fit", kind, charts)
        return charts[kind].draw(ax=ax)

    def plot_trends(self, groups: Sequence[str] | str | None = None) -> "Figure":
        """Each group's data by period, with its estimated path and any change point.

        Args:
            groups: Up to 12 labels. By default, the groups most likely to have changed.
        """
        return self.model_summary.plot_trends([groups] if isinstance(groups, str) else groups)

    def to_pymc(self) -> "pm.Model":
        """The generative model, with the data observed."""
        return self.model.to_pymc()

    def to_datatree(self, draws: int = 1000, *, power_scaling: bool = False) -> "xr.DataTree":
        """Posterior draws of every variable of `to_pymc`, for ArviZ.

        The log likelihood and the posterior predictive have each group's own parameters
        integrated out, so `az.loo`, `az.compare` and `az.loo_pit` hold out a whole group.

        Args:
            draws: The length of each of four chains. A fit by NUTS gives its own chains.
            power_scaling: Build the tree for `az.psense_summary` instead. It has a log prior, and
                its log likelihood and posterior predictive are conditional on every parameter.
        """
        from pymc_models.fitting.export import build_datatree

        tree = build_datatree(self, draws, power_scaling)
        tree.attrs.update(text=self.text, **self.provenance())
        return tree

    def to_saved_datatree(self) -> "xr.DataTree":
        """What a .nc file holds: a compact `to_datatree`, and the record that `load_fit` reads."""
        from pymc_models.fitting.saved import add_record, choose_chain_length

        tree = self.to_datatree(choose_chain_length(len(self.labels)))
        return add_record(tree, self, self.answers)

    def held_out_log_likelihood(self, draws: Mapping[str, Floats]) -> Floats:
        """Each group's log likelihood with its own parameters integrated out, as `loo` needs."""
        rng = np.random.default_rng(self.seed)
        return np.array(self.model.compute_group_log_likelihood(dict(draws), rng))

    # Rendering

    @property
    def title(self) -> str:  # type: ignore[override]
        title = self.report.title or self.model_summary.default_title
        return escape_text(title if self.report.title else title[0].upper() + title[1:])

    @cached_property
    def text(self) -> str:
        return "\n\n".join([*self.answer_paragraphs(), *self.method_paragraphs()])

    def answer_paragraphs(self) -> list[str]:
        summary = self.model_summary
        if self.focus is None:
            main = [write_opening(summary), describe_variation(summary)]
        else:
            main = [write_group_paragraph(summary, self.dataset.find_group(self.focus))]
        answers = [answer.text for answer in self.answers]
        return list(
            filter(
                None,
                [*self._list_warnings(), main[0], self._describe_conditions(), *main[1:], *answers],
            )
        )

    def method_paragraphs(self) -> list[str]:
        method = " ".join(filter(None, [self.pooling.text, self.dataset.describe_source()]))
        return [
            self.gate_result.disclose(self.pooling.worth, with_conflict=False),
            *method.split("\n\n"),
        ]

    def column_formats(self) -> Mapping[str, ColumnFormat]:
        nouns, level = self.nouns, f"{100 * self.prob:g}%"
        headings = {
            role: name for role, name in self.dataset.columns.items() if role in self.data.arrays
        }
        if nouns.outcome and self.data.is_additive and self.dataset.spend is None:
            headings[self.model.total_names[0]] = nouns.outcome
        headings |= {"group": nouns.group, "mean": nouns.quantity, "data_weight": "own data"}
        headings |= {
            "lower": f"{level} lower",
            "upper": f"{level} upper",
            **self.model_summary.headings,
        }
        percentages = {"data_weight", "conversion", "conversion_lower", "conversion_upper"}
        percentages |= {"mean", "lower", "upper"} if nouns.is_percent else set()
        return {
            name: ColumnFormat(headings.get(name, name), name in percentages)
            for name in headings.keys() | percentages
        }

    def columns(self) -> Mapping[str, Column]:
        columns: dict[str, Column] = {
            "group": self.labels,
            **self.model_summary.data_columns,
            "mean": self.posterior.mean,
            "lower": self.bounds[0],
            "upper": self.bounds[1],
            "data_weight": np.where(self.data.is_censored, np.nan, self.posterior.data_weight),
            "flag": self.model_summary.flags.names,
        }
        for answer in self.answers:
            if answer.is_by_group:
                columns |= answer.columns()
        return {**columns, **self.model_summary.component_columns}

    def details(self) -> Mapping[str, object]:
        details = {
            "interval": {"prob": self.prob, "kind": self.interval},
            **self.gate_result.details(),
            "pooling": self.pooling,
            "population": {
                name: each._asdict() for name, each in self.population._asdict().items()
            },
            "flags": {
                "reference": self.model_summary.flags.reference,
                "expected_false": self.model_summary.flags.expected_false_count,
                "lower_is_better": self.report.lower_is_better,
            },
            "engine": self.engine,
            "checks": [finding._asdict() for finding in self.findings()],
            "columns": self.dataset.columns,
        }
        for answer in self.answers:
            details |= answer.details()
        effects = {kind: [row._asdict() for row in rows] for kind, rows in self.effects.items()}
        if (changes := self.model_summary.changes) is not None:
            effects["changes"] = [change._asdict() for change in changes]
        return {**details, **effects, **self.model_summary.json_fields}

    def findings(self) -> Sequence[Finding]:
        return [*self.gate_result.findings(), *self.checks, *self.posterior.findings()]

    def charts(self) -> Sequence[Chart]:
        group, summary = self.nouns.group, self.model_summary
        alt = f"Each {group}'s best estimate with its interval."
        charts = [Chart(f"Each {group}, highest first", alt, self.plot_caterpillar)]
        if summary.describe_answer():  # which is about the centre, not the ranking
            charts = [Chart(f"Each {group}, and all together", alt, self.plot_forest)]
        if self.data.size.any():
            alt = f"Each {group}'s own figure against its size, with the model's limits."
            charts.append(
                Chart("Is any further out than its size explains?", alt, self.plot_funnel)
            )
        alt = f"Each {group}'s own figure beside its best estimate. The smallest move the most."
        charts.append(summary.trend_chart or Chart(f"How far each {group} moved", alt, self.plot))
        return [*charts, *summary.effect_charts.values(), *self.gate_result.charts()]

    def provenance(self) -> Mapping[str, str]:
        source, columns = dict(self.describe_input()), self.dataset.columns
        override = {"override": reason} if (reason := self.gate_result.override) else {}
        method = {"prior": self.prior.spec, "engine": self.engine, "seed": str(self.seed)}
        roles = [*self.dataset.structure, *REGION_ROLES, "measurement"]
        return source | override | method | {r: columns[r] for r in roles if r in columns}

    def _list_warnings(self) -> list[str]:
        """What the reader must know before the answer."""
        warnings = []
        if reason := self.gate_result.override:
            warnings += [f'A rejected prior is used under an override: "{escape_text(reason)}".']
        if conflict := self.gate_result.range_conflict:
            warnings += [conflict.detail]
        return warnings + [each.detail for each in self.checks if each.outcome in ("warn", "fail")]

    def _describe_conditions(self) -> str:
        disclosure = self.calibration.disclosure if self.calibration else ""
        return f"{self.basis} {disclosure}".strip()
