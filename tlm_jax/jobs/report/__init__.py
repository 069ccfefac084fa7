"""What a finished run shows: its findings, plots, attention heads, and the page."""
