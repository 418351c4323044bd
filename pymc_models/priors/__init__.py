"""Priors as printable, comparable data with their provenance, independent of PyMC."""
