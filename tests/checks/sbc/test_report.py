"""SBC reports, from simulator and engine functions that need no compilation."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr

import checks
from tests.checks.sbc.conjugate import (
    FAULTY_ENGINES,
    build_engine,
    build_line_model,
    build_mean_model,
    sample_mean_field,
    simulate_normal,
)

CORRECT_ENGINE = build_engine()


def run_sbc(engine=CORRECT_ENGINE, simulator=simulate_normal, sims=200, **options):
    return checks.run_sbc(simulator=simulator, engine=engine, sims=sims, **{"workers": 1} | options)


def get_rejections(result):
    return {test.name: test.classify() for test in result.tests if not test.passed}


def test_pass_reports_detection_limits():
    short, long = run_sbc(sims=100), run_sbc(sims=1000)
    assert (short.verdict, long.verdict) == ("pass", "pass")
    assert "could miss 89 percent intervals that really cover from" in long.text
    assert "at most 1 percent of the time" in long.text
    assert "No log_likelihood was ranked" in long.text
    loose, tight = (result.to_dict()["could_miss"] for result in (short, long))
    assert loose["lowest"] < tight["lowest"] < 0.89 < tight["highest"] < loose["highest"]
    assert loose["bias"] > 2.5 * tight["bias"]


def test_unconverged_fits_report_no_detection_limits():
    def sample_stuck_chain(data, rng):
        return {"mu": np.repeat(CORRECT_ENGINE(data, rng)["mu"][:2], 100)}

    result = run_sbc(sample_stuck_chain, sims=100)
    assert (result.verdict, result.to_dict()["could_miss"]) == ("warn", None)
    assert "a large one may have been missed" in result.text
    assert "nine times in ten" not in result.text


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("A wrong prior, half an sd off", {"mu": "biased up"}),
        ("A variance passed as an sd", {"mu": "too wide"}),
        ("A posterior that ignores the data", {"log_likelihood": "biased down"}),
        ("Half the data dropped", {"log_likelihood": "biased down"}),
    ],
)
def test_faulty_engine_is_detected_and_classified(fault, expected):
    result = checks.run_sbc(build_mean_model(), engine=FAULTY_ENGINES[fault], workers=1)
    ((name, reading),) = expected.items()
    assert result.verdict == "fail"
    assert reading in get_rejections(result)[name]
    assert f"The posterior of {name} reads" in result.text
    if name == "log_likelihood":
        assert "mu" not in get_rejections(result)


def test_mean_field_is_too_narrow_on_correlated_posterior():
    result = checks.run_sbc(build_line_model(), engine=sample_mean_field, sims=200, workers=1)
    assert get_rejections(result)["a"] == get_rejections(result)["b"] == ("too narrow",)


def test_text_describes_at_most_four_variables():
    copies = {f"copy{i}": lambda v: v["mu"] for i in range(5)}
    text = run_sbc(build_engine(sd_factor=0.3), quantities=copies, sims=100).text
    assert text.count("reads too narrow") == 4
    assert "faults in copy3 and copy4 too" in text


def test_custom_quantity_receives_data():
    miss = {"miss": lambda v: abs(v["mu"] - v["y"].mean())}
    assert run_sbc(quantities=miss).passed
    assert list(get_rejections(run_sbc(build_engine(row_count=0), quantities=miss))) == ["miss"]


def test_failed_fits_keep_their_index_and_count_as_misses():
    def sample_or_raise(data, rng):
        if data["y"][0] > 3:
            raise FloatingPointError("no convergence\nand a second line")
        return CORRECT_ENGINE(data, rng)

    complete, incomplete = run_sbc(), run_sbc(sample_or_raise)
    is_missing = np.isnan(incomplete.positions["mu"])
    assert (
        5
        < is_missing.sum()
        == incomplete.failure_counts["failed"]
        == incomplete.to_dict()["troubles"]["failed"]
    )
    assert np.array_equal(
        incomplete.positions["mu"][~is_missing], complete.positions["mu"][~is_missing]
    )
    is_covered = np.abs(complete.positions["mu"] - 0.5) < 0.445
    assert incomplete.summary().actual["mu", 0.89] == pytest.approx(
        (is_covered & ~is_missing).mean()
    )
    assert incomplete.verdict == "fail"
    assert (
        f"{is_missing.sum()} of 200 could not be fitted (FloatingPointError: no conv"
        in incomplete.text
    )


def test_run_without_any_posterior_fails():
    result = run_sbc(lambda data, rng: {"mu": np.full(100, np.nan)}, sims=10)
    assert result.to_dict()["verdict"] == "fail"
    assert "10 of 10 could not be fitted" in repr(result)
    with pytest.raises(checks.InputError, match="nothing to plot"):
        result.plot()


def test_datatree_divergences_are_counted():
    def sampler(data, rng):
        draws = CORRECT_ENGINE(data, rng)["mu"].reshape(2, 100)
        groups = {"posterior": {"mu": draws}, "sample_stats": {"diverging": draws > 2}}
        dims = ("chain", "draw")
        return xr.DataTree.from_dict(
            {g: xr.Dataset({k: (dims, v) for k, v in part.items()}) for g, part in groups.items()}
        )

    result = run_sbc(sampler, sims=50)
    assert 0 < result.failure_counts["divergent"] < 50
    assert not np.isnan(result.positions["mu"]).any()
    assert f"{result.failure_counts['divergent']} of 50 had divergences" in result.text


def build_divergent_engine(divergent_fraction, sd_factor=1.0):
    def sample(data, rng):
        draws = build_engine(sd_factor=sd_factor)(data, rng)
        stats = {"diverging": [rng.random() < divergent_fraction]}
        return SimpleNamespace(posterior=draws, sample_stats=stats)

    return sample


@pytest.mark.parametrize(
    ("engine", "verdict"),
    [
        (build_divergent_engine(0.03), "pass"),
        (build_divergent_engine(0.7), "warn"),
        (build_divergent_engine(0.7, sd_factor=0.3), "fail"),
    ],
)
@pytest.mark.parametrize("strict", [False, True])
def test_require_raises_on_fail_and_on_warn_if_strict(engine, verdict, strict):
    result = run_sbc(engine)
    assert (result.verdict, result.passed) == (verdict, verdict != "fail")
    if verdict == "pass" or (verdict == "warn" and not strict):
        assert result.require(strict=strict) is result
    else:
        with pytest.raises(AssertionError, match="had divergences"):
            result.require(strict=strict)


def test_plots_show_the_tested_ecdfs():
    result = run_sbc(build_engine(sd_factor=0.5))
    (ranks,), (coverage,) = result.plot().axes, result.plot_coverage().axes
    assert ranks.get_title() == coverage.get_title() == "mu\ntoo narrow"
    levels, curve = ranks.lines[-1].get_data()
    assert curve == pytest.approx([(result.positions["mu"] < x).mean() - x for x in levels])
    assert coverage.lines[-1].get_ydata()[88] == pytest.approx(result.summary().actual["mu", 0.89])


def test_report_is_picklable():
    result = run_sbc(sims=20)
    assert result.to_json() == pickle.loads(pickle.dumps(result)).to_json()


def test_progress_bar_writes_to_stderr(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    run_sbc(sims=20, progress=True)
    captured = capsys.readouterr()
    assert "20/20" in captured.err
    assert not captured.out


def simulate_varying_shape(rng):
    return {"mu": np.zeros(rng.integers(1, 3))}, {"y": np.zeros(8)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sims": 1}, "sims must be"),
        ({"sims": 10**9}, "sims must be"),
        ({"sims": 100.0}, "an integer"),
        ({"seed": -1}, "seed must be"),
        ({"false_alarm": 5}, "false_alarm must be"),
        ({"workers": 0}, "workers must be"),
        ({"target_accept": 1.0}, "target_accept must be"),
        ({"tune": 0}, "tune must be"),
        ({"max_treedepth": 99}, "max_treedepth must be"),
        ({"target_accept": 0.9}, "apply only to the engines"),
        ({"draws": 2}, "draws must be"),
        ({"engine": "smc"}, "Choose from"),
        ({"engine": "nuts"}, "Without a model"),
        ({"posterior": True}, "posterior=True requires"),
        ({"simulator": "simulate_normal"}, "a pm.Model or a function"),
        ({"simulator": lambda rng: 1.0}, r"must return \(truth, data\)"),
        ({"simulator": simulate_varying_shape}, "It must return draws by the same names"),
        ({"engine": lambda data, rng: [1, 2]}, "returned a list"),
        ({"engine": lambda data, rng: {"nu": np.ones(9)}}, "by the same names"),
        ({"engine": lambda data, rng: {"mu": [data["y"].mean()]}}, "1 draw, too few"),
        ({"quantities": {"q": lambda v: v["nu"]}}, "'nu'. Choose from 'mu' or 'y'"),
        ({"var_names": ["nu"]}, "no variable 'nu'"),
        ({"var_names": []}, "nothing to rank"),
    ],
)
def test_invalid_argument_raises_input_error(options, message):
    with pytest.raises(checks.InputError, match=message):
        run_sbc(**options)


@pytest.mark.parametrize(
    ("truth", "data", "message"),
    [
        ({"mu": 0}, {"y": np.zeros(3)}, r"observes 'y' with the shape \(8,\)"),
        ({"mu": 0}, {"y": np.zeros(8), "x": 1}, "data for 'x', which the model does not observe"),
    ],
)
def test_simulator_inconsistent_with_model_raises_input_error(truth, data, message):
    with pytest.raises(checks.InputError, match=message):
        run_sbc(model=build_mean_model(), simulator=lambda rng: (truth, data))
