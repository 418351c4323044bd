"""Interval-censored counts, such as `<5`: a family whose likelihood sums over the possible counts.

Solvers see an ordinary `Family`, so every model can use one. Likelihoods are exact. `update` has to
return a conjugate distribution, so it matches the mean and the variance of the exact mixture.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray
from scipy import special

from checks.arrays import Bools, Floats, Ints
from checks.errors import InputError
from pymc_models.distributions import Conjugate
from pymc_models.distributions.links import FAST_NUMPY, NUMPY, MathBackend, Values
from pymc_models.families.base import Family
from pymc_models.families.binomial import Rates
from pymc_models.families.poisson import Events
from pymc_models.families.ratios import Ratios

MAX_RANGE_WIDTH = 500
"""The largest difference between a total's bounds. The likelihood has a term for each count."""
_TYPICAL_SPREAD = 0.5
_EM_ITERATION_COUNT = 10
_NORMAL_SCORES = np.linspace(-8, 8, 65)

type _TermFunction = Callable[..., tuple[Values, Values, Values]]
"""From exact data and parameter arrays to a log weight, a mean and a variance."""


class Censoring(NamedTuple):
    """Arrays whose leading axes are those of the data. An exact count has equal bounds."""

    lower: Ints
    upper: Ints
    log_weights: Floats
    """For each count from `lower` on: its term's log weight in the likelihood, or -inf."""


