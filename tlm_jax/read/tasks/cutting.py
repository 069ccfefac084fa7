"""Cuts the splits that a task lacks. A row's split follows from its text, and not from its place.

Near-copies share one draw from 0 to 1, which is a hash of the shortest of them. The lowest tenth is
test and the highest is dev, so a row moves only if the file gains a shorter copy of it.
"""

import collections
from collections.abc import Mapping, Sequence

import numpy as np

from tlm_jax.read.tasks import copies, known
from tlm_jax.read.tasks.known import Known
from tlm_jax.read.tasks.splits import SPLITS

Earlier = Mapping[str, Known]  # the rows of a stored run, by split

_TRAIN, _DEV, _TEST = range(3)
_OPEN = -1
_SHARE = 0.1  # of each split that is cut
_FEWEST_HELD_OUT = 3  # groups in such a split, if the file has eight times as many
_LARGE_SHARE = 0.05  # a group of so many rows would be most of a split, so it stays in train
_LARGE_OWNER = 0.25
_FEWEST_LARGE = 10


def _draws(rows: Known, groups: np.ndarray, lengths: Sequence[int], seed: int) -> np.ndarray:
    """Returns a number from 0 to 1 for each group, which is a hash of its shortest row."""
    keys = copies.mixed(rows.keys_NT).sum(1)
    order = np.lexsort([keys, lengths])
    shortest = order[np.unique(groups[order], return_index=True)[1]]
    return _draws_by_name(keys[shortest], seed)


def _draws_by_name(hashes: np.ndarray, seed: int) -> np.ndarray:
    return copies.mixed(hashes + copies.mixed(np.array([seed], np.uint64))) / 2.0**64


def _settled(rows: Known, earlier: Earlier, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows' groups, and the split that the stored run gives each row, if any."""
    kept = [name for name in ("test", "dev", "train") if name in earlier and name in names]
    groups, *theirs = known.groups([rows, *(earlier[name] for name in kept)])
    places = np.full(len(rows), _OPEN)
    for name, its_groups in zip(kept, theirs, strict=True):  # a copy goes to train before any other
        places[np.isin(groups, its_groups)] = SPLITS.index(name)
    if "train" in earlier:
        places[np.isin(groups, groups[np.isin(rows.hashes, earlier["train"].hashes)])] = _TRAIN
    for name in kept[::-1]:  # but the very row stays where it was
        places[np.isin(rows.hashes, earlier[name].hashes)] = SPLITS.index(name)
    return np.unique(groups, return_inverse=True)[1], places


def _fill_gaps(
    places: np.ndarray,
    is_open: np.ndarray,
    draws: np.ndarray,
    classes: Sequence[set[str]],
    names: Sequence[str],
) -> None:
    """Moves groups, so that train has every class and no other split is nearly empty."""
    in_train = collections.Counter(
        name for group in np.flatnonzero(places == _TRAIN).tolist() for name in classes[group]
    )
    # Those whose draws are nearest to a split move there, as they are the same in a grown file.
    held_out = np.flatnonzero(places != _TRAIN)
    for group in held_out[np.lexsort([abs(draws - 0.5)[held_out], ~is_open[held_out]])].tolist():
        if not all(in_train[name] for name in classes[group]):
            places[group] = _TRAIN
            in_train.update(classes[group])
    fewest = np.clip(len(places) // 8, 1, _FEWEST_HELD_OUT)
    for place in map(SPLITS.index, names):
        lacking = fewest - (places == place).sum()
        for group in np.argsort(draws if place == _TEST else -draws).tolist():
            if lacking <= 0:
                break
            can_go = is_open[group] and all(in_train[name] > 1 for name in classes[group])
            if places[group] == _TRAIN and can_go:
                places[group] = place
                in_train.subtract(classes[group])
                lacking -= 1


def cut(
    rows: Known,
    lengths: Sequence[int],
    classes: Sequence[Sequence[str]],
    names: Sequence[str],
    seed: int,
    earlier: Earlier,
    owners: np.ndarray | None = None,
) -> list[str]:
    """Returns the split of each row: `train`, or one of `names`.

    Args:
        rows: those to cut.
        lengths: of each row's text.
        classes: of each row. Train gets a row of every class.
        names: the splits to make, which get about a tenth of the rows each.
        seed: another gives other splits.
        earlier: the rows of the run that this one starts from, which keep their splits.
        owners: a hash for each row. Those that share one stay together, in place of near-copies.
    """
    groups, settled = _settled(rows, earlier, ["train", *names])
    if owners is None:
        draws = _draws(rows, groups, lengths, seed)
    else:  # one common text would join all owners, so the scores leave its copies out instead
        hashes, groups = np.unique(owners, return_inverse=True)
        draws = _draws_by_name(hashes, seed)
    places = np.full(len(draws), _TRAIN)
    places[draws >= 1 - _SHARE] = _DEV
    if "test" in names:
        places[draws < _SHARE] = _TEST
    large_share = _LARGE_SHARE if owners is None else _LARGE_OWNER
    places[np.bincount(groups) > max(_FEWEST_LARGE, large_share * len(rows))] = _TRAIN
    is_open = np.ones(len(draws), bool)
    for place in (_TEST, _DEV, _TRAIN):
        places[groups[settled == place]] = place
        is_open[groups[settled == place]] = False

    of_groups: list[set[str]] = [set() for _ in draws]
    for group, its_classes in zip(groups.tolist(), classes, strict=True):
        of_groups[group].update(its_classes)
    before = places.copy()
    _fill_gaps(places, is_open, draws, of_groups, names)
    stays = (settled != _OPEN) & (places == before)[groups] & (owners is None)
    return [SPLITS[place] for place in np.where(stays, settled, places[groups]).tolist()]


def cut_by_time(times: np.ndarray, names: Sequence[str], owners: np.ndarray | None) -> list[str]:
    """Returns the split of each row: the latest tenth is the last of `names`, and so on back.

    Rows of one time stay together, and so do an owner's, at the time of the latest. So no row of
    train is later than the start of dev. A row whose time is NaN is the earliest.
    """
    times = np.nan_to_num(times, nan=-np.inf)
    if owners is not None:
        groups = np.unique(owners, return_inverse=True)[1]
        latest = np.full(groups.max() + 1, -np.inf)
        np.maximum.at(latest, groups, times)
        times = latest[groups]
    _, ranks, counts = np.unique(times, return_inverse=True, return_counts=True)
    places = np.full(len(counts), _TRAIN)
    end = len(counts)
    for earlier_splits, name in reversed(list(enumerate(names, 1))):
        sizes = counts[earlier_splits:end][::-1].cumsum()  # each earlier split keeps a time
        if len(sizes):
            taken = 1 + int(abs(sizes - _SHARE * len(times)).argmin())
            places[end - taken : end] = SPLITS.index(name)
            end -= taken
    return [SPLITS[place] for place in places[ranks].tolist()]
