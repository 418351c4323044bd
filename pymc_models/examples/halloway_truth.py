"""The true rates behind Halloway's counts, in the order of its table. Used only to score fits."""

import numpy as np

from pymc_models.validation.truth import Truth

TRUTH = Truth(
    np.array([0.192, 0.124, 0.090, 0.137, 0.145, 0.109, 0.098, 0.155, 0.098, 0.163, 0.128, 0.150])
)
