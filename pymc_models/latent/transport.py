"""The map from standard normal noise to a model's effects, through its Gaussian approximation.

Levels are eliminated from the leaves up, which leaves one small dense system, and are then drawn
from the root down. Both passes are linear in the number of leaves. Each node also gets its log
importance weight: its exact prior density over the density that it was drawn from. The posterior
of the noise is the standard normal times these weights and the exact likelihood, so a poor
approximation slows the sampler but does not bias it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from checks.arrays import Bools, Floats
from pymc_models.latent.paths import ChangeProblem, Message, filter_backward, sample_steps
from pymc_models.latent.proposals import CentreProposal
from pymc_models.latent.structure import (
    HyperValues,
    LatentModel,
    LeafValues,
    Linearization,
    LogLikelihood,
    Nesting,
    RandomEffect,
    choose_components,
)

# With this many groups the variances within them are known well enough to eliminate the cells once.
_MIN_GROUPS_TO_CACHE_CELLS = 20


class Root(NamedTuple):
    """What all nodes of a state share."""

    hyperparameters: HyperValues
    coefficients: Floats
    """The centre on the link scale, then the dense terms."""
    log_weight: Floats
    leaf_precision: Floats
    leaf_predictor: Floats
    """The sum of the dense terms and the centre at each leaf."""
    messages: list[Message]
    """What the data below each level of regions say about it, given the coefficients."""


class Block(NamedTuple):
    """The nodes of one level, which are independent given the levels above."""

    log_weight: Floats
    values: dict[str, NDArray[Any]]
    """Arrays with the nodes on the last axis."""


class ArgumentRecorder:
    """A log likelihood of zero that keeps its last argument: the leaves of a transported state."""

    values: LeafValues

    def __init__(self, group_count: int) -> None:
        self._terms = np.zeros((1, group_count))

    def __call__(self, values: LeafValues) -> Floats:
        self.values = values
        return self._terms


@dataclass(frozen=True, eq=False)
class Transport:
    model: LatentModel
    linearization: Linearization
    reference: HyperValues
    """The hyperparameters near which the approximation was fitted."""
    centre: CentreProposal
    origin: float
    """A value near the centre, subtracted before squaring to preserve precision."""
    excess_variances: Floats | float = 0.0
    """What each group's typical mixture component adds to the variance of its effect."""
    change_weights: Floats | float = 0.0
    """The share of a change point's variance that the elimination gives each step."""

    @cached_property
    def noise_shapes(self) -> list[tuple[int, ...]]:
        """The shape of one state's noise for each level of regions, then for the groups."""
        model, period_count = self.model, self.model.period_count
        rows = _count_noise(model.group_effect) + period_count * bool(model.cell_spread)
        rows += period_count - 1 if model.paths else 0
        regions = [(len(nesting.parents),) for _, nesting in model.regions]
        return [*regions, (rows, model.group_count)]

    def sample_root(self, hyperparameters: HyperValues, noise: Floats) -> Root:
        """Draw the coefficients, with every nested effect integrated out."""
        precision = self.linearization.compute_precision(hyperparameters)
        information, messages = self._eliminate_levels(hyperparameters, precision)
        spreads = [hyperparameters[name] for name in self.model.term_spreads]
        scales, terms = np.hstack([noise[:, :0], *spreads]), np.s_[1:-1]
        matrix = information[:, terms, terms] * scales[:, :, None] * scales[:, None, :]
        diagonal = np.einsum("sii->si", matrix)
        diagonal += 1 + 1e-11 * diagonal  # the relative term outweighs rounding errors
        factor = np.linalg.cholesky(matrix)
        cross = information[:, terms][..., [0, -1]] * scales[..., None]  # centre and response
        solved = np.linalg.solve(matrix, np.concatenate([cross, factor @ noise[:, 1:, None]], -1))

        # What the data say of the centre, with the dense terms integrated out too.
        total, moment = (information[:, 0, [0, -1]] - (cross[..., :1] * solved[..., :2]).sum(1)).T
        total, origin = np.maximum(total, 1e-12 * information[:, 0, 0]), np.asarray(self.origin)
        if not self.model.group_effect:  # whose residuals would need the shift too
            origin = origin + np.ravel(self.linearization.compute_shift(hyperparameters))
        centre, log_weight = self.centre.transform_noise(
            noise[:, 0], origin + moment / total, total**-0.5
        )
        standard = solved[..., 1] + solved[..., 2] - solved[..., 0] * (centre - origin)[:, None]
        coefficients = np.column_stack([centre, standard * scales])
        weights = np.column_stack([origin - centre, -coefficients[:, 1:], np.ones(len(noise))])
        messages = [Message(m.precision, _combine_columns(weights, m.mean)) for m in messages]
        leaf_predictor = coefficients @ self._columns[:-1]
        log_weight += self.model.compute_centre_log_prior(centre)
        log_weight += (
            0.5 * (noise[:, 1:] ** 2 - standard**2) - np.log(factor.diagonal(0, 1, 2))
        ).sum(1)
        return Root(hyperparameters, coefficients, log_weight, precision, leaf_predictor, messages)

    def build_root(self, hyperparameters: HyperValues, coefficients: Floats) -> Root:
        """The root at given `coefficients`, from which only the groups can be drawn."""
        precision = self.linearization.compute_precision(hyperparameters)
        predictor = coefficients @ self._columns[:-1]
        return Root(hyperparameters, coefficients, np.empty(0), precision, predictor, [])

    def sample_region(self, root: Root, level: int, parent: Block | None, noise: Floats) -> Block:
        """Draw one level of regions. `offset` sums a region's effect and its ancestors'."""
        spread, nesting = self.model.regions[level]
        inherited = _inherit_offset(nesting, parent)
        precision, mean = root.messages[level]
        effect, log_weight = _sample_normal(
            Message(precision, mean - inherited), root.hyperparameters[spread], noise
        )
        return Block(log_weight, {"effect": effect, "offset": inherited + effect})

    def sample_groups(
        self,
        root: Root,
        parent: Block | None,
        noise: Floats,
        changes: Bools | None,
        log_likelihood: LogLikelihood,
    ) -> Block:
        """Draw every effect within each group. The log weights include the likelihood."""
        model, hyperparameters = self.model, root.hyperparameters
        predictor = self._compute_upper_predictor(root, parent)
        values: dict[str, NDArray[Any]] = {}
        log_weight: Any = 0.0
        if model.group_effect:
            leaves = self._compute_residuals(root, predictor)
            cells = self._marginalize_cell_effects(leaves, hyperparameters)
            group_noise, noise = np.split(noise, [_count_noise(model.group_effect)], axis=1)
            if changes is None:
                message = _merge_cells(cells)
            else:
                variances = self._compute_step_variances(hyperparameters, changes)
                filtered = filter_backward(cells, variances)
                message = Message(filtered.precision[:, 0], filtered.mean[:, 0])
            if compute_degrees := self.linearization.compute_degrees:
                ratio = message.precision * self._compute_group_variances(hyperparameters)
                heaviness = (ratio / (1 + ratio)) ** 2 / compute_degrees(hyperparameters)
                group_noise, log_weight = _thicken_tails(group_noise, heaviness)
            effect, effect_weight, values["excess_variance"] = _sample_effect(
                model.group_effect, hyperparameters, message, group_noise
            )
            log_weight = log_weight + effect_weight
            values["effect"], offset = effect, effect[:, None]
            if changes is not None:
                step_noise, noise = np.split(noise, [model.period_count - 1], axis=1)
                offset, step_weight = sample_steps(filtered, variances, effect, step_noise)
                values |= {"path": offset, "changes": changes}
                log_weight = log_weight + step_weight
            if model.cell_spread:
                residuals = Message(leaves.precision, leaves.mean - offset)
                spread = hyperparameters[model.cell_spread][..., None]
                values["cell_effect"], cell_weight = _sample_normal(residuals, spread, noise)
                offset = offset + values["cell_effect"]
                log_weight = log_weight + cell_weight.sum(axis=1)
            predictor = predictor + offset

        intercepts, slopes = _flatten_cells(predictor), root.coefficients[:, 1 + model.row_terms]
        if slopes.size:
            intercepts = intercepts - slopes @ self.linearization.row_means
        terms = self._split_cells(log_likelihood(LeafValues(intercepts, slopes, hyperparameters)))
        return Block(log_weight + terms.sum(axis=1, dtype=float), values)

    def build_change_problem(
        self, root: Root, parent: Block | None, change_probability: Floats
    ) -> ChangeProblem:
        model, hyperparameters = self.model, root.hyperparameters
        assert model.paths
        leaves = self._compute_residuals(root, self._compute_upper_predictor(root, parent))
        log_odds = special.logit(change_probability)[:, None, None]
        return ChangeProblem(
            self._marginalize_cell_effects(leaves, hyperparameters),
            self._compute_group_variances(hyperparameters),
            self._compute_step_variances(hyperparameters, 0.0),
            hyperparameters[model.paths.change_size][..., None] ** 2,
            np.where(model.paths.is_step, log_odds, -np.inf),
        )

    @cached_property
    def _columns(self) -> Floats:
        """The centre, the dense terms and the response at each leaf."""
        model, response = self.model, self.linearization.response
        columns = np.vstack([np.ones_like(response), model.matrix, response - self.origin])
        columns[1 + model.row_terms] = self.linearization.row_means
        return columns

    def _eliminate_levels(
        self, hyperparameters: HyperValues, precision: Floats
    ) -> tuple[Floats, list[Message]]:
        """The cross products of `_columns` with all nested effects integrated out, and the
        message of each level of regions. A message's mean has the columns on its first axis.
        """
        model = self.model
        if model.period_count > 1 and model.group_count >= _MIN_GROUPS_TO_CACHE_CELLS:
            message, information = self._cached_cells
        else:
            message, information = self._eliminate_cells(hyperparameters, precision)
        if model.group_effect:
            message = message.add_variance(self._compute_group_variances(hyperparameters))

        messages, nesting = list[Message](), model.groups
        for spread, outer in reversed(model.regions):
            total = nesting.sum_children(message.precision)
            parents = Message(total, nesting.sum_children(message.precision * message.mean) / total)
            deviations = message.mean - nesting.expand_parents(parents.mean)
            information = information + _compute_scatter(message.precision, deviations)
            messages.insert(0, parents)
            message, nesting = parents.add_variance(hyperparameters[spread] ** 2), outer
        return information + _compute_scatter(*message), messages

    @cached_property
    def _cached_cells(self) -> tuple[Message, Floats]:
        precision = self.linearization.compute_precision(self.reference)
        return self._eliminate_cells(self.reference, precision)

    def _eliminate_cells(
        self, hyperparameters: HyperValues, precision: Floats
    ) -> tuple[Message, Floats]:
        """Each group's message, and the cross products of `_columns` within groups."""
        model, columns = self.model, self._columns[:, None]
        information = np.zeros((1, len(columns), len(columns)))
        within = [*(1 + model.row_terms), -1]
        information[0][np.ix_(within, within)] = self.linearization.row_scatter
        if model.period_count == 1:
            return Message(precision, columns), information
        leaves = Message(self._split_cells(precision), self._split_cells(columns))
        cells = self._marginalize_cell_effects(leaves, hyperparameters)
        if model.paths:
            variances = self._compute_step_variances(hyperparameters, self.change_weights)
            filtered = filter_backward(cells, variances)
            message = Message(filtered.precision[:, 0], filtered.mean[..., 0, :])
            own = cells.precision[:, :-1]
            weights = own * (1 - own / filtered.precision[:, :-1])
            deviations = cells.mean[..., :-1, :] - filtered.mean[..., 1:, :]
        else:
            message = _merge_cells(cells)
            weights, deviations = cells.precision, cells.mean - message.mean[..., None, :]
        scatter = _compute_scatter(_flatten_cells(weights), _flatten_cells(deviations))
        return message, information + scatter

    def _compute_upper_predictor(self, root: Root, parent: Block | None) -> Floats:
        predictor = self._split_cells(root.leaf_predictor)
        if parent is None:
            return predictor
        return np.asarray(predictor + _inherit_offset(self.model.groups, parent)[:, None])

    def _compute_residuals(self, root: Root, predictor: Floats) -> Message:
        response = self._split_cells(self.linearization.response)
        return Message(self._split_cells(root.leaf_precision), response - predictor)

    def _marginalize_cell_effects(self, leaves: Message, hyperparameters: HyperValues) -> Message:
        if not self.model.cell_spread:
            return leaves
        return leaves.add_variance(hyperparameters[self.model.cell_spread][..., None] ** 2)

    def _compute_group_variances(self, hyperparameters: HyperValues) -> Floats:
        assert self.model.group_effect
        return hyperparameters[self.model.group_effect.spread] ** 2 + self.excess_variances

    def _compute_step_variances(
        self, hyperparameters: HyperValues, changes: Floats | Bools | float
    ) -> Floats:
        paths = self.model.paths
        assert paths
        walk = hyperparameters[paths.spread][..., None] ** 2 * paths.step_variances
        return np.asarray(walk + hyperparameters[paths.change_size][..., None] ** 2 * changes)

    def _split_cells(self, values: Floats) -> Floats:
        return values.reshape(*values.shape[:-1], -1, self.model.group_count)


