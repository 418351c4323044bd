"""Heterogeneous treatment effects: named subgroups, a causal forest and its policy tree."""
