"""Behaviour shared by every command, tested on a stub command."""

import errno
import json
import re
import warnings
from importlib.metadata import version
from pathlib import Path

import pytest

from checks.errors import CheckFailed, InputError
from pymc_models.cli import terminal
from pymc_models.cli.app import COMMANDS, app
from pymc_models.cli.options import File, History, Interval, Progress, Seed
from pymc_models.reports.saving import save
from tests.reports.sample import SPECIAL_LABELS, SampleResult

RELEASED_FILES = Path(__file__).parents[1] / "released" / "files"


@pytest.fixture
def run_stub(cli, tmp_path, monkeypatch):
    """Run a stub command that calls `action`."""
    monkeypatch.chdir(tmp_path)
    actions = []

    @app.command
    def stub(
        file: File = "",
        /,
        *,
        history: History = None,
        interval: Interval = "eti",
        seed: Seed = 0,
        progress: Progress = True,
    ):
        assert progress is False
        return actions[-1]()

    yield lambda action, *args: actions.append(action) or cli("stub", *args)
    del app["stub"]


def build_raising_action(error):
    def action():
        raise error

    return action


def test_piped_output_is_plain_text(run_stub):
    assert run_stub(SampleResult) == (0, f"{SampleResult()!r}\n", "")


@pytest.mark.parametrize(
    "action",
    [lambda: SampleResult(is_passing=False), build_raising_action(CheckFailed(SampleResult()))],
)
def test_failed_check_exits_1_and_prints_json(run_stub, action):
    run = run_stub(action, "--json")
    assert (run.status, run.json) == (1, SampleResult().to_dict())


def test_failed_verdict_is_saved_but_aborted_result_is_not(run_stub, tmp_path):
    run_stub(lambda: SampleResult(is_passing=False), "--out", "verdict.json", "--out", "verdict.md")
    run = run_stub(build_raising_action(CheckFailed(SampleResult())), "--out", "stopped.json")
    assert {path.name for path in tmp_path.iterdir()} == {"verdict.json", "verdict.md"}
    assert "Nothing was written" in run.stderr


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (InputError("Bad \x1b[2Jlabel."), 2, "Error: Bad \\x1b[2Jlabel.\n"),
        (KeyboardInterrupt(), 130, "Interrupted.\n"),
        (MemoryError(), 2, "not enough memory"),
        (OSError(errno.ENOSPC, "in a compile cache, say"), 2, "the disk is full"),
        (ZeroDivisionError(), 70, "Traceback"),
    ],
)
def test_errors_map_to_status_and_standard_error(run_stub, error, status, message):
    run = run_stub(build_raising_action(error), "--json")
    assert (run.status, run.stdout) == (status, "")
    assert message in run.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--out", "a.txt"], "'.html'"),
        (["--out", "absent/a.csv"], "no directory"),
        (["in.csv", "--out", "./in.csv"], "command uses"),
        (["in.csv", "--out", "link.csv"], "command uses"),
        (["--history=in.csv", "--out", "in.csv"], "command uses"),
        (["new.json", "--out", "new.json"], "command uses"),
        (["--interval", "wide"], '"eti", "hdi"'),
        (["--intervall", "eti"], "--interval"),
        (["--seed", "-1"], ">= 0"),
    ],
)
def test_invalid_usage_is_rejected_before_command_runs(run_stub, tmp_path, args, message):
    (tmp_path / "in.csv").write_text("data")
    (tmp_path / "link.csv").symlink_to("in.csv")
    run = run_stub(pytest.fail, *args)
    assert (run.status, run.stdout, (tmp_path / "in.csv").read_text()) == (2, "", "data")
    assert message in run.stderr


def test_result_is_printed_when_saving_fails(run_stub):
    run = run_stub(SampleResult, "--out", "a.nc")
    assert (run.status, run.stdout) == (2, f"{SampleResult()!r}\n")


@pytest.mark.filterwarnings("default")
def test_warning_is_printed_on_one_line(run_stub):
    run = run_stub(lambda: warnings.warn("Mind\nthis.", stacklevel=1) or SampleResult(), "--json")
    assert (run.stderr, run.json) == ("Warning: Mind this.\n", SampleResult().to_dict())


def test_generator_prints_stages_and_json_prints_final_result(run_stub):
    def yield_stages():
        yield SampleResult(tuple("abcd"))
        return SampleResult()

    assert run_stub(yield_stages).stdout == f"A sample\n\n{SampleResult(tuple('abcd'))!r}\n\n"
    assert run_stub(yield_stages, "--json").json == SampleResult().to_dict()


