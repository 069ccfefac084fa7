"""Sweeps over many runs, and the studies that name their rows."""