class CensoredCounts(Family):
    """Its `outcome` is an imputed count, for starting values and summaries but not for display."""

    exact_type: ClassVar[type[Family]]
    censoring: Censoring

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"censoring": self.censoring}

    # Data

    @classmethod
    def from_arrays(cls, *arrays: Values) -> Self:
        """Exact counts, as a simulation gives."""
        return cast(Self, cls.exact_type(*arrays))

    @cached_property
    def imputed(self) -> Family:
        return self.from_arrays(self.outcome, self.design)

    @cached_property
    def is_censored(self) -> Bools:
        return np.not_equal(self.censoring.lower, self.censoring.upper)

    @property
    def reported_arrays(self) -> dict[str, NDArray[Any]]:
        outcomes, (lower, upper, _) = self.outcome.astype(object), self.censoring
        mask = self.is_censored
        outcomes[mask] = list(map(_format_range, lower[mask].tolist(), upper[mask].tolist()))
        return self.arrays | {next(iter(self.arrays)): outcomes}

    def describe(self, group: int) -> str:
        if not self.is_censored[group]:
            return self.imputed.describe(group)
        lower, upper = self.censoring.lower[group], self.censoring.upper[group]
        return self.describe_outcome(_format_range(lower, upper), group)

    def censor_values(self, values: Floats) -> Floats:
        sizes = np.where(self.size > 0, self.size, np.nan)
        lower = self.censoring.lower / sizes
        upper = np.minimum(self.censoring.upper / sizes, self.conjugate.support[1])
        return np.where((lower <= values) & (values <= upper), upper, values)

    def take(self, index: Any) -> Self:
        censoring = Censoring._make(array[index] for array in self.censoring)
        return attach_censoring(cast(Self, self.imputed.take(index)), censoring)

    def mask(self, keep: Bools) -> Self:
        lower, upper, log_weights = self.censoring
        no_data = np.where(np.arange(log_weights.shape[-1]), -np.inf, 0.0)
        log_weights = np.where(keep[..., None], log_weights, no_data)
        censoring = Censoring(lower * keep, upper * keep, log_weights)
        return attach_censoring(cast(Self, self.imputed.mask(keep)), censoring)

    def deduplicate(self) -> tuple[Self, Ints]:
        keys = np.column_stack([self.design, *self.censoring])
        _, first, index = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        return self.take(first), index

    def concatenate(self, other: Self) -> Self:
        parts = [
            each.censoring if isinstance(each, CensoredCounts) else _describe_exact(each.outcome)
            for each in cast(list[Family], [self, other])
        ]
        width = max(part.log_weights.shape[-1] for part in parts)
        padded = [part._replace(log_weights=_pad(part.log_weights, width)) for part in parts]
        censoring = Censoring._make(map(np.concatenate, zip(*padded, strict=True)))
        return attach_censoring(cast(Self, self.imputed.concatenate(other.imputed)), censoring)

    def aggregate(self, index: Ints) -> Self:
        """Convolve each group's rows, which share a value: their total is then sufficient."""
        totals = self.imputed.aggregate(index)
        if len(index) == len(totals) == len(np.unique(index)):
            return self.take(np.argsort(index))
        lower, upper = (np.bincount(index, bound).astype(np.int64) for bound in self.censoring[:2])
        if (width := int((upper - lower).max()) + 1) > MAX_RANGE_WIDTH + 1:
            raise InputError(
                f"The censored counts of one group leave its total uncertain by {width - 1:,}, and "
                f"the limit is {MAX_RANGE_WIDTH}. Use a table with fewer, larger rows."
            )
        # The weights do not depend on this value, which only has to be possible.
        value = (totals.outcome + 0.5) / (totals.size + 1)
        exact = self.imputed.mask(~self.is_censored).aggregate(index)
        log_masses = _pad(exact.log_likelihood(value)[:, None], width)
        rows = np.flatnonzero(self.is_censored)
        while rows.size:  # one row of each group at a time
            groups, first = np.unique(index[rows], return_index=True)
            part = cast(CensoredCounts, self.take(rows[first]))
            terms = part._list_counts().log_likelihood(value[groups]) + part._log_weights
            log_masses[groups] = _convolve_logs(log_masses[groups], terms)
            rows = np.delete(rows, first)
        counts = lower + np.arange(width)[:, None]
        with np.errstate(all="ignore"):
            log_weights = (
                log_masses - totals.from_arrays(counts, totals.design).log_likelihood(value).T
            )
        log_weights = np.where(np.isneginf(log_masses), -np.inf, log_weights)
        return attach_censoring(cast(Self, totals), Censoring(lower, upper, log_weights))

    def aggregate_all(self) -> Self:
        """For summaries. A total that is too uncertain to convolve keeps only its imputed count."""
        lower, upper = (bound.sum(keepdims=True) for bound in self.censoring[:2])
        if upper - lower <= MAX_RANGE_WIDTH:
            return super().aggregate_all()
        total = cast(Self, self.imputed.aggregate_all())
        log_weights = np.where(np.arange((total.outcome - lower)[0], -1, -1), -np.inf, 0.0)
        return attach_censoring(total, Censoring(lower, upper, log_weights[None]))

    # The model

    def simulate(self, value: Values, rng: np.random.Generator) -> Self:
        return cast(Self, self.imputed.simulate(value, rng))

    def observe(self, value: Values, **options: Any) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        point = self.conjugate.link.apply_link(value, pt)
        log_likelihood = self.compute_link_log_likelihood(point, pt)
        pm.Potential(next(iter(self.arrays)), log_likelihood, dims=options.get("dims"))

    def log_likelihood(self, value: Values) -> Floats:
        return np.asarray(self._mix(lambda d, value: (d.log_likelihood(value), 0, 0), [value])[0])

    def compute_log_marginal(self, population: Conjugate, xp: MathBackend = NUMPY) -> Values:
        parameters = list(population.parameters.values())
        if xp is not NUMPY and xp is not FAST_NUMPY:
            reference = self.population(0.5, 1.0)
            return self._build_sum(
                lambda data, *each: data.compute_marginal_kernel(self.conjugate(*each), xp),
                lambda d: d.compute_log_marginal(reference) - d.compute_marginal_kernel(reference),
                parameters, xp,
            )  # fmt: skip

        def compute_term(data: Family, *parameters: Floats) -> tuple[Values, int, int]:
            return data.compute_log_marginal(self.conjugate(*parameters), xp), 0, 0

        return self._mix(compute_term, parameters)[0]

    def compute_marginal_kernel(self, population: Any, xp: MathBackend = NUMPY) -> Values:
        return self.compute_log_marginal(population, xp)

    @cached_property
    def log_evidence(self) -> Callable[..., Values]:
        compute_exact = self.imputed.mask(~self.is_censored).log_evidence
        groups, index = self.take(self.is_censored).deduplicate()
        counts = np.bincount(index).astype(float)

        def compute_evidence(population: Conjugate, xp: MathBackend = NUMPY) -> Values:
            censored = groups.compute_log_marginal(population, xp) @ counts
            return compute_exact(population, xp) + censored

        return compute_evidence

    def compute_link_log_likelihood(self, point: Values, xp: MathBackend = NUMPY) -> Values:
        if xp is not NUMPY:
            return self._build_sum(
                lambda data, point: data.compute_link_log_likelihood(point, xp),
                _compute_link_constant, [point], xp,
            )  # fmt: skip
        return self._mix(lambda data, point: (_normalize_kernel(data, point), 0, 0), [point])[0]

    def compute_link_derivatives(self, point: Floats) -> tuple[Floats, Floats]:
        """By Louis's identity: the complete information less the variance of the complete score."""

        def compute_term(data: Family, point: Floats) -> tuple[Floats, Floats, Floats]:
            score, information = data.compute_link_derivatives(point)
            return _normalize_kernel(data, point), score, -information

        _, score, curvature = self._mix(compute_term, [point])
        return score, np.maximum(-curvature, 0)

    def update(self, prior: Any) -> Any:
        def compute_term(data: Family, *parameters: Floats) -> tuple[Floats, Floats, Floats]:
            posterior = data.update(population := self.conjugate(*parameters))
            return (
                data.compute_log_marginal(population, FAST_NUMPY),
                posterior.mean,
                posterior.sd**2,
            )

        _, mean, variance = self._mix(compute_term, list(prior.parameters.values()))
        return self.conjugate.match_moments(mean, variance)

    def update_exactly(self, prior: Conjugate) -> tuple[Floats, Conjugate]:
        """The weights and components of each group's posterior, shape (term_count, group_count)."""
        data = self._list_counts()
        log_weights = data.compute_log_marginal(prior) + self._log_weights
        return special.softmax(log_weights, axis=0), data.update(prior)

    def update_jointly(self, prior: Conjugate) -> Conjugate:
        """The posterior's moments, by quadrature on a grid that adapts to them."""
        link, (groups, index) = self.conjugate.link, self.deduplicate()
        mean, variance, _ = self.imputed.aggregate_all().update(prior).compute_link_cumulants()
        for _ in range(_EM_ITERATION_COUNT):
            points = (mean + np.sqrt(variance) * _NORMAL_SCORES)[:, None]
            log_density = groups.compute_link_log_likelihood(points) @ np.bincount(index)
            weights = special.softmax(log_density + prior.compute_link_density(points[:, 0])[0])
            mean = weights @ points
            variance = np.maximum(weights @ (points - mean) ** 2, variance / 16)
        values = link.apply_inverse_link(points)
        return prior.match_moments(weights @ values, weights @ (values - weights @ values) ** 2)

    # Sums over the possible counts

    @property
    def _log_weights(self) -> Floats:
        return np.moveaxis(self.censoring.log_weights, -1, 0)

    def _list_counts(self) -> Family:
        """Exact data, with the terms on a new first axis. Impossible terms repeat `outcome`."""
        is_possible = np.isfinite(self._log_weights)
        counts = np.add.outer(np.arange(len(is_possible)), self.censoring.lower)
        counts = np.where(is_possible, counts, self.outcome)
        return self.from_arrays(counts, np.broadcast_to(self.design, counts.shape))

    def _build_sum(
        self,
        compute_kernel: Callable[..., Values],
        compute_constant: Callable[[Family], Floats],
        arguments: Sequence[Values],
        pt: MathBackend,
    ) -> Values:
        """The log of the terms' weighted sum, as a PyTensor graph. `arguments` are by group."""
        is_possible = np.isfinite(self._log_weights)
        terms, entries = self._list_counts().take(is_possible), np.nonzero(is_possible)[1:]
        selected = (pt.broadcast_to(each, self.outcome.shape)[entries] for each in arguments)
        symbolic = self.from_arrays(pt.as_tensor(terms.outcome, dtype="float64"), terms.design)
        log_terms = compute_kernel(symbolic, *selected) + compute_constant(terms)
        positions = (is_possible.cumsum() - 1).clip(0).reshape(is_possible.shape)
        return pt.logsumexp(log_terms[positions] + self._log_weights.clip(-1e30), axis=0)

    @np.errstate(all="ignore")
    def _mix(self, compute_term: _TermFunction, arguments: Sequence[Values]) -> Floats:
        """The log of the terms' weighted sum, and the mean and variance of their mixture.

        It takes one term at a time and only the censored entries, which bounds memory and time.
        """
        shape = np.broadcast_shapes(self.outcome.shape, *map(np.shape, arguments))
        result = np.empty((3, *shape))
        result[0], result[1], result[2] = compute_term(self.imputed, *arguments)
        # Data with a column a group keep that axis, along which some arguments are constant.
        has_columns = self.outcome.shape == shape[-1:]
        mask = self.is_censored if has_columns else np.broadcast_to(self.is_censored, shape)

        def select(array: Values) -> Values:
            if not has_columns:
                return np.broadcast_to(array, shape)[mask]
            return array[..., mask] if np.shape(array)[-1:] == mask.shape else array

        entries = select(np.arange(self.outcome.size).reshape(self.outcome.shape))
        lower, outcome, design = (
            each.ravel()[entries] for each in (self.censoring.lower, self.outcome, self.design)
        )
        all_log_weights = self.censoring.log_weights.reshape(self.outcome.size, -1)
        selected = list(map(select, arguments))
        log_total, mean, variance = -np.inf, 0.0, 0.0
        for offset in np.flatnonzero(np.isfinite(all_log_weights).any(axis=0)):
            log_weights = all_log_weights[entries, offset]
            counts = np.where(np.isfinite(log_weights), lower + offset, outcome)
            log_term, *moments = compute_term(self.from_arrays(counts, design), *selected)
            log_total = np.logaddexp(log_total, log_term := log_term + log_weights)
            if np.ndim(moments[0]):
                share, offsets = np.fmax(np.exp(log_term - log_total), 0), moments[0] - mean
                mean = mean + share * offsets
                variance = (1 - share) * (variance + share * offsets**2) + share * moments[1]
        for row, values in zip(result, (log_total, mean, variance), strict=True):
            row[..., mask] = values
        return result


