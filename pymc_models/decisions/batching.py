"""Many tests in one table: in array operations where totals suffice, and otherwise one by one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from checks.arrays import Floats, Ints
from checks.errors import InputError
from pymc_models.archive.deconvolution import estimate_lift_distribution
from pymc_models.archive.lifts import compute_pairwise_lifts
from pymc_models.data.columns import is_control_label
from pymc_models.data.dataset import Aggregation, Dataset
from pymc_models.decisions.analysis import choose_default_prior, decide_fit, fit_arms
from pymc_models.decisions.arm_posterior import IntervalArmPosterior
from pymc_models.decisions.batch_result import Decisions
from pymc_models.decisions.options import DecisionOptions, require_positive_payoffs
from pymc_models.decisions.preparation import ArmPreparation
from pymc_models.decisions.result import Decision
from pymc_models.decisions.sample_ratio import (
    MISMATCH_P_VALUE,
    compute_mismatch_p_value,
    normalize_split,
)
from pymc_models.decisions.sources import validate_arms
from pymc_models.decisions.stopping_rules import RopeReading
from pymc_models.decisions.updating import get_analysis_prior, iterate_posteriors
from pymc_models.families.base import Family
from pymc_models.families.binomial import Rates
from pymc_models.families.measurements import Measurements
from pymc_models.gate.evaluation import run_prior_gate
from pymc_models.gate.models import GatedModel, PriorOptions, build_gated_model
from pymc_models.gate.results import GateResult
from pymc_models.models.factory import MAX_ARM_COUNT, build_model, needs_multilevel_model
from pymc_models.priors.provenance import Provenance
from pymc_models.priors.types import Sceptical, SharedBaseline

type ColumnBlock = tuple[Ints, dict[str, Any]]
"""The table's row for each arm of some tests, (arm_count, test_count), and the columns there."""

_MIN_LEARNT_TEST_COUNT = 50
_MAX_LEARNT_ARM_COUNT = 50
_READINGS = np.array([str(reading) for reading in RopeReading], object)
_ACTIONS = np.array(["continue", "stop"], object)


@dataclass(frozen=True, eq=False)
class ABTestBatch:
    """The tests of a dataset that has the role `test`."""

    dataset: Dataset
    preparation: ArmPreparation
    prior_options: PriorOptions
    options: DecisionOptions
    cells: Aggregation
    """The totals of each arm of each test, sorted by test."""
    shared_gate_result: GateResult | None = None
    """None if each test's prior is resolved and vetted on its own."""

    @cached_property
    def starts(self) -> Ints:
        """The index in `cells` of each test's first arm, followed by their number."""
        test_count = len(self.dataset.factors["test"].labels)
        return np.searchsorted(self.cells.indices["test"], np.arange(test_count + 1))

    @cached_property
    def arm_labels(self) -> list[str]:
        return list(np.array(self.dataset.labels, object)[self.cells.indices["group"]])

    @cached_property
    def _rows_by_test(self) -> tuple[Ints, Ints]:
        """The dataset's rows sorted by test, and where each test starts among them."""
        index = self.dataset.factors["test"].index
        return np.argsort(index, kind="stable"), np.append(0, np.bincount(index).cumsum())

    def select_test(self, test_index: int) -> Dataset:
        """One test's rows, adjusted as they would be in a table of their own."""
        rows, starts = self._rows_by_test
        data = self.dataset.drop_roles("test").select_rows(rows[slice(*starts[test_index:][:2])])
        try:
            if isinstance(data.rows, Measurements):  # the other tests may be in other units
                values, arms = data.rows.outcome, data.factors["group"].index
                data = replace(
                    data, rows=Measurements.from_values(values, data.columns["measurement"], arms)
                )
            return self.preparation.adjust(data)
        except InputError as error:
            raise self.locate_error(error, test_index) from None

    def build_test_model(self, data: Dataset) -> GatedModel:
        if (gate_result := self.shared_gate_result) is None:
            return build_gated_model(data, self.prior_options)
        model = build_model(data, gate_result.prior, control=self.options.control)
        return GatedModel(model, replace(gate_result, data=data.totals), self.prior_options)

    def decide_test(self, test_index: int) -> Decision:
        data = self.select_test(test_index)
        try:
            fit = fit_arms(self.build_test_model(data), self.options)
            return decide_fit(fit, self.options, self.preparation, is_randomised=True)
        except InputError as error:
            raise self.locate_error(error, test_index) from None

    def locate_error(self, error: InputError, test_index: int) -> InputError:
        label = self.dataset.factors["test"].labels[test_index]
        return InputError(f"In the test {label!r}: {error}")


