"""The one job, in `job.py`, and the steps that it takes: from raw text to a scored model."""
