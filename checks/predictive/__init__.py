"""Posterior predictive checks and prior sensitivity analysis."""
