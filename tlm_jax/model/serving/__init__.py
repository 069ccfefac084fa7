"""Serves a model over HTTP. Nothing here imports JAX or scikit-learn, or logs a text."""
