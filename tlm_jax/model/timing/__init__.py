"""Keeps a job to its minutes: the clock, the machine's speed, and the sizes that follow."""
