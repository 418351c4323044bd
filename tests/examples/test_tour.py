import pytest

from pymc_models.examples import tour


@pytest.mark.slow
def test_demo_prints_every_step_and_writes_files(cli, tmp_path):
    run = cli("demo", "--plot", tmp_path / "shrinkage.png", "--out", tmp_path / "demo.md")
    text = " ".join(run.stdout.split())
    assert run.status == 0
    for phrase in (
        "It rejects Beta(40, 60),",
        "For Northgate (1 of 18), the best estimate of the redeemed rate is 11.9%",
        "misses them by 0.0267",
        "the rule says continue. At 100 (10 against 20) it says stop",
        "NUTS on the same PyMC model agrees",
        "(pass). On outlets",
        "(fail), which",
    ):
        assert phrase in text
    assert (tmp_path / "shrinkage.png").read_bytes().startswith(b"\x89PNG")
    assert "Northgate" in (tmp_path / "demo.md").read_text(encoding="utf-8")


def test_tour_fails_when_engines_disagree(monkeypatch):
    pooled, fit = tour.fit_pooled(), tour.fit
    monkeypatch.setattr(tour, "fit", lambda table, **_: fit(table, prior="flat"))
    assert not tour.Tour(pooled, [tour.build_sampler_step(pooled)]).passed
