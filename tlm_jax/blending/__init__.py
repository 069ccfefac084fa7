"""What `fit` keeps beside its network: the aligner, and the stored blend."""