class CensoredRates(CensoredCounts, Rates):
    exact_type = Rates


class CensoredEvents(CensoredCounts, Events):
    exact_type = Events


class CensoredRatios(CensoredCounts, Ratios):
    exact_type = Ratios


CENSORED_TYPES = {each.exact_type: each for each in CensoredCounts.__subclasses__()}


def attach_censoring[F: Family](imputed: F, censoring: Censoring) -> F:
    """The censored family with these imputed counts, or `imputed` itself if all are exact."""
    if np.array_equal(censoring.lower, censoring.upper):
        return imputed
    data = CENSORED_TYPES[type(imputed)](imputed.outcome, imputed.design)  # type: ignore[call-arg]
    vars(data)["censoring"] = censoring
    return cast(F, data)


def censor_counts[F: Family](lower: F, upper: Ints) -> F:
    """Counts that lie between the outcomes of `lower` and `upper`, inclusive."""
    limit = np.minimum(upper, lower.design) if isinstance(lower, Rates) else upper
    limit = np.where(lower.size > 0, limit, 0)
    upper = np.where(limit > lower.outcome, upper, limit)
    counts = lower.outcome[:, None] + np.arange((limit - lower.outcome).max() + 1)
    log_weights = np.where(counts <= limit[:, None], 0.0, -np.inf)
    data = attach_censoring(lower, Censoring(lower.outcome, upper, log_weights))
    if not isinstance(data, CensoredCounts):
        return data
    # Impute the expected counts under a typical population, whose centre EM estimates.
    rows = cast(CensoredCounts, data.take(data.is_censored))
    expected, exact_sum = (lower.outcome + limit) / 2, lower.outcome[~data.is_censored].sum()
    for _ in range(_EM_ITERATION_COUNT):
        centre = (exact_sum + expected[data.is_censored].sum()) / lower.size.sum()
        weights = rows.update_exactly(lower.population(centre, _TYPICAL_SPREAD))[0]
        expected[data.is_censored] = (weights.T * counts[data.is_censored]).sum(axis=1)
    carried = np.rint(np.cumsum(expected - lower.outcome))  # rounding that preserves sums
    imputed = np.minimum(lower.outcome + np.diff(carried, prepend=0), limit)
    return attach_censoring(lower.from_arrays(imputed, lower.design), data.censoring)


