"""`load_fit`: rebuild a fit from the record in its netCDF file."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import xarray as xr

from checks.errors import InputError
from checks.sampling.convergence import Convergence
from checks.sampling.nuts import Samples
from checks.storage import PathLike
from pymc_models.fitting.api import fit_model
from pymc_models.fitting.queries import Answer
from pymc_models.fitting.result import Fit
from pymc_models.fitting.saved import RECORD_GROUP, SavedFit, StoredChains
from pymc_models.gate.models import PriorOptions, evaluate_model_with_past
from pymc_models.inference.solver import SolverOptions
from pymc_models.priors.parsing import parse_prior


def load_fit(path: PathLike) -> Fit:
    """Reopen a fit that was saved as .nc, with its text, summaries, plots and decisions.

    Raises:
        InputError: The file is not a saved fit that this release can read.
    """
    record = _read_record(path)
    prior = replace(
        parse_prior(record.prior), source=record.prior_source, provenance=record.prior_provenance
    )
    options = PriorOptions(
        record.prior_record or prior, record.plausible, None, record.override, record.control,
        record.seed,
    )  # fmt: skip
    past = None if record.history is None else record.history.to_dataset()
    gated = evaluate_model_with_past(record.data.to_dataset(), options, past)
    chains = None if record.chains is None else _restore_chains(record.chains)
    fit = fit_model(
        gated, SolverOptions(record.engine, record.seed, chains=chains), record.prob,
        record.interval, record.focus, record.calibration, record.report,
    )  # fmt: skip
    answers = tuple(Answer(*answer) for answer in record.answers)
    return replace(fit, answers=answers, saved_input=record.input)


def _restore_chains(chains: StoredChains) -> Samples:
    arrays: dict[str, Any] = {
        name: np.array(chains.convergence[name]) for name in ("r_hat", "ess_bulk", "ess_tail")
    }
    return Samples(chains.draws, chains.stats, Convergence(**chains.convergence | arrays), {}, {})


def _read_record(path: PathLike) -> SavedFit:
    target = Path(path).expanduser()
    if not target.is_file():
        raise InputError(f"Cannot read {path}: there is no such file.")
    try:
        with xr.open_dataset(target, group=RECORD_GROUP, engine="h5netcdf") as group:
            content = group["record"].to_numpy().tobytes()
    except (OSError, KeyError, ValueError) as error:
        raise InputError(
            f"{path} holds no saved fit. If it has posterior draws only, open it with "
            "`xarray.open_datatree`, or fit again and save that."
        ) from error
    try:
        return msgspec.msgpack.decode(content, type=SavedFit, dec_hook=_decode_array)
    except msgspec.DecodeError as error:
        raise InputError(
            f"{path} is not a saved fit that this release can read: {error}. Restore it from a "
            "copy, or upgrade if a later release wrote it."
        ) from error


def _decode_array(_: type, content: bytes) -> np.ndarray:
    array: np.ndarray = np.load(io.BytesIO(content), allow_pickle=False)
    return array
