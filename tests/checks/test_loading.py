import pytest

from checks.errors import InputError
from checks.loading import load_model

SOURCE = """
import pymc as pm
from sibling_module import SD

print("building")
with pm.Model() as ready:
    pm.Normal("height", 170, SD)

def build():
    with pm.Model() as model:
        pm.Normal("height", 0, 1e6)
    return model

def broken():
    return 1 / 0

if __name__ == "__main__":
    raise SystemExit("sampled")
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "sibling_module.py").write_text("SD = 10")
    (tmp_path / "people.py").write_text(SOURCE)
    return tmp_path / "people.py"


def test_vet_command_loads_model_or_factory_and_keeps_stdout_clean(cli, file):
    for target in file, f"{file}:ready":
        run = cli("vet", target, "--plausible", 140, 200, "--json")
        assert (run.status, run.json["verdict"]) == (0, "pass")
    run = cli("vet", f"{file}:build", "--plausible", 140, 200, "--possible", 0, "inf", "--json")
    assert (run.status, run.json["verdict"]) == (1, "reject")
    assert cli("vet", file, "--plausible", 1, 2, "--trials", 5).status == 2


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (":other", "Choose from 'ready', 'build' or 'broken'"),
        (":SD", "Name a pm.Model"),
        (":broken", "line 15: ZeroDivisionError"),
        ("x.py:ready", "no Python file"),
    ],
)
def test_load_model_rejects_invalid_reference(file, name, message):
    with pytest.raises(InputError, match=message):
        load_model(f"{file}{name}")


def test_vet_command_repairs_and_summarises(cli, file):
    run = cli("vet", f"{file}:build", "--plausible", -20, 20, "--repair", "--json")
    assert (run.status, run.json["original_verdict"], run.json["verdict"]) == (0, "reject", "pass")
    assert run.json["code"].startswith('height = pm.Normal("height", mu=0, sigma=')
    assert cli("vet", file, "--json").json["quantities"][0]["median"] == pytest.approx(170, abs=1)
    assert cli("vet", file, "--repair").status == 2
    assert cli("vet", "flat", "--plausible", 0.1, 0.2, "--repair").status == 2