def _describe_exact(counts: Ints) -> Censoring:
    return Censoring(counts, counts, np.zeros((*counts.shape, 1)))


def _format_range(lower: int, upper: int) -> str:
    return f"<{upper + 1:,}" if lower <= 1 else f"{lower:,} to {upper:,}"


def _pad(log_weights: Floats, width: int) -> Floats:
    padding = (0, 0), (0, width - log_weights.shape[1])
    return np.pad(log_weights, padding, constant_values=-np.inf)


def _convolve_logs(log_masses: Floats, terms: Floats) -> Floats:
    """Convolve each row of `log_masses` with a column of `terms`, keeping its length."""
    result, width = np.full(log_masses.shape, -np.inf), log_masses.shape[1]
    for offset, term in enumerate(terms[:width]):
        shifted = log_masses[:, : width - offset] + term[:, None]
        result[:, offset:] = np.logaddexp(result[:, offset:], shifted)
    return result


def _compute_link_constant(data: Family) -> Floats:
    """What `compute_link_log_likelihood` leaves out, which differs between counts."""
    zero = np.zeros(())
    value = data.conjugate.link.apply_inverse_link(zero)
    return np.asarray(data.log_likelihood(value) - data.compute_link_log_likelihood(zero))


def _normalize_kernel(data: Family, point: Floats) -> Floats:
    return np.asarray(data.compute_link_log_likelihood(point) + _compute_link_constant(data))
