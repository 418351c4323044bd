"""The probability that each independent arm is the largest, and its expected loss, by quadrature.

Every arm's density is tabulated on one mesh of Gauss-Legendre panels and integrated by a matrix
product, so the usual case calls no incomplete beta or gamma function. Arrays have the shape
(arm_count, test_count).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from checks.arrays import Bools, Floats
from checks.errors import InputError
from pymc_models.distributions import Conjugate

_NODES, _WEIGHTS = legendre.leggauss(16)
_BASIS = np.linalg.inv(legendre.legvander(_NODES, len(_NODES) - 1))
# Maps the masses at a panel's nodes to the mass between the panel's start and each node.
_INTEGRATION_MATRIX = legendre.legval(_NODES, legendre.legint(_BASIS, lbnd=-1)) / _WEIGHTS[:, None]
_ONES = np.ones_like(_NODES)

# A mesh of a given depth leaves out a tail mass below exp(-depth).
_MIN_DEPTH, _MAX_DEPTH = 22.0, 660.0
_MAX_PANEL_COUNT = 300
_GRADING = 4.0 ** -np.arange(-1, 23)
_BATCH_NODE_COUNT = 40_000  # keeps the working arrays in cache


@dataclass(frozen=True)
class AffineArms:
    """Independent random variables `scale * x + shift`. All the arrays have one shape."""

    x: Conjugate
    scale: Floats
    shift: Floats

    @classmethod
    def broadcast(cls, x: Conjugate, scale: Any = 1.0, shift: Any = 0.0) -> "AffineArms":
        """Broadcast the arguments together, and flatten them to (arm_count, test_count)."""
        arrays = (*x.parameters.values(), scale, shift)
        block = np.empty((len(arrays), *np.broadcast(*arrays).shape))
        for row, array in zip(block, arrays, strict=True):
            row[...] = array
        *parameters, scale, shift = block.reshape(len(arrays), block.shape[1], -1)
        return cls(type(x)(*parameters), scale, shift)

    def __getitem__(self, index: Any) -> "AffineArms":
        parameters = (values[index] for values in self.x.parameters.values())
        return AffineArms(type(self.x)(*parameters), self.scale[index], self.shift[index])

    @cached_property
    def mean(self) -> Floats:
        return np.asarray(self.scale * self.x.mean + self.shift)

    @cached_property
    def sd(self) -> Floats:
        return np.asarray(np.abs(self.scale) * self.x.sd)

    @cached_property
    def support(self) -> tuple[Floats, Floats]:
        """The lower and upper bound of each variable."""
        lower, upper = self.x.support
        first, second = self.scale * lower + self.shift, self.scale * upper + self.shift
        return np.minimum(first, second), np.maximum(first, second)

    def find_singular(self, competitor_count: int) -> Bools:
        """Whether an arm's density, or that of the maximum, is not smooth at a nearby bound."""
        first, second = self.x.parameters.values()
        possible = (first != np.rint(first)) | (second != np.rint(second)) | (competitor_count > 16)
        if not possible.any():
            return np.asarray(possible)
        distance = np.minimum(self.mean - self.support[0], self.support[1] - self.mean)
        return np.asarray(possible & (distance < 2.5 * self.sd))


class TabulatedArms(NamedTuple):
    """Arms tabulated on a mesh. The last two axes are the panels and their nodes."""

    mass: Floats
    cdf: Floats
    weights: Floats

    def compute_expected_excess(self, cdf: Floats) -> Floats:
        """E[max(node - X, 0)] at each node, for the variable X that has this `cdf`."""
        return _accumulate(cdf * self.weights)


def tabulate_arms(
    arms: AffineArms, depth: Any = _MIN_DEPTH, for_maximum: bool = False
) -> TabulatedArms:
    """Every arm's probability mass at the nodes of a mesh that resolves all arms of its test.

    With `for_maximum`, an arm that lies wholly below another is left off the mesh.
    """
    competitor_count = len(arms.mean) if for_maximum else 2
    low, high, step = _compute_extent(arms, depth, competitor_count)
    dominated = (high < low.max(axis=0)) & for_maximum
    if any_dominated := dominated.any():
        low, high = (np.where(dominated, low.max(axis=0), bound) for bound in (low, high))
        step = np.where(dominated, step.max(axis=0, where=~dominated, initial=0), step)
    singular = arms.find_singular(competitor_count) & ~dominated
    is_graded = bool(singular.any())
    edges = _build_mesh(low, high, step, arms.support, is_graded)
    half_width = (edges[:, 1:, None] - edges[:, :-1, None]) / 2
    weights = half_width * _WEIGHTS
    nodes = edges[:, :-1, None] + half_width * (_NODES + 1)
    expanded = arms[..., None, None]
    with np.errstate(all="ignore"):
        if arms.shift.any() or (arms.scale != 1).any():
            nodes = (nodes - expanded.shift) / expanded.scale
        mass = np.exp(expanded.x.compute_log_kernel(nodes))
        mass *= weights
        np.fmax(mass, 0, out=mass)  # NaN marks a node outside the support
        if is_graded:
            tests = np.nonzero(singular)[1]
            narrow = np.diff(edges) < 1e-8 * arms.sd.min(axis=0)[:, None]
            mass[singular] = _rescale_panels(
                mass[singular], arms[singular, None], edges[tests], narrow[tests]
            )
    totals = mass.sum(axis=(2, 3))
    if any_dominated:
        totals[dominated] = np.inf
    if not totals.all():
        raise InputError(
            "An arm's posterior sd is below the floating-point precision of its mean. "
            "Subtract a common baseline from the estimates."
        )
    mass /= totals[..., None, None]
    cdf = _accumulate(mass)
    if any_dominated:
        cdf[dominated] = 1
    return TabulatedArms(mass, cdf, weights)


