"""`python -m pymc_models` is the `pymc-models` command."""

from pymc_models.cli import main

raise SystemExit(main())
