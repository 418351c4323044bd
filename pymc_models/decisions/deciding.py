"""`decide`: from counts, a table, a fit or draws to a decision."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, overload

from numpy.typing import ArrayLike

from checks.errors import InputError
from pymc_models.data.columns import SYNONYMS, ColumnSpec
from pymc_models.data.dataset import Dataset
from pymc_models.data.reading import read_dataset
from pymc_models.decisions import sources
from pymc_models.decisions.analysis import choose_default_prior, decide_fit, fit_arms
from pymc_models.decisions.arm_posterior import SampledArmPosterior
from pymc_models.decisions.batch_result import Decisions
from pymc_models.decisions.batching import decide_tests
from pymc_models.decisions.guardrails import parse_guardrails
from pymc_models.decisions.options import DecisionOptions
from pymc_models.decisions.preparation import ArmPreparation
from pymc_models.decisions.result import Decision
from pymc_models.decisions.validators import reject_options, validate_column_roles
from pymc_models.families.registry import get_family
from pymc_models.fitting.result import Fit
from pymc_models.gate.models import PriorOptions, build_gated_model
from pymc_models.priors.types import Pooled

_NO_COLUMNS = ColumnSpec(label_role="arm")


@overload
def decide(data: Any, *, by: str, **options: Any) -> Decisions: ...
@overload
def decide(data: Any, *, by: None = None, **options: Any) -> Decision: ...
def decide(
    data: Any,
    *,
    threshold: float | None = None,
    rope: tuple[float, float] | None = None,
    relative_rope: bool | None = None,
    sustained_rounds: int | None = None,
    held: int = 0,
    control: str | None = None,
    lower_is_better: bool | None = None,
    value: ArrayLike | None = None,
    cost: ArrayLike | None = None,
    volume: float | None = None,
    looks: ArrayLike | None = None,
    rates: ArrayLike | None = None,
    split: ArrayLike | None = None,
    more: ArrayLike | None = None,
    round_cost: float | None = None,
    prior: Any = None,
    plausible: tuple[float, float] | None = None,
    history: Any = None,
    override: str | None = None,
    family: str = "rates",
    arm: str | None = None,
    outcome: str | None = None,
    revenue: str | None = None,
    measurement: str | None = None,
    region: Sequence[str] | str | None = None,
    covariates: Sequence[str] | str | None = None,
    period: str | None = None,
    strata: Sequence[str] | str | None = None,
    guardrail: Mapping[str, float | str] | Sequence[Any] | None = None,
    by: str | None = None,
    sheet: str | None = None,
    var: str | None = None,
    labels: Sequence[str] | None = None,
    prob: float = 0.89,
    seed: int = 0,
    **columns: str | None,
) -> Decision | Decisions:
    """Compare two or more arms and, given a rule, say whether to stop.

    >>> decide({"A": (10, 100), "B": (20, 100)}, threshold=0.001).choice
    'B'

    Args:
        data: Counts by arm, any table, a `Fit`, or posterior draws: a DataTree, a dict of arrays,
            or an array with a column an arm.
        threshold: Stop when the leading arm's expected loss is under this. There is no default.
        rope: The lifts over the control that are too small to matter. One end may be infinite.
        relative_rope: Read the ROPE as shares of the control, so that 0.05 is 5 percent.
        sustained_rounds: At how many looks running one arm must meet the threshold: 1 if unset.
        held: At how many looks just before this one the leading arm already met it.
        control: The arm that lifts are measured from. By default, any that is labelled "control".
        lower_is_better: For failures, churn and the like.
        value: What a success earns, for each arm or for all. Losses are then in money a trial.
        cost: What a trial costs, for each arm or for all.
        volume: How many trials the choice will apply to.
        looks: The trials an arm at which the rule is applied, for the replays.
        rates: The true rates to assume in the replays.
        split: The intended allocation, as a weight for each arm. By default it is even.
        more: The size of a further round, an arm, whose value of information is reported.
        round_cost: What that round would cost in all.
        prior: A prior, its text or its file. By default the arms share a baseline, and with
            `by` and 50 tests or more the distribution of lifts is learnt from them.
        plausible: The range to vet the prior against; for a sceptical prior, that of the lift.
        history: Past data to vet the prior against.
        override: Why to use a prior that the gate rejects.
        family: What typed pairs are: "rates", "events" with exposure, or "estimates" with errors.
        arm: A table's column of arms.
        outcome: Its column of outcomes, if a row is one trial.
        revenue: Its column of what each visitor spent, if a row is one visitor.
        measurement: Its column of values, if a row is one measurement. The prior is then pooled.
        region: Its column of regions, as in `fit`. The prior is then pooled.
        covariates: Its columns of covariates. Each row's own values from before the test reduce
            the variance (CUPED). Any others, or a pooled prior, give the multilevel model of `fit`.
        period: Its column of periods, to decide for the latest. The prior is then pooled.
        strata: Its columns to compare the arms within, or "none" to decline one that confounds.
        guardrail: A margin for each of its further metrics: `{"retained": 0.01}` if an arm may
            lower that by at most 0.01, `{"errors": "rise=0.01"}` if it may raise that by as much.
        by: Its column of tests, to decide many at once.
        sheet: The sheet to read, in a workbook with several.
        var: The variable of a DataTree that holds the arms.
        labels: Names for the columns of an array of draws.
        prob: The probability that each interval holds.
        seed: The seed of any simulated replays and of a pooled posterior's draws.
        **columns: A table's other columns, by role: `successes` and `trials`, `events` and
            `exposure`, or `estimate` and `se`.
    """
    options = DecisionOptions(
        threshold=threshold, rope=rope, relative_rope=relative_rope, held=held, prob=prob,
        sustained_rounds=sustained_rounds, control=control, lower_is_better=lower_is_better,
        value=value, cost=cost, volume=volume, looks=looks, rates=rates, split=split, more=more,
        round_cost=round_cost, seed=seed, guardrails=parse_guardrails(guardrail),
        strata=[strata] if isinstance(strata, str) else strata,
    )  # fmt: skip
    validate_column_roles("decide", columns)
    spec = ColumnSpec.from_keywords(
        "arm", group=arm, outcome=outcome, revenue=revenue, measurement=measurement, region=region,
        covariates=covariates, period=period, by=by, sheet=sheet, **columns,
    )  # fmt: skip
    names_columns = spec != _NO_COLUMNS

    def reject_prior_options(source: str) -> None:
        reject_options(source, prior=prior, plausible=plausible, history=history, override=override)

    if isinstance(data, Fit):
        reject_prior_options("a fit, which has its own prior")
        if names_columns:
            raise InputError("A column option does not apply to a fit, which has its own data.")
        if lower_is_better is None and data.report.lower_is_better:
            options = replace(options, lower_is_better=True)
        preparation = ArmPreparation.from_options(data.dataset, options, Pooled())
        if preparation.strata:
            raise InputError("The option strata changes the fit. Give decide the table instead.")
        return decide_fit(data, options, preparation)
    if _is_typed(data, spec):
        reject_options("arms that are typed in", var=var, labels=labels)
        if not isinstance(data, Dataset):
            data = sources.read_arm_counts(list(data.items()), get_family(family))
        dataset = data
    elif not names_columns and (draws := sources.read_draws(data, var, labels)):
        reject_prior_options(source := "draws, which come with no counts")
        reject_options(
            source,
            looks=looks,
            rates=rates,
            split=split,
            more=more,
            round_cost=round_cost,
            strata=strata,
            guardrail=guardrail,
        )
        return _decide_draws(draws, options)
    else:
        reject_options("a table", var=var, labels=labels)
        dataset = read_dataset(data, spec)

    preparation = ArmPreparation.from_options(dataset, options, prior)
    prior_options = PriorOptions(
        prior, plausible, history, override, control, options.seed, is_randomised=True
    )
    if by is not None:
        return decide_tests(dataset, preparation, prior_options, options, prior is None)
    dataset = preparation.adjust(dataset)
    if prior is None:
        prior_options = replace(prior_options, prior=choose_default_prior(dataset))
    fit = fit_arms(build_gated_model(dataset, prior_options), options)
    return decide_fit(fit, options, preparation, is_randomised=True)


def _is_typed(data: Any, spec: ColumnSpec) -> bool:
    """Whether `data` gives counts by arm. A short dict of the columns in `spec` is a table."""
    if not isinstance(data, Dataset) and (
        not sources.is_arm_counts(data) or (spec != _NO_COLUMNS and _has_arm_column(data, spec))
    ):
        return False
    if spec != _NO_COLUMNS:
        raise InputError(
            "A column option does not apply to arms that are typed in. Give a table, with a "
            "column named 'arm'."
        )
    return True


def _has_arm_column(data: Mapping[object, object], spec: ColumnSpec) -> bool:
    return spec.label is not None or any(
        str(key).lower() in ("arm", *SYNONYMS["arm"]) for key in data
    )


def _decide_draws(draws: sources.ArmDraws, options: DecisionOptions) -> Decision:
    arm_count = len(draws.labels)
    values = draws.values.reshape(-1, arm_count).T[:, None]
    posterior = SampledArmPosterior(values, utility=options.build_utility(arm_count))
    comparison = options.build_comparison(draws.labels, posterior, draws.quantity)
    return Decision(comparison=comparison, draws=draws)