def compute_p_best_and_loss(arms: AffineArms, resolve_tails: bool = True) -> tuple[Floats, Floats]:
    """Each arm's probability of being the largest, and its expected shortfall from the largest.

    Absolute errors are under 1e-8. With `resolve_tails`, a tiny shortfall also keeps six digits.
    """
    gap = arms.mean.max(axis=0) - arms.mean
    is_leader = np.arange(len(gap))[:, None] == gap.argmin(axis=0)
    if not resolve_tails:
        p_best, loss = _integrate_batches(arms, is_leader, np.full(gap.shape[1], _MIN_DEPTH))
        return p_best, loss + gap

    # The leader loses only where its tail overlaps another arm's, so the mesh must extend there.
    variance = arms.sd**2
    variance = variance + (variance * is_leader).sum(axis=0)
    z_squared = np.where(is_leader, np.inf, gap**2 / variance).min(axis=0)
    depth = np.minimum(_MIN_DEPTH + 0.6 * z_squared, _MAX_DEPTH)
    p_best, loss = _integrate_batches(arms, is_leader, depth)
    scale = arms.sd.min(axis=0)
    while (retry := (loss < scale * np.exp(18 - depth)) & (depth < _MAX_DEPTH)).any():
        depth = np.minimum(2 * depth, _MAX_DEPTH)
        p_best[:, retry], loss[retry] = _integrate_batches(
            arms[:, retry], is_leader[:, retry], depth[retry]
        )
    return p_best, loss + gap


def bound_expected_loss(arms: AffineArms) -> tuple[Floats, Floats]:
    """Cheap lower and upper bounds on each arm's expected loss.

    The leader's loss lies between the largest of its losses against each other arm and their sum.
    Each of those is a normal one, with its z-score moved by twice its Cornish-Fisher corrections.
    """
    mean, variance, (lower, upper) = arms.mean, arms.sd**2, arms.support
    gap, leader = mean.max(axis=0) - mean, (mean.argmax(axis=0), np.arange(mean.shape[1]))
    below, above = variance / (mean - lower), variance / (upper - mean)
    third, fourth = 2 * variance * (below - above), 6 * variance * (below + above) ** 2
    pair_variance = variance + variance[leader]
    pair_sd = np.sqrt(pair_variance)
    z = gap / pair_sd
    skew = np.abs(third - third[leader]) / (pair_variance * pair_sd)
    kurtosis = (fourth + fourth[leader]) / pair_variance**2
    error = (1 + z * z) * (skew / 3 + kurtosis * (1 + z) / 12) + 1e-6
    scores = np.array([z + error, z - error])
    losses = np.exp(-0.5 * scores**2) / np.sqrt(2 * np.pi) - scores * special.ndtr(-scores)
    # Scarf's bound holds for any distribution, and takes over where the corrections are large.
    losses = pair_sd * np.minimum(losses, 0.5 / (np.sqrt(1 + z * z) + z))
    losses[:, *leader] = 0
    return gap + losses[0].max(axis=0), gap + losses[1].sum(axis=0)


def _integrate_batches(arms: AffineArms, is_leader: Bools, depth: Floats) -> tuple[Floats, Floats]:
    """`_integrate`, in batches of tests whose meshes have similar panel counts."""
    if len(depth) <= 16:
        return _integrate(arms, is_leader, depth)
    arm_count = len(is_leader)
    low, high, step = _compute_extent(arms, depth, arm_count)
    panel_counts = np.minimum(
        ((high - low) / step).sum(axis=0), (high.max(axis=0) - low.min(axis=0)) / step.min(axis=0)
    )
    panel_counts += 2 + _GRADING.size * arms.find_singular(arm_count).any(axis=0)
    order = np.argsort(panel_counts)
    batch = np.cumsum(panel_counts[order]) * arm_count * len(_NODES) // _BATCH_NODE_COUNT
    p_best, loss = np.empty(is_leader.shape), np.empty(len(depth))
    for tests in np.split(order, np.flatnonzero(np.diff(batch)) + 1):
        p_best[:, tests], loss[tests] = _integrate(
            arms[:, tests], is_leader[:, tests], depth[tests]
        )
    return p_best, loss


