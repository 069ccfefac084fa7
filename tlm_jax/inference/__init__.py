"""Opens any model, to predict with it, evaluate it or export it."""
