"""What the parts of a job take, in seconds on the reference machine of `machine.py`.

They need only be roughly right, since each stage of training gets the time that is really left.
"""

START = 12.0  # importing JAX, and the data steps of a small task with no corpus
COMPILE_JOINT = 22.0
COMPILE_FINETUNE = 12.0
END = 9.0  # compiling the scorer, saving, blending and the report
END_A_HELD_OUT_ROW = 1e-4
END_A_HELD_OUT_OUTPUT = 1.4e-6  # writing and reading the predictions
ALIGNER_START = 5.0

TASK_A_MB = 1.5  # tokenizing it, and with no corpus counting its vectors
CORPUS_START = 8.0
CORPUS_A_MB = 0.1  # indexing, counting and selecting
VECTORS_A_PIECE = 2.6e-4
SEARCH_A_CHARACTER_AND_MB = 1.3e-8

FORWARD_SHARE = 0.45  # scoring a token, over training on it


def of_predictions(held_out_rows: int, outputs: int) -> float:
    return held_out_rows * (END_A_HELD_OUT_ROW + END_A_HELD_OUT_OUTPUT * outputs)
