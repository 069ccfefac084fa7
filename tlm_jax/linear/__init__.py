"""The baselines that a network must beat."""
