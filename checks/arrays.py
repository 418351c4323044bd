"""Array type aliases, and conversion of named arrays to one row per scalar element."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]
type NamedArrays = dict[str, NDArray[Any]]


def list_element_names(shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """'mu', 'rate[0]', 'weight[0, 0]', ... in the row order of `stack_elements`."""
    return [
        f"{name}[{', '.join(map(str, index))}]" if index else name
        for name, shape in shapes.items()
        for index in np.ndindex(shape)
    ]


def stack_elements(arrays: Mapping[str, ArrayLike], sample_shape: tuple[int, ...]) -> Floats:
    """Stack arrays of shape (*sample_shape, ...) into one of shape (element, *sample_shape)."""
    sample_count = math.prod(sample_shape)
    rows = [np.asarray(array, dtype=float).reshape(sample_count, -1).T for array in arrays.values()]
    return np.concatenate(rows).reshape(-1, *sample_shape)
