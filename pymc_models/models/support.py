"""The one list of what is undefined for a model. Everything else works for every model."""

from collections.abc import Mapping

from checks.errors import InputError

_IDENTICAL_ARMS = (
    "Complete pooling assumes that the arms are the same, so every lift and loss is zero. "
    "Use another prior."
)

UNDEFINED_PAIRS: Mapping[tuple[str, str], str] = {
    ("complete", "decide"): _IDENTICAL_ARMS,
    ("complete", "plan"): _IDENTICAL_ARMS,
    ("empirical", "simulation with engine=nuts"): (
        "Empirical Bayes is a different model for each data set, so it cannot be compiled once. "
        "Use the exact engine."
    ),
    ("multilevel", "engine=exact"): (
        "Regions, covariates, periods and measurements have no closed form. Leave out the engine."
    ),
    ("multilevel", "a prior other than pooled"): (
        "Regions, covariates, periods and measurements need a pooled prior, since their effects "
        'are defined by its spread. Use pooled, or "pooled(centre=..., spread=...)".'
    ),
}
"""The reason for each refusal, by `Model.name` and command or option."""


def require_defined(model_name: str, feature: str) -> None:
    """Raise `InputError` if the pair is in `UNDEFINED_PAIRS`. Call it before any fitting."""
    if reason := UNDEFINED_PAIRS.get((model_name, feature)):
        raise InputError(reason)
