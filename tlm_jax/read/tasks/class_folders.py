"""Reads tasks that have a folder for each class, and a file for each text: `CLASS/1.txt`."""

import dataclasses
from collections.abc import Collection, Sequence

from tlm_jax.config.schema import TaskOptions
from tlm_jax.errors import TlmError
from tlm_jax.read import tables
from tlm_jax.read.columns import EACH_FILE, Columns
from tlm_jax.read.files import File
from tlm_jax.read.tasks import labels, rows, splits
from tlm_jax.read.tasks.rows import FileRows, Place


def _are_splits(folders: Collection[str]) -> bool:
    """Returns whether the folders are splits. Beside `sales`, `software-development` is a class."""
    named = [split for folder in folders if (split := splits.named_by(folder))]
    is_plain = any(folder.lower() in ("train", "test") for folder in folders)
    return is_plain or len(named) > len(folders) / 2 or {"train", "test"} <= set(named)


def _split_and_class(folders: Sequence[str], levels: Sequence[int]) -> tuple[str | None, str]:
    """Returns the split and the class that a file's folders name.

    `levels` are the depths that have splits. A lone folder is a class, even `training`.
    """
    if len(folders) > 1:
        for place in levels:
            if split := splits.named_by(folders[place]):
                return split, folders[1 - place]
    return None, folders[0] if folders else ""


def _is_labelled_table(file: File, options: TaskOptions) -> bool:
    try:
        with tables.open_table(file, rows.columns_of(options, "required")) as table:
            return "label" in table.columns
    except TlmError:
        return False


def group(found: Sequence[File], source: str, options: TaskOptions) -> dict[str, list[File]]:
    """Returns each split's files with their `label`, or nothing if there are no class folders."""
    texts = [file for file in found if "/" in file.name and tables.is_plain_text(file.name)]
    if len(texts) <= len(found) / 2:
        return {}
    routes = [file.name.split("/")[:-1] for file in texts]
    shared = 0  # the folders above them all, such as the one that an archive unpacks into
    while all(len(route) > shared and route[shared] == routes[0][shared] for route in routes):
        shared += 1
    routes = [route[shared:] for route in routes]
    levels = [i for i in (0, 1) if _are_splits({route[i] for route in routes if len(route) > 1})]
    placed = [_split_and_class(route, levels) for route in routes]
    has_splits = any(split for split, _ in placed)
    groups: dict[str, list[File]] = {split: [] for split in splits.SPLITS}
    for file, (split, label) in zip(texts, placed, strict=True):
        if label and (split or not has_splits):
            groups[split or "train"].append(dataclasses.replace(file, label=label))
    documents = [file for files in groups.values() for file in files]
    classes = {file.label for file in documents}
    others = [name for name in classes if not splits.named_by(name)]
    if len(classes) < 2 or (len(others) < 2 and _are_splits(classes)):
        return {}
    train_file = next((file for file in found if splits.split_of(file) == "train"), documents[0])
    if _is_labelled_table(train_file, options):
        return {}
    paths = {file.path for file in documents}
    unread = [file for file in found if file.path not in paths]
    splits.warn_unread(source, unread, "they are no texts in the folder of a class")
    return {split: files for split, files in groups.items() if files}


def read(documents: Sequence[File], options: TaskOptions) -> FileRows:
    """Reads a row from each file, whose `label` is its folder's name."""
    wanted = Columns(text=EACH_FILE, encoding=options.encoding)
    folder = documents[0].path.removesuffix(documents[0].name).rstrip("/")
    part = FileRows(folder, {"text": EACH_FILE, "label": "its folder"})
    for file in documents:
        with tables.open_table(file, wanted) as table:
            part.texts.append(next(table.rows).text)
        part.pairs.append(None)
        part.labels.append(labels.parse(file.label, options.label_separator))
        part.places.append(Place(file.path, 1))
    return part