class _AdjustedTests(NamedTuple):
    """What array operations need from each test's rows."""

    totals: Family
    assigned_counts: Floats | None
    """The number of units in each arm, for the sample ratio; None if the data do not count them."""
    confounded_tests: list[int]


def decide_tests(
    dataset: Dataset,
    preparation: ArmPreparation,
    prior_options: PriorOptions,
    options: DecisionOptions,
    uses_default_prior: bool,
) -> Decisions:
    """Decide each test of a dataset that has the role `test`."""
    cells = dataset.aggregate_by("test", "group")
    batch = ABTestBatch(dataset, preparation, prior_options, options, cells)
    _validate_arm_counts(batch)
    first_test, adjusted = batch.select_test(0), _adjust_tests(batch)
    is_multilevel = needs_multilevel_model(first_test)
    if uses_default_prior:
        can_learn = not (is_multilevel or dataset.has_censored_counts)
        learnt = _learn_lift_prior(batch, adjusted.totals) if can_learn else None
        prior_options = replace(prior_options, prior=learnt or choose_default_prior(first_test))
        batch = replace(batch, prior_options=prior_options)
    totals_suffice = dataset.spend is None and not is_multilevel
    if totals_suffice:
        gate_result = run_prior_gate(
            prior_options.prior, cells.totals, plausible=prior_options.plausible,
            history=prior_options.history, override=prior_options.override, columns=dataset.columns,
        )  # fmt: skip
        if isinstance(gate_result.prior, SharedBaseline):  # each test has a baseline of its own
            gate_result = replace(gate_result, data=gate_result.data.create_empty())
        batch = replace(batch, shared_gate_result=gate_result)
    else:
        gate_result = batch.build_test_model(first_test).gate_result
    batch = replace(batch, options=(options := options.apply_saved_rule(gate_result.rule)))
    _validate_options(batch)
    controls, has_control = _find_controls(batch)

    warned_tests: dict[str, list[int]] = {}
    needs_decisions = (
        options.guardrails or options.more is not None or options.round_cost is not None
    )
    if totals_suffice and not (needs_decisions or dataset.has_censored_counts):
        blocks = _summarize_in_arrays(batch, adjusted, gate_result, controls, has_control)
        if options.looks is not None or options.rates is not None:
            batch.decide_test(0)  # rejects invalid looks or rates now, not when a test is indexed
    else:
        blocks = _summarize_one_by_one(batch, controls, has_control, warned_tests)
    table: dict[str, Any] = {}
    for rows, columns in blocks:
        for name, values in columns.items():
            if name not in table:
                table[name] = np.empty(batch.starts[-1], values.dtype)
            table[name][rows] = values
    if options.rule:
        is_confounded = np.isin(cells.indices["test"], adjusted.confounded_tests)
        table["action"][is_confounded], table["chosen"][is_confounded] = None, False
    return Decisions(
        dataset=dataset,
        starts=batch.starts,
        arm_labels=batch.arm_labels,
        totals=adjusted.totals if totals_suffice else None,
        gate_result=gate_result,
        options=options,
        table=table,
        quantity=batch.build_test_model(first_test).model.totals.quantity,
        warned_tests=warned_tests,
        strata=preparation.strata,
        confounded_tests=adjusted.confounded_tests,
        decide_test=batch.decide_test,
    )


