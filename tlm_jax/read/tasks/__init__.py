"""Reads a labelled task: its labels, its splits, and what a user should be told of it."""
