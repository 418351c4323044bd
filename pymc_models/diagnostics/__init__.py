"""Diagnostics of a fit: leave-one-group-out prediction, comparison, and prior sensitivity."""
