"""Simulation-based calibration: sample parameters, simulate data, fit, and rank the parameters.

A `study` defines one simulation. The `runner` repeats it on `workers` and writes to a `store`;
`uniformity_tests` compares the `ranks` with simultaneous `bands`; the `report` gives the verdict.
`models` is the study of any PyMC model, built from its `graphs` and one of the `engines`.
"""
