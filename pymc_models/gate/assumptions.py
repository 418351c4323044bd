"""The result of an assumption test, which can warn but never rejects."""

from typing import NamedTuple

from checks.display.result import Finding


class AssumptionTest(NamedTuple):
    check: str
    found: bool
    p_value: float | None
    """None when the test does not apply."""
    detail: str

    @property
    def sentence(self) -> str:
        """`detail` if the assumption is violated, else the empty string."""
        return self.detail if self.found else ""

    @property
    def finding(self) -> Finding:
        if self.p_value is None:
            return Finding(self.check, "not run", self.detail)
        return Finding(self.check, "warn" if self.found else "pass", self.detail)

    def details(self) -> dict[str, object]:
        return {"found": self.found, "p_value": self.p_value, "detail": self.detail}
