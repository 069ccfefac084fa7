"""Readers for corpora, tasks and the inputs of prediction."""
