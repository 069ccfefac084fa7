"""How far a score, and its gap to the baseline's, could be from chance in the choice of rows."""

import numpy as np

from tlm_jax.blending.split import Split

_MOST_RESAMPLES = 1000
_FEWEST_RESAMPLES = 100
_CELLS = 5_000_000  # of truth over all resamples: about a second


def intervals(
    split: Split, guess: np.ndarray, baseline_guess: np.ndarray, metric: str
) -> tuple[list[float], list[float]]:
    """The 95% percentile intervals of the score and of the gap, both from the same resamples."""
    random = np.random.default_rng(0)
    scores = []
    gaps = []
    for _ in range(np.clip(_CELLS // split.truth.size, _FEWEST_RESAMPLES, _MOST_RESAMPLES)):
        rows = random.integers(len(split), size=len(split))
        scores.append(split.scores(guess, rows)[metric])
        gaps.append(scores[-1] - split.scores(baseline_guess, rows)[metric])
    of_score, of_gap = np.percentile([scores, gaps], (2.5, 97.5), axis=1).T.tolist()
    return of_score, of_gap
