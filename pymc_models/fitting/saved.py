"""The saved fit: netCDF draws for ArviZ, with one more group from which `load_fit` rebuilds it."""

import io
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Literal

import msgspec
import numpy as np
import xarray as xr

from checks.calibration.remap import Calibration
from checks.sampling.nuts import Samples
from checks.storage import Record
from pymc_models.data.stored import Array, StoredDataset
from pymc_models.fitting.estimates import GroupEstimates
from pymc_models.fitting.nouns import ReportOptions
from pymc_models.fitting.queries import Answer
from pymc_models.gate.saved import SavedPrior
from pymc_models.inference.posterior import IntervalKind
from pymc_models.inference.solver import EngineName
from pymc_models.priors.provenance import Provenance

RECORD_GROUP = "pymc_models"
_MAX_VALUE_COUNT = 50_000  # the length of a chain times the groups
_MIN_CHAIN_LENGTH, _MAX_CHAIN_LENGTH = 100, 1000
_ROW_DIMENSION = "row"


class StoredChains(msgspec.Struct, frozen=True):
    draws: dict[str, Array]
    stats: dict[str, Array]
    convergence: dict[str, Any]


class SavedFit(Record, frozen=True, kw_only=True, tag="pymc-models fit"):
    """The inputs of a fit, with the prior's defaults resolved, and any Markov chains."""

    version: Literal[1] = 1
    data: StoredDataset
    history: StoredDataset | None
    input: dict[str, str]
    prior: str
    prior_source: str
    prior_provenance: Provenance
    prior_record: SavedPrior | None
    plausible: list[float] | None
    override: str | None
    control: str | None
    engine: EngineName
    seed: int
    chains: StoredChains | None
    calibration: Calibration | None
    prob: float
    interval: IntervalKind
    focus: str | None
    report: ReportOptions
    answers: list[tuple[str, dict[str, list[Any]], dict[str, Any], bool]]


def choose_chain_length(group_count: int) -> int:
    """Fewer draws for more groups, so that the file stays small."""
    return int(np.clip(_MAX_VALUE_COUNT // group_count, _MIN_CHAIN_LENGTH, _MAX_CHAIN_LENGTH))


def add_record(tree: xr.DataTree, fit: GroupEstimates, answers: Sequence[Answer]) -> xr.DataTree:
    """Add the record to the fit's `tree`, and drop the draws that grow with the table's rows."""
    for name in ("posterior", "posterior_predictive"):
        tree[name] = tree[name].to_dataset().drop_dims(_ROW_DIMENSION, errors="ignore")
    content = msgspec.msgpack.encode(_build_record(fit, answers), enc_hook=_encode_array)
    record = xr.Variable("byte", np.frombuffer(content, np.uint8), encoding={"zlib": True})
    tree[RECORD_GROUP] = xr.Dataset({"record": record})
    return tree


def _build_record(fit: GroupEstimates, answers: Sequence[Answer]) -> SavedFit:
    options, past, samples = fit.gated.options, fit.gated.past, fit.solved.samples
    stored_answers = [
        (
            each.sentence,
            {name: np.asarray(column, object).tolist() for name, column in each.table.items()},
            dict(each.json_fields),
            each.is_by_group,
        )
        for each in answers
    ]
    return SavedFit(
        data=StoredDataset.from_dataset(fit.dataset),
        history=None if past is None else StoredDataset.from_dataset(past),
        input=dict(fit.describe_input()),
        prior=fit.prior.spec,
        prior_source=fit.prior.source,
        prior_provenance=fit.prior.provenance,
        prior_record=fit.gate_result.record,
        plausible=None if options.plausible is None else list(map(float, options.plausible)),
        override=options.override,
        control=None if options.control is None else str(options.control),
        engine=fit.engine,
        seed=fit.seed,
        chains=None if samples is None else _store_chains(samples),
        calibration=fit.calibration,
        prob=fit.prob,
        interval=fit.interval,
        focus=None if fit.focus is None else str(fit.focus),
        report=fit.report,
        answers=stored_answers,
    )


def _store_chains(samples: Samples) -> StoredChains:
    convergence = {name: np.asarray(v).tolist() for name, v in asdict(samples.convergence).items()}
    return StoredChains(dict(samples.draws), dict(samples.stats), convergence)


def _encode_array(value: np.ndarray | np.generic) -> object:
    if isinstance(value, np.generic):
        return value.item()
    np.save(buffer := io.BytesIO(), value, allow_pickle=False)
    return buffer.getvalue()
