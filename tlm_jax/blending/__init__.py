"""How `tlm fit` makes one model of a network, a linear model and, for pairs, an aligner."""
