"""Recalibrate a method's intervals by simulation, and measure the coverage of past intervals."""
