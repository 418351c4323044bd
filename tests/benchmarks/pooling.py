"""The default pooled model on outliers, size trends and real data

Intervals are 89%. Unless stated, groups have 50 to 500 trials and a rate of 5% with an sd of 0.1 in
log odds, over 400 data sets, so a coverage is good to about 2 points. "Light" is
`pooled(tails=light, size_trend=false)`.
"""

import numpy as np
import pandas as pd
from scipy import special

import pymc_models as pmm
from pymc_models.families.binomial import Rates
from pymc_models.families.normal import Estimates
from pymc_models.families.poisson import Events
from tests.benchmarks.harness import Figures
from tests.conftest import SHARED_DATA

PRIORS = ["pooled(tails=light, size_trend=false)", "pooled"]
DATA_SET_COUNT = 400


def draw_sizes(rng, count, smallest=50, largest=500):
    return np.exp(rng.uniform(np.log(smallest), np.log(largest), count)).astype(int)


def simulate_rates(rng, effects, trials):
    rates = special.expit(special.logit(0.05) + effects)
    return Rates(rng.binomial(trials, rates), trials), rates


def simulate_outlier(rng, count, rate, trial_count):
    effects, trials = rng.normal(0, 0.1, count), draw_sizes(rng, count)
    effects[0], trials[0] = special.logit(rate) - special.logit(0.05), trial_count
    return *simulate_rates(rng, effects, trials), [0]


def simulate_heavy_tails(rng):
    effects = 0.15 * rng.standard_t(3, 200)
    data, rates = simulate_rates(rng, effects, draw_sizes(rng, 200))
    return data, rates, [np.argmax((data.observed - 0.05) ** 2 * data.trials)]


def simulate_outlying_estimate(rng):
    effects = np.append(6, rng.normal(0, 0.3, 99))
    return Estimates(rng.normal(effects), np.ones(100)), effects, [0]


def simulate_size_trend(rng):
    trials = draw_sizes(rng, 50, 20, 1000)
    effects = rng.normal(-0.35 * (np.log(trials) - np.log(trials).mean()), 0.15)
    return *simulate_rates(rng, effects, trials), np.argsort(trials)[:12]


def simulate_light_model(rng, count, spread):
    """With no `spread`, it is drawn from its default prior."""
    trials = draw_sizes(rng, count)
    rates = Rates.population(0.05, spread or abs(rng.normal())).draw(rng, count)
    return Rates(rng.binomial(trials, rates), trials), rates, np.arange(count)


def measure_scenario(simulate, *args):
    """The selected groups' coverage, mean estimate and RMSE, each under both `PRIORS`."""
    rng, results = np.random.default_rng(0), []
    for _ in range(DATA_SET_COUNT):
        data, truth, selected = simulate(rng, *args)
        for prior in PRIORS:
            posterior = pmm.fit(data, prior=prior).posterior.take(np.array(selected))
            is_covered = np.abs(posterior.cdf(truth[selected]) - 0.5) < 0.89 / 2
            errors = posterior.mean - truth[selected]
            results.append([is_covered.mean(), posterior.mean.mean(), np.mean(errors**2)])
    coverage, mean, squared_error = np.reshape(results, (-1, len(PRIORS), 3)).mean(axis=0).T
    return coverage, mean, np.sqrt(squared_error)


def format_row(name, values, spec, minimum, maximum=np.inf):
    target = f"{minimum:{spec}}" + (f" to {maximum:{spec}}" if maximum < np.inf else "")
    verdict = "met" if minimum <= values[1] <= maximum else "**missed**"
    return [name, *(f"{value:{spec}}" for value in values), f"{target}: {verdict}"]


def measure_scenarios():
    for name, target, *scenario in [
        ("1 of 50 at 15%, 200 trials", 0.7, simulate_outlier, 50, 0.15, 200),
        ("1 of 500 at 15%, 200 trials", 0.65, simulate_outlier, 500, 0.15, 200),
        ("The most extreme data of 200, 0.15 t₃", 0.78, simulate_heavy_tails),
        ("1 of 100 estimates at 6 se", 0.85, simulate_outlying_estimate),
        ("The smallest quarter of 50, slope -0.35", 0.85, simulate_size_trend),
    ]:
        yield format_row(f"{name}: coverage", measure_scenario(*scenario)[0], ".1%", target)
    means = measure_scenario(simulate_outlier, 200, 0.25, 100)[1]
    yield format_row("1 of 200 at 25%, 100 trials: estimate", means, ".3f", 0.21)
    for count, spread in (50, None), (12, 0.4), (50, 0.1), (200, 0.3):
        coverage, _, error = measure_scenario(simulate_light_model, count, spread)
        name = f"Light model, {count} groups, spread {spread or 'from its prior'}"
        yield format_row(f"{name}: coverage", coverage, ".1%", 0.87, 0.91)
        yield format_row(f"{name}: relative RMSE", error / error[0], ".3f", 0, 1.04)