def _flatten_cells(values: Floats) -> Floats:
    return values.reshape(*values.shape[:-2], -1)


def _count_noise(effect: RandomEffect | None) -> int:
    """The number of standard normals that a node takes: a mixture needs one for its component."""
    return 0 if effect is None else 1 + effect.is_mixture


def _inherit_offset(nesting: Nesting, parent: Block | None) -> Any:
    return 0.0 if parent is None else nesting.expand_parents(parent.values["offset"])


def _merge_cells(cells: Message) -> Message:
    if cells.precision.shape[-2] == 1:
        return Message(cells.precision[..., 0, :], cells.mean[..., 0, :])
    precision = cells.precision.sum(axis=-2)
    return Message(precision, (cells.precision * cells.mean).sum(axis=-2) / precision)


def _combine_columns(weights: Floats, columns: Floats) -> Floats:
    """The sum of `columns` (column, state or 1, node) by `weights` (state, column)."""
    return np.asarray((weights.T[..., None] * columns).sum(axis=0))


def _compute_scatter(precision: Floats, columns: Floats) -> Floats:
    """Weighted cross products of `columns` (column, state or 1, node), for each state."""
    return np.asarray((precision * columns).transpose(1, 0, 2) @ columns.transpose(1, 2, 0))


def _sample_normal(message: Message, sd: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """Effects with a Normal(0, sd) prior given their `message`, and their log weights."""
    scaled = message.precision * sd
    retention = 1 / (1 + scaled * sd)
    standard = retention * scaled * message.mean + np.sqrt(retention) * noise
    return sd * standard, 0.5 * (noise * noise - standard * standard + np.log(retention))


def _thicken_tails(noise: Floats, heaviness: Floats) -> tuple[Floats, Floats]:
    """Give `noise[:, 0]` about the tails of Student's t with `1 / heaviness` degrees of freedom."""
    scores, thickened = noise[:, 0], noise.copy()
    excess = 0.35 * heaviness * scores**2
    thickened[:, 0] *= 1 + excess
    return thickened, np.log1p(3 * excess) + 0.5 * (scores**2 - thickened[:, 0] ** 2)


def _sample_effect(
    effect: RandomEffect, hyperparameters: HyperValues, message: Message, noise: Floats
) -> tuple[Floats, Floats, Floats]:
    """Effects, log weights and their components' excess variances, from (state, 1 or 2, node)."""
    log_weights, spreads = effect.compute_components(hyperparameters)
    if len(spreads) == 1:
        return *_sample_normal(message, spreads[0], noise[:, 0]), np.zeros(noise[:, 0].shape)
    precisions = message.add_variance(spreads**2).precision
    log_evidence = 0.5 * (np.log(precisions) - precisions * message.mean**2)
    components, log_total = choose_components(log_weights + log_evidence, special.ndtr(noise[:, 1]))
    sd, chosen_evidence = spreads[0], log_evidence[0]
    for component in range(1, len(spreads)):
        sd = np.where(is_chosen := components == component, spreads[component], sd)
        chosen_evidence = np.where(is_chosen, log_evidence[component], chosen_evidence)
    values, log_weight = _sample_normal(message, sd, noise[:, 0])
    return values, log_weight + log_total - chosen_evidence, sd * sd - spreads[0] ** 2
