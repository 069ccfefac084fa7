"""Word vectors, from counting which pieces stand near each other."""
