"""What a RUN holds beside its checkpoints: settings, logs, predictions and results."""
