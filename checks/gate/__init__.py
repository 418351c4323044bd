"""The prior gate: prior predictive checks against a plausible range or past data."""
