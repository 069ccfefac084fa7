"""The conditional random field: the linear member, and the baseline, of a task of entities."""
