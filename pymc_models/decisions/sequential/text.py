"""The sentences on the operating characteristics of a stopping rule."""

import numpy as np

from checks.arrays import Floats
from checks.display.formatting import (
    format_list,
    format_number,
)
from pymc_models.decisions import outcomes
from pymc_models.decisions.sequential.characteristics import OperatingCharacteristics
from pymc_models.decisions.sequential.design import SequentialDesign
from pymc_models.decisions.sequential.scenarios import StoppingRuleSimulation

UNPOOLED_SIMULATION = "The replays judge each arm alone, under a flat prior."
MIN_REPORTED_INFLATION = 1.05
"""The smallest ratio of a reported lift to the true lift that the text points out."""
_EXACT_REPLAY_COUNT = 1_000  # the denominator that exact probabilities are stated with


def get_replay_count(result: OperatingCharacteristics) -> int:
    """The denominator that the probabilities of `result` are stated with."""
    return result.simulation_count or _EXACT_REPLAY_COUNT


def format_replays(result: OperatingCharacteristics, probability: float) -> str:
    """A probability as a number of replays. An exact one is never rounded to none or to all."""
    total = get_replay_count(result)
    count = probability * total
    if result.simulation_count is None and 0 < count < 0.5:
        return "fewer than 1"
    if result.simulation_count is None and count > total - 0.5:
        return f"more than {total - 1:,}"
    return f"{count:,.0f}"


def describe_rates(rates: Floats) -> str:
    return f"true rates of {format_list([f'{rate:g}' for rate in rates])}"


def describe_looks(design: SequentialDesign) -> str:
    """'one look at 100 an arm', 'looks at 50 and 100 an arm'."""
    sizes = design.sizes if design.display_sizes is None else design.display_sizes
    if design.display_sizes is None and not outcomes.is_counted(design.rounds[0]):
        return "one look at these standard errors" if len(sizes) == 1 else f"{len(sizes)} looks"
    is_even = (sizes == sizes[:, :1]).all()
    if sizes.size == 2 and not is_even:
        return f"one look at sizes of {format_list(_format_sizes(sizes[0]))}"
    looks, unit = _format_sizes(sizes.mean(axis=1)), "an arm" if is_even else "an arm on average"
    if len(looks) == 1:
        return f"one look at {looks[0]} {unit}"
    if len(looks) > 8:
        return f"{len(looks)} looks from {looks[0]} to {looks[-1]} {unit}"
    return f"looks at {format_list(looks)} {unit}"


def describe_simulation(simulation: StoppingRuleSimulation) -> str:
    """How many replays stopped, how many wrongly, and how many would with identical arms."""
    assumed, identical, design = simulation.assumed, simulation.identical, simulation.design
    rates = "rates drawn from the posterior, which flatter the rule"
    if simulation.rates is not None:
        rates = describe_rates(simulation.rates)
    contrast = "no rates would make these arms earn the same"
    if identical:
        arms = "arms that earn the same" if design.utility.is_monetary else "identical arms"
        count = get_replay_count(identical)
        total = f" of {count:,}" * (count != get_replay_count(assumed))
        contrast = f"with {arms}, {format_replays(identical, identical.p_stop)}{total} would stop"
        if simulation.rule.threshold is None and identical.p_stop:  # a ROPE should stop on them
            p_ship = np.delete(identical.totals.p_stop, design.control_index, axis=1).sum()
            contrast += f", {format_replays(identical, p_ship)} of them leaving the control"
    looks = describe_looks(design)
    return (
        f"Of {get_replay_count(assumed):,} replays ({looks}; {rates}), "
        f"{format_replays(assumed, assumed.p_stop)} stopped, "
        f"{format_replays(assumed, assumed.p_wrong)} of them on the wrong arm; {contrast}. "
        f"{simulation.caveat}"
    ).rstrip()


def describe_revenue_simulation(uses_own_prior: bool) -> str:
    """How the simulation of a revenue test differs from its analysis."""
    prior = "" if uses_own_prior else ", and puts a flat prior on conversion"
    return f"Each replay draws an arm's orders like its own, resized to its true revenue{prior}."


def describe_inflation(simulation: StoppingRuleSimulation) -> str:
    """The winner's curse: how far the lift reported on stopping overstates the true lift."""
    assumed, identical = simulation.assumed, simulation.identical
    # Stops that keep the control inside a ROPE claim no lead, so they have none to inflate.
    min_lift = np.nan_to_num(abs(assumed.reported_lift)) / 100
    leads, is_inflated = [], False
    if not assumed.is_tied and assumed.reported_lift > min_lift:
        leads.append(
            f"{format_number(assumed.reported_lift)} for a true {format_number(assumed.true_lift)}"
        )
        is_inflated = assumed.reported_lift >= MIN_REPORTED_INFLATION * assumed.true_lift
    if identical and identical.reported_lift > min_lift:
        is_inflated |= not leads
        leads.append(f"{format_number(identical.reported_lift)} where there was none")
    if not leads:
        return ""
    opening = "Stopping tends to inflate a lift: those" if is_inflated else "Those"
    lead = "a lead" + " over the runner-up" * (simulation.design.sizes.shape[1] > 2)
    return f"{opening} stops showed {lead} of {', and '.join(leads)}."


def _format_sizes(sizes: Floats) -> list[str]:
    return [f"{size:,.0f}" if size >= 100 else f"{size:.3g}" for size in sizes]
