"""`compare`: rank priors or fits by leave-one-group-out prediction."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np

from checks.arrays import Floats
from checks.display.formatting import escape_text, format_number
from checks.display.result import Column, Result
from checks.errors import InputError
from pymc_models.diagnostics.alternative_priors import (
    AlternativePriors,
    describe_simplified,
    fit_alternatives,
    refit_by_default_engine,
    validate_fit,
)
from pymc_models.diagnostics.cross_validation import cross_validate, find_groups_with_data
from pymc_models.fitting.result import Fit

_MIN_CLEAR_DIFFERENCE = 4  # below it, the standard error of the difference is unreliable
_LARGE_DIFFERENCE = 10


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    """Priors or fits, ranked by how well they predict each group from the others."""

    title: ClassVar[str] = "Held-out comparison"
    rows_key: ClassVar[str] = "priors"

    scores: Mapping[str, Floats]
    """For each candidate, the best first, every group's held-out log probability."""
    noun: Literal["prior", "model"] = "prior"
    note: str = ""

    @classmethod
    def from_scores(
        cls, scores: Mapping[str, Floats], noun: Literal["prior", "model"], note: str = ""
    ) -> Self:
        return cls(dict(sorted(scores.items(), key=lambda item: -item[1].sum())), noun, note)

    @property
    def best(self) -> str:
        return next(iter(self.scores))

    @property
    def text(self) -> str:
        table = self.columns()
        rows = list(zip(self.scores, table["behind"], table["se"], strict=True))[1:]
        sentences = [
            f"The {self.noun} {escape_text(name)} is {format_number(difference, 2)} behind "
            f"(standard error {format_number(se, 2)}), "
            + _describe_difference(self.scores[self.best] - self.scores[name], se)
            for name, difference, se in rows
        ]
        opening = f"At predicting each group from the others, {escape_text(self.best)} scores best."
        return " ".join([opening, *sentences, self.note]).rstrip()

    def columns(self) -> Mapping[str, Column]:
        differences = [self.scores[self.best] - scores for scores in self.scores.values()]
        return {
            self.noun: list(self.scores),
            "elpd": [float(scores.sum()) for scores in self.scores.values()],
            "behind": [float(each.sum()) for each in differences],
            "se": [round(float(each.std(ddof=1) * np.sqrt(len(each))), 10) for each in differences],
        }

    def details(self) -> Mapping[str, object]:
        return {"best": self.best}


def compare(fit: Fit | Mapping[str, Fit], priors: AlternativePriors | None = None) -> Comparison:
    """Rank priors, or fits of the same groups, by leave-one-group-out prediction.

    Args:
        fit: A fit; or several by name, such as with and without covariates.
        priors: For one fit, the priors to rank. By default its own, pooled, flat and complete.
    """
    if not isinstance(fit, Mapping):
        find_groups_with_data(validate_fit(fit))
        fits = fit_alternatives(fit, priors)
        scores = {name: cross_validate(each).compute_log_scores() for name, each in fits.items()}
        return Comparison.from_scores(scores, "prior", describe_simplified(fits))
    if priors is not None or len(fit) < 2:
        raise InputError("Give either two or more fits by name, or one fit and a list of priors.")
    fits = {str(name): validate_fit(each) for name, each in fit.items()}
    _validate_same_data(fits)
    return Comparison.from_scores(
        {name: _score_by_label(each) for name, each in fits.items()}, "model"
    )


def _score_by_label(fit: Fit) -> Floats:
    scores = cross_validate(refit_by_default_engine(fit)).compute_log_scores()
    return scores[np.argsort(np.take(fit.labels, find_groups_with_data(fit)))]


def _validate_same_data(fits: Mapping[str, Fit]) -> None:
    def tabulate(fit: Fit) -> Floats:
        # Spend is scored in bands, so fits whose histories made other bands are not comparable.
        bands = fit.model.constants.get("amounts", np.empty((len(fit.labels), 0)))
        return np.column_stack([*fit.data.arrays.values(), bands])[np.argsort(fit.labels)]

    (first_name, first), *others = fits.items()
    for name, fit in others:
        if sorted(fit.labels) != sorted(first.labels):
            difference = "groups"
        elif type(fit.data.imputed) is not type(first.data.imputed):
            difference = "kinds of outcome"
        elif (a := tabulate(fit)).shape != (b := tabulate(first)).shape or not np.allclose(
            a, b, 1e-9, 0
        ):
            difference = "data"
        else:
            continue
        raise InputError(
            f"The fits {first_name!r} and {name!r} have different {difference}, so their "
            "predictions cannot be compared. Fit both to the same table."
        )


def _describe_difference(differences: Floats, se: float) -> str:
    if differences.sum() > max(2 * se, _MIN_CLEAR_DIFFERENCE):
        return "a clear gap."
    # One group that a model cannot explain at all makes the standard error as large as the sum.
    is_large = min(differences.max(), differences.sum()) > _LARGE_DIFFERENCE
    return "a wide gap, owed to few groups." if is_large else "which could be chance."
