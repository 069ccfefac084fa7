"""The linear model on TF-IDF, and the baselines that a network must beat."""