def test_terminal_output_prints_labels_literally(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("NO_COLOR", "1")
    output = terminal._render_styled(SampleResult(), with_title=True)
    assert set(re.findall(r"\x1b\[([\d;]*)m", output)) <= {"0", "1", "2"}  # weights, not colours
    assert all(
        f"\n{label} " in output
        for label in SPECIAL_LABELS
        if label.isprintable() and len(label) < 20
    )


def test_version_option_prints_package_version(cli):
    assert cli("--version").stdout.strip() == version("pymc-models")


def test_help_and_unknown_command_list_commands(cli):
    help_run, unknown_run = cli("--help"), cli("fitt")
    assert (help_run.status, unknown_run.status) == (0, 2)
    assert all(name in help_run.stdout and repr(name) in unknown_run.stderr for name in COMMANDS)


def test_report_records_command_and_file_digests(run_stub, tmp_path):
    (tmp_path / "last year.csv").write_text("abc")
    run_stub(SampleResult, "x" * 300, "--history=last year.csv", "--out", "a.md")
    report = (tmp_path / "a.md").read_text()
    assert f"command: pymc-models stub {'x' * 300} '--history=last year.csv'\n" in report
    assert "files: last year.csv sha256:ba7816bf8f01cfea" in report  # FIPS 180's first example


@pytest.mark.parametrize("args", [["--seed", "10.000"], ["--seed=2.5"]])
def test_integer_option_is_never_rounded(run_stub, args):
    run = run_stub(pytest.fail, *args)
    assert run.status == 2
    assert "--seed takes an integer" in run.stderr


def test_integer_list_option_is_never_rounded(cli):
    run = cli("decide", "A=1/10", "B=2/10", "--threshold", "0.001", "--looks", "10", "2.000")
    assert "--looks takes an integer, not 2.000" in run.stderr


@pytest.mark.parametrize("value", ["10000", "1e4", "2.5e3", "10.0"])
def test_integer_option_accepts_exact_values(run_stub, value):
    assert run_stub(SampleResult, "--seed", value).status == 0


@pytest.mark.parametrize(
    "stored",
    [
        "priors/fixed.json",
        "calibrations/flat.json",
        "experiments/conversion.json",
        "stores/pooled/manifest.json",
        "stores/pooled/part-000000.json",
    ],
)
@pytest.mark.parametrize("layout", ["as stored", "sorted keys", "truncated"])
def test_out_never_replaces_stored_file(run_stub, tmp_path, stored, layout):
    content = (RELEASED_FILES / stored).read_text()
    content = {
        "as stored": content,
        "sorted keys": "\ufeff" + json.dumps(json.loads(content), sort_keys=True),
        "truncated": content[:-20],
    }[layout]
    (path := tmp_path / "stored.json").write_text(content, "utf-8")
    run = run_stub(pytest.fail, "--out", path)
    assert (run.status, "no output replaces" in run.stderr) == (2, True)
    with pytest.raises(InputError, match="no output replaces"):
        save(SampleResult(), path)
    assert path.read_text("utf-8") == content


def test_out_replaces_earlier_output(run_stub):
    labels = ('"format": "calibration"', "b", "c", "d")
    assert [run_stub(lambda: SampleResult(labels), "--out", "a.json").status for _ in "12"] == [
        0,
        0,
    ]


@pytest.mark.parametrize("error", [BrokenPipeError(), InputError("Cannot write the output.")])
def test_generator_result_is_saved_when_printing_fails(run_stub, tmp_path, monkeypatch, error):
    def yield_stages():
        yield SampleResult()
        return SampleResult()

    monkeypatch.setattr(terminal, "_write_stdout", lambda *_: build_raising_action(error)())
    assert run_stub(yield_stages, "--out", "a.md").status in (2, 141)
    assert (tmp_path / "a.md").exists()


@pytest.mark.parametrize("error", [BrokenPipeError(), InputError("Cannot write the output.")])
def test_experiment_add_reports_stored_round_when_printing_fails(cli, tmp_path, monkeypatch, error):
    path = tmp_path / "test.json"
    options = ["--arms", "control", "B", "--threshold", "0.001", "--looks", "100", "200"]
    assert cli("experiment", "new", path, *options).status == 0
    monkeypatch.setattr(terminal, "_write_stdout", lambda *_: build_raising_action(error)())
    assert (
        "round is stored" not in cli("experiment", "add", path, "control=200/100", "B=1/100").stderr
    )
    assert "round is stored" in cli("experiment", "add", path, "control=10/100", "B=12/100").stderr
    assert len(json.loads(path.read_text())["rounds"]) == 1
