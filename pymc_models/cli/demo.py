"""`pymc-models demo`."""

import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from checks.display.result import Result
from pymc_models.cli import terminal


def demo(
    *, plot: Annotated[str | None, Parameter(metavar="FILE")] = None
) -> Generator[Result, None, Result]:
    """See the whole method on twelve outlets.

    Example: `pymc-models demo --out halloway.html`

    Args:
        plot: Where to save the shrinkage plot. By default, a new temporary directory.
    """
    from pymc_models.examples import tour
    from pymc_models.reports.saving import save

    pooled, steps = tour.fit_pooled(), []
    for step in tour.iterate_quick_steps(pooled):
        steps.append(step)
        yield step
    plot = plot or str(Path(tempfile.mkdtemp(prefix="pymc-models-")) / "halloway.png")
    save(pooled, plot)
    terminal.print_message(f"The shrinkage plot is in {plot}.")
    with terminal.show_spinner("Compiling the PyMC model and sampling it with NUTS"):
        steps.append(tour.build_sampler_step(pooled))
    yield steps[-1]
    with terminal.show_spinner("Fitting 2,000 simulated months"):
        steps.append(tour.build_calibration_step())
    yield steps[-1]
    return tour.Tour(pooled, steps)
