"""The interface between the SBC runner and the model under test."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from checks.arrays import Floats
from checks.sampling.convergence import UNKNOWN_CONTEXT, DivergenceContext

type FailureKind = Literal["unsimulable", "failed", "divergent", "unconverged"]
type SimulationFunction = Callable[[np.random.Generator], "SimulationResult"]

LOG_LIKELIHOOD = "log_likelihood"


class ParameterEstimate(NamedTuple):
    """A variable's true value and its posterior mean, of the same shape."""

    truth: ArrayLike
    mean: ArrayLike


@dataclass(frozen=True, slots=True)
class SimulationResult:
    """The result of one simulation. It holds no draws, which bounds the memory of a long run."""

    positions: Mapping[str, Floats]
    """Fractional rank of each true value in its posterior, uniform under correct inference.

    Empty if the simulation produced no posterior.
    """
    metadata: Mapping[str, float] = field(default_factory=dict)
    """Study-specific values, such as the true spread."""
    failure: FailureKind | None = None
    error: str = ""
    estimates: Mapping[str, ParameterEstimate] = field(default_factory=dict)
    """Optional. The report computes posterior contraction from them."""
    rounded_variables: tuple[str, ...] = ()
    """The variables whose rounding to the edge of their support caused data to be redrawn."""


class Study(ABC):
    """A method of simulating and fitting one data set."""

    @property
    @abstractmethod
    def subject(self) -> str:
        """The model under test, as a noun phrase: 'the model, fitted by NUTS'."""

    @abstractmethod
    def prepare(self) -> SimulationFunction:
        """Compile the simulation, once per process. The returned function is thread-safe."""

    def get_identity(self) -> object:
        """Everything that determines the simulations, for the store to fingerprint.

        The default hashes the class name and field names too. Return a `StoredObject` so that
        renaming them does not invalidate existing stores.
        """
        return self

    def get_labels(self) -> Mapping[str, Sequence[str]]:
        """Element labels of the one-dimensional variables that have coordinates."""
        return {}

    def count_quantities(self) -> int:
        """A lower bound on the number of ranks per simulation, known before any work."""
        return max(map(len, self.get_labels().values()), default=0)

    def get_divergence_context(self) -> DivergenceContext:
        """The facts from which the report chooses its advice on divergences."""
        return UNKNOWN_CONTEXT

    @property
    def runs_user_code(self) -> bool:
        """Whether a simulation calls user functions, which may use a library that cannot fork."""
        return False

    @property
    def is_portable(self) -> bool:
        """Whether the study still works after being pickled to a new process."""
        return True


class SimulationAborted(Exception):
    """A simulation ended without a posterior. The runner records `result` at its index."""

    def __init__(self, result: SimulationResult) -> None:
        self.result = result


@contextmanager
def record_failure(kind: FailureKind) -> Iterator[None]:
    """Convert an exception in the block to a failed simulation, so that the run continues."""
    try:
        yield
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0][:200]
        message = f"{type(error).__name__}: {first_line}"
        raise SimulationAborted(SimulationResult({}, {}, kind, message)) from error
