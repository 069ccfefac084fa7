"""`tlm check`: whether a machine or a slice is ready to train, and how fast it is."""