def split_counts(data, rng):
    """Each group's trials or exposure in two random halves."""
    if isinstance(data, Events):
        first = rng.binomial(data.events, 0.5)
        return Events(first, data.exposure / 2), Events(data.events - first, data.exposure / 2)
    trials = rng.binomial(data.trials, 0.5)
    first = rng.hypergeometric(data.successes, data.failures, trials)
    return Rates(first, trials), Rates(data.successes - first, data.trials - trials)


def split_estimates(data, rng):
    """Two independent estimates, each of half the precision, whose mean is the one observed."""
    noise = rng.normal(0, data.se)
    return [Estimates(data.estimate + sign * noise, data.se * 2**0.5) for sign in (1, -1)]


def read_public_data():
    def read(name):
        return pd.read_csv(SHARED_DATA / f"{name}.csv")

    for name, family, *columns in [
        ("rat_tumours", Rates, "tumours", "rats"),
        ("efron_morris", Rates, "hits", "at_bats"),
        ("surgical", Rates, "deaths", "operations"),
        ("batting", Rates, "hits", "at_bats"),
        ("upworthy", Rates, "clicks", "impressions"),
        ("pumps", Events, "failures", "hours"),
        ("kidney_cancer", Events, "deaths", "population"),
        ("eight_schools", Estimates, "estimate", "se"),
    ]:
        yield name, family.from_arrays(*read(name)[columns].to_numpy().T)
    for name, keys, outcome in [
        ("hillstrom", ["segment", "history_segment", "zip_code"], "visit"),
        ("cookie_cats", ["sum_gamerounds"], "retention_7"),
    ]:
        yield name, Rates(*read(name).groupby(keys)[outcome].agg(["sum", "size"]).to_numpy().T)
    radon = read("radon").groupby("county").log_radon
    sd = (radon.obj - radon.transform("mean")).std()
    yield "radon", Estimates(radon.mean().to_numpy(), sd / np.sqrt(radon.size().to_numpy()))


def score_held_out(fitted, held_out, prior):
    """Each group's log predictive density of its held-out half."""
    posterior, scores = pmm.fit(fitted, prior=prior).posterior, []
    for block in np.array_split(np.arange(len(fitted)), len(fitted) // 200 + 1):
        mixture = posterior.build_mixture(fitted.take(block))
        likelihoods = np.exp(held_out.take(block).compute_log_marginal(mixture.components))
        scores.append(np.log(mixture.average(likelihoods) + 1e-300))
    return np.concatenate(scores)


def compare_held_out_scores():
    for name, data in read_public_data():
        rng, split_count = np.random.default_rng(0), 3 if len(data) > 1000 else 20
        split = split_counts if data.is_additive else split_estimates
        gains = np.array(
            [
                score_held_out(*halves, PRIORS[1]) - score_held_out(*halves, PRIORS[0])
                for halves in (split(data, rng) for _ in range(split_count))
            ]
        )
        gain, error = gains.sum(axis=1).mean(), np.sqrt(len(data) * gains.var(axis=1).mean())
        verdict = "met" if gain > -2 * error else "**missed**"
        yield [name, f"{len(data):,}", f"{gain:+,.2f} ± {error:,.2f}", verdict]


def measure_batting():
    rng, players = np.random.default_rng(0), dict(read_public_data())["batting"]
    fitted, held_out = split_counts(players.take(rng.permutation(len(players))[:1000]), rng)
    smallest = np.argsort(fitted.trials, kind="stable")[:250]
    weights = held_out.trials[smallest]
    actual = held_out.successes[smallest].sum() / weights.sum()
    means = [
        np.average(pmm.fit(fitted, prior=prior).posterior.mean[smallest], weights=weights)
        for prior in PRIORS
    ]
    name = f"The smallest quarter of 1,000 batters, who then hit {actual:.3f}: estimate"
    return format_row(name, means, ".3f", actual - 0.02, actual + 0.02)


def run():
    has_data = SHARED_DATA.exists()
    rows = [*measure_scenarios(), *([measure_batting()] if has_data else [])]
    yield Figures("Scenarios", ["Measure", "Light", "Default", "Target"], rows)
    if has_data:
        note = (
            "Each group's data are halved at random, 3 to 20 times. The gain is the default's mean "
            "log score on the held-out halves less the light model's, ± the se of one halving."
        )
        header = ["Data", "Groups", "Gain", "No loss beyond 2 se"]
        yield Figures("Held-out log scores", header, list(compare_held_out_scores()), note)
