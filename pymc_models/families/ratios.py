"""Observed against expected counts: a standardised ratio is a rate whose exposure is a count."""

from typing import Any

from checks.arrays import Floats, Ints
from checks.display.formatting import format_number
from pymc_models.distributions import Gamma, HalfCauchy, HalfNormal
from pymc_models.distributions.links import Values
from pymc_models.families.base import Defaults
from pymc_models.families.poisson import Events


class Ratios(Events):
    quantity = "ratio"
    reference_value = 1.0
    synonyms = {"observed": (), "expected": ()}

    @property
    def arrays(self) -> dict[str, Ints | Floats]:
        return {"observed": self.events, "expected": self.exposure}

    def describe(self, group: int) -> str:
        return self.describe_outcome(f"{self.events[group]:,}", group)

    def describe_outcome(self, outcome: str, group: int) -> str:
        return f"{outcome} against {format_number(self.exposure[group])} expected"

    @staticmethod
    def describe_worth(worth: float) -> str:
        return f"{format_number(worth)} expected pseudo-observations"

    def observe(self, value: Values, **options: Any) -> None:
        import pymc as pm

        pm.Poisson("observed", mu=value * self.exposure, **options)

    def defaults(self, plausible: tuple[float, float] | None) -> Defaults:
        if plausible:
            return super().defaults(plausible)
        return Defaults(Gamma(1.0, 1e-6), HalfCauchy(1.0), HalfNormal(1.0))
