"""The encoders and their heads.

Names end in their shape: B rows, L tokens, D width, H heads, K head size, V vocabulary,
P predicted positions of a row, M example slots of a row, C classes.
"""

TABLE_FILE = "fixed_weights.npz"  # in a RUN: the word vectors, which all its checkpoints share
