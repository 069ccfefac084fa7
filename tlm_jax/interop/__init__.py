"""Hugging Face models in and out, and prediction with any model."""
