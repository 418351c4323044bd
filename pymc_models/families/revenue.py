"""Revenue over visitors, as text and plots show it. The hurdle model supplies its likelihood."""

from checks.arrays import Floats, Ints
from checks.display.formatting import format_count, format_number
from pymc_models.families.poisson import Events


class RevenueTotals(Events):
    quantity = "revenue a visitor"

    def __post_init__(self) -> None:
        """Amounts of money, unlike events, are not rounded to integers."""

    @property
    def arrays(self) -> dict[str, Ints | Floats]:
        return {"revenue": self.events, "visitors": self.exposure}

    def describe(self, group: int) -> str:
        visitors = format_count(self.exposure[group], "visitor")
        return f"{format_number(self.events[group])} from {visitors}"