def _integrate(arms: AffineArms, is_leader: Bools, depth: Floats) -> tuple[Floats, Floats]:
    """Each arm's probability of being largest, and the leader's loss, as sums of positive terms."""
    table = tabulate_arms(arms, depth, for_maximum=True)
    cdf = np.maximum(table.cdf, 1e-300)
    winning_mass = table.mass / cdf
    winning_mass *= cdf.prod(axis=0)
    leader = is_leader.argmax(axis=0), np.arange(len(depth))
    p_best = winning_mass.sum(axis=(2, 3))
    winning_mass[leader] = 0
    margin = table.compute_expected_excess(cdf[leader] - 1e-300) / cdf[leader]
    loss = (winning_mass.sum(axis=0) * margin).sum(axis=(1, 2))
    return p_best / p_best.sum(axis=0), np.maximum(loss, 0)


def _accumulate(mass: Floats) -> Floats:
    """The cumulative mass to the left of each node."""
    # Kept as a stack of small products, which BLAS does not spread over contended threads.
    cumulative, panel_totals = mass @ _INTEGRATION_MATRIX, mass @ _ONES
    cumulative[..., 1:, :] += panel_totals[..., :-1].cumsum(axis=-1)[..., None]
    return np.asarray(cumulative)


def _compute_extent(
    arms: AffineArms, depth: Any, competitor_count: int
) -> tuple[Floats, Floats, Floats]:
    """Each arm's lower and upper limit by Bernstein's tail bound, and its maximum panel width."""
    (lower_bound, upper_bound), mean, sd = arms.support, arms.mean, arms.sd
    normal, skew = sd * np.sqrt(2 * depth), sd * sd * depth
    with np.errstate(divide="ignore"):
        low = np.maximum(mean - normal - skew / (upper_bound - mean), lower_bound)
        high = np.minimum(mean + normal + skew / (mean - lower_bound), upper_bound)
    width = 3.6 / competitor_count**0.2  # the maximum of many arms is narrower than each
    step = sd * np.minimum(width, 7 / np.sqrt(depth - _MIN_DEPTH + 1))
    return low, high, np.maximum(step, (high - low) / _MAX_PANEL_COUNT)


def _build_mesh(
    low: Floats, high: Floats, step: Floats, support: tuple[Floats, Floats], is_graded: bool
) -> Floats:
    """Each test's panel edges. Steps differ by powers of two, so that similar arms share edges."""
    min_step = step.min(axis=0)
    is_similar = (step < 2 * min_step) & (low <= high.min(axis=0))
    if (
        not is_graded
        and (is_similar & (support[0] == support[0][0]) & (support[1] == support[1][0])).all()
    ):
        # The usual case: the arms overlap and share every edge.
        first, last = np.floor(low.min(axis=0) / min_step), np.ceil(high.max(axis=0) / min_step)
        multiples = np.minimum(first + np.arange((last - first).max() + 1)[:, None], last)
        return np.asarray(
            np.minimum(np.maximum(multiples * min_step, support[0][0]), support[1][0]).T
        )
    step = min_step * np.exp2(np.floor(np.log2(step / min_step)))
    first, last = np.floor(low / step), np.ceil(high / step)
    multiples = np.minimum(first + np.arange((last - first).max() + 1)[:, None, None], last)
    edges = np.minimum(np.maximum(multiples * step, support[0]), support[1])
    if is_graded:  # panels shrink geometrically towards each bound that an arm reaches
        offsets = _GRADING[:, None, None] * min_step * 4 ** np.ceil(np.log2(step / min_step) / 2)
        above = np.where(low == support[0], low + offsets, edges[0])
        below = np.where(high == support[1], high - offsets, edges[0])
        edges = np.concatenate([edges, above, below])
    edges = np.sort(edges.reshape(-1, edges.shape[-1]).T)
    duplicate = edges[:, 1:] == edges[:, :-1]
    np.copyto(edges[:, 1:], edges[:, -1:].copy(), where=duplicate)
    edges.sort()
    return np.asarray(edges[:, : edges.shape[1] - duplicate.sum(axis=1).min()])


def _rescale_panels(mass: Floats, arms: AffineArms, edges: Floats, narrow: Bools) -> Floats:
    """Rescale each panel to its exact mass.

    Within a `narrow` panel singular densities are proportional, so a uniform one keeps their odds.
    """
    x = (edges - arms.shift) / arms.scale
    x = np.where(edges <= arms.support[0], -np.inf * arms.scale, x)
    x = np.where(edges >= arms.support[1], np.inf * arms.scale, x)
    below_mean = np.maximum(x[..., 1:], x[..., :-1]) < arms.x.mean
    exact = np.abs(np.where(below_mean, np.diff(arms.x.cdf(x)), np.diff(arms.x.sf(x))))
    normalized = mass / mass.sum(axis=-1, keepdims=True)
    uniform = narrow | ~np.isfinite(normalized).all(axis=-1)
    return np.asarray(exact[..., None] * np.where(uniform[..., None], _WEIGHTS / 2, normalized))
