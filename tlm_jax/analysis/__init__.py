"""What a run shows: baselines, attention heads, the report, and sweeps over many runs."""
