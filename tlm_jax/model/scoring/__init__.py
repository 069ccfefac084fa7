"""Judges outputs on held-out rows: which rows count, how outputs are mixed, and the results."""
