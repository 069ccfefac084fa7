"""From a corpus to an INDEX, and from an INDEX and a task to a SELECTION."""