def _adjust_tests(batch: ABTestBatch) -> _AdjustedTests:
    """Pass over the tests one by one only if their rows say more than their totals."""
    dataset, preparation, totals = batch.dataset, batch.preparation, batch.cells.totals
    counts = totals.size if isinstance(totals, Rates) else None
    may_be_clustered = len(dataset.rows) > len(totals) and not dataset.has_unit_rows
    if not (may_be_clustered or preparation.standardizes or preparation.candidate_confounders):
        return _AdjustedTests(totals, counts, [])
    parts, sizes, confounded_tests = [], [], []
    for test in range(len(batch.starts) - 1):
        parts.append((data := batch.select_test(test)).totals)
        if check := batch.options.check_sample_ratio(data):
            sizes.append(check.sizes)
        if preparation.find_confounder(data):
            confounded_tests.append(test)
    arrays = zip(*(part.arrays.values() for part in parts), strict=True)
    totals = parts[0].from_arrays(*map(np.concatenate, arrays))
    return _AdjustedTests(totals, np.concatenate(sizes) if sizes else None, confounded_tests)


def _learn_lift_prior(batch: ABTestBatch, totals: Family) -> Sceptical | None:
    """The distribution of true lifts in these tests, which corrects the winner's curse."""
    references = batch.prior_options.plausible, batch.prior_options.history
    arm_counts = np.diff(batch.starts)
    if len(arm_counts) < _MIN_LEARNT_TEST_COUNT or arm_counts.max() > _MAX_LEARNT_ARM_COUNT:
        return None
    if any(each is not None for each in references):  # they describe rates, and not lifts
        return None
    cells = batch.cells._replace(totals=totals)
    lifts = compute_pairwise_lifts(batch.dataset, cells, batch.options.control)
    if lifts.test_count < _MIN_LEARNT_TEST_COUNT:
        return None
    source = f"the default, learnt from the {lifts.test_count:,} tests in this table"
    lift = estimate_lift_distribution(lifts).predictive
    return Sceptical(lift, source=source, provenance=Provenance("archive"))


def _validate_arm_counts(batch: ABTestBatch) -> None:
    arm_counts = np.diff(batch.starts)
    for test in (int(arm_counts.argmin()), int(arm_counts.argmax())):
        arms = batch.cells.indices["group"][batch.starts[test] : batch.starts[test + 1]]
        try:
            validate_arms([batch.dataset.labels[arm] for arm in arms])
        except InputError as error:
            raise batch.locate_error(error, test) from None


def _validate_options(batch: ABTestBatch) -> None:
    options = batch.options
    if options.held or options.rule.sustained_rounds > 1:
        raise InputError(
            "A table of tests holds one look at each, so a sustained rule could never stop. Leave "
            "out sustained_rounds and held, or decide each test on its own."
        )
    per_arm = (options.value, options.cost, options.split, options.more)
    is_per_arm = any(option is not None and np.size(option) > 1 for option in per_arm)
    if is_per_arm and (np.diff(batch.starts) < len(batch.dataset.labels)).any():
        raise InputError(
            "A value, cost, split or more for each arm needs the same arms in every test."
        )


def _find_controls(batch: ABTestBatch) -> tuple[Ints, bool]:
    """The index of the control within each test, and whether every test names its control."""
    labels, name, starts = batch.dataset.labels, batch.options.control, batch.starts[:-1]
    if name is None:
        matches = np.array([is_control_label(label) for label in labels])
    else:
        matches = np.arange(len(labels)) == batch.options.find_control(labels)
    is_control = matches[batch.cells.indices["group"]]
    is_named = np.add.reduceat(is_control, starts) == 1
    if name is not None and not is_named.all():
        test = batch.dataset.factors["test"].labels[int(is_named.argmin())]
        raise InputError(f"The test {test!r} has no arm {name!r}.")
    rows = np.add.reduceat(is_control * np.arange(len(is_control)), starts)
    return (rows - starts) * is_named, bool(is_named.all())


