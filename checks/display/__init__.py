"""Rendering of results as text, tables and figures."""
