"""When a stage saves, on a clock that the test moves."""

from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tlm_jax.network.runtime import hosts
from tlm_jax.network.training.saving import SaveTimes
from tlm_jax.store import clock


def saves(count, a_step, a_save=0.0, every=None, first=0):
    """The step and the time of the first saves, and how often the hosts met."""
    now = [0.0]
    found = []
    with (
        mock.patch.object(clock, "now", lambda: now[0]),
        mock.patch.object(hosts, "gather", wraps=hosts.gather) as gather,
    ):
        times = SaveTimes(every, first)
        done = first
        while len(found) < count:
            done += 1
            now[0] += a_step
            if times.is_due(done):
                found.append((done, now[0]))
                with times.saving(done):
                    now[0] += a_save
    return *np.array(found).T, gather.call_count


@given(st.floats(0.02, 20), st.integers(0, 10**6))
def test_a_save_comes_every_minute_whatever_the_speed_and_the_hosts_seldom_meet(a_step, first):
    _, times, meetings = saves(3, a_step, first=first)
    gaps = np.diff(times, prepend=0)
    assert (gaps > 59.99).all() and (gaps < 60.01 + a_step).all() and meetings < 50


def test_slow_saves_take_only_a_fiftieth_of_the_time():
    np.testing.assert_allclose(np.diff(saves(4, 1.0, a_save=10.0)[1]), 510)


def test_steps_that_are_given_take_the_place_of_the_clock():
    steps, _, meetings = saves(3, 100.0, every=7, first=10)
    assert steps.tolist() == [14, 21, 28] and not meetings