def _summarize_in_arrays(
    batch: ABTestBatch,
    adjusted: _AdjustedTests,
    gate_result: GateResult,
    controls: Ints,
    has_control: bool,
) -> Iterator[ColumnBlock]:
    """Tests with the same arm count and control index are computed together."""
    prior, options, counts = (
        get_analysis_prior(gate_result.prior),
        batch.options,
        adjusted.assigned_counts,
    )
    shapes = np.diff(batch.starts) * MAX_ARM_COUNT + controls
    for shape in np.unique(shapes):
        arm_count, control = divmod(int(shape), MAX_ARM_COUNT)
        all_rows = batch.starts[:-1][shapes == shape] + np.arange(arm_count)[:, None]
        data, utility = adjusted.totals.take(all_rows), options.build_utility(arm_count)
        for tests, posterior in iterate_posteriors(data, prior, utility, control, options.seed):
            rows = all_rows[:, tests]
            sizes = None if counts is None else counts[rows]
            yield rows, _summarize(posterior, options, control, has_control, sizes)


def _summarize_one_by_one(
    batch: ABTestBatch, controls: Ints, has_control: bool, warned_tests: dict[str, list[int]]
) -> Iterator[ColumnBlock]:
    """Each test is fitted on its own. `warned_tests` collects those that fail each check."""
    for test, control_index in enumerate(controls.tolist()):
        decision = batch.decide_test(test)
        assert decision.fit is not None
        for finding in decision.fit.checks:
            warned = warned_tests.setdefault(finding.check, [])
            warned += [test] * (finding.outcome in ("warn", "fail"))
        sizes = decision.sample_ratio.sizes[:, None] if decision.sample_ratio else None
        posterior = decision.comparison.posterior
        columns = _summarize(posterior, batch.options, control_index, has_control, sizes)
        for name, values in {**decision.component_columns, **decision.guardrail_columns}.items():
            columns[name] = np.array(values)[:, None]
        if decision.guardrails and decision.action:
            is_chosen = [arm == decision.choice for arm in decision.comparison.labels]
            columns |= {
                "action": _ACTIONS[[int(any(is_chosen))]],
                "chosen": np.array(is_chosen)[:, None],
            }
        if decision.value_of_round is not None:
            columns["value_of_round"] = np.array(decision.value_of_round)
        yield np.arange(*batch.starts[test : test + 2])[:, None], columns


def _summarize(
    posterior: IntervalArmPosterior,
    options: DecisionOptions,
    control_index: int,
    has_control: bool,
    assigned_counts: Floats | None,
) -> dict[str, Any]:
    """The table's columns, each of which broadcasts to (arm_count, test_count)."""
    rule, utility, arm_count = options.rule, posterior.utility, len(posterior.parameter_mean)
    lower, upper = posterior.compute_quantiles(rule.tail_probabilities)
    columns: dict[str, Any] = {"mean": posterior.parameter_mean, "lower": lower, "upper": upper}
    columns |= {"p_best": posterior.p_best, "expected_loss": posterior.expected_loss}
    if utility.is_monetary:
        columns["profit"] = posterior.expected_payoff
    if utility.volume:
        columns["total_loss"] = posterior.expected_loss * utility.volume
    if has_control:
        p_beats_control = posterior.compute_p_beats_control(control_index)
        columns["p_beats_control"] = np.insert(p_beats_control, control_index, np.nan, axis=0)
        columns["lift"] = posterior.expected_payoff - posterior.expected_payoff[control_index]
    if assigned_counts is not None:
        p_value = compute_mismatch_p_value(
            assigned_counts, normalize_split(options.split, arm_count)
        )
        columns["broken_split"] = p_value < MISMATCH_P_VALUE
    if rule:
        if rule.relative_rope:
            require_positive_payoffs(posterior.has_positive_payoffs)
        evaluation = rule.evaluate(posterior, control_index)
        if evaluation.rope is not None:
            readings = _READINGS[evaluation.rope.readings]
            columns["reading"] = np.insert(readings, control_index, "", axis=0)
        columns["action"] = _ACTIONS[evaluation.stop.astype(int)]
        columns["chosen"] = evaluation.stop & (np.arange(arm_count)[:, None] == evaluation.choice)
    return columns
