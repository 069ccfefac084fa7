"""Shortens a stage that is running late, as on a machine that has got busier since it was timed.

The rate then falls to zero by the new end. Each cut is stored in `fit.json`, so a run that is
continued or repeated takes every step at the rate that it first had.
"""

from tlm_jax.model.timing.budget import Choice

_LOOKS = 25  # at the clock, in a stage
_FEWEST_STEPS = 20  # between two looks, and after a cut
_TOO_EARLY = 0.12  # of the stage, which the warm-up is within
_WORTH_A_CUT = 0.02  # of the stage


def is_time_to_look(span: Choice, done: int, steps: int) -> bool:
    """Depends on no clock, so all hosts agree on it."""
    cuts = span.get("cuts", ())
    is_look = done % max(_FEWEST_STEPS, steps // _LOOKS) == 0 and done >= _TOO_EARLY * steps
    return is_look and "allowed" in span and not (cuts and done <= cuts[-1][0])


def shortened(span: Choice, done: int, steps: int, now: float) -> int | None:
    """Returns the steps that can end in time at the speed so far, if a cut to them is due."""
    spent = now - span["began"]
    in_time = int(done * span["allowed"] / spent) if spent > 0 else steps
    in_time = max(in_time, done + max(_FEWEST_STEPS, done // 10))  # the rate needs some to fall
    return in_time if in_time < (1 - _WORTH_A_CUT) * steps else None
