"""MCMC sampling and convergence diagnostics."""
