"""The evidential level of an effect estimate, which depends on how its segment was selected."""

from enum import StrEnum


class ClaimLevel(StrEnum):
    """The evidential level of an effect. The library assigns it; no argument sets it."""

    EXPLORATORY = "exploratory"
    """The segment may have been selected using the rows that estimate its effect, or the arms may
    not have been assigned at random."""
    HONEST_ESTIMATE = "honest_estimate"
    """The whole sample, a segment named in a saved plan, or one estimated on held-out rows."""
    CONFIRMED = "confirmed"
    """An honest estimate that was replicated in later rounds."""

    @classmethod
    def earned(cls, *, chosen_blind: bool, held_again: bool = False) -> "ClaimLevel":
        """The level of an effect.

        Args:
            chosen_blind: The segment was selected independently of the rows that estimate it.
            held_again: Later rounds replicated the effect.
        """
        if not chosen_blind:
            return cls.EXPLORATORY
        return cls.CONFIRMED if held_again else cls.HONEST_ESTIMATE

    @property
    def actionable(self) -> bool:
        """Whether a result may recommend shipping or stopping an arm on this claim."""
        return self is not ClaimLevel.EXPLORATORY
