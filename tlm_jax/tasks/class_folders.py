"""Tasks that have a folder for each class, and a file for each text: `CLASS/1.txt`."""

import dataclasses
from collections.abc import Collection, Sequence

from tlm_jax.config.schema import TaskOptions
from tlm_jax.errors import TlmError
from tlm_jax.readers import tables
from tlm_jax.readers.files import File
from tlm_jax.tasks import rows, splits


def _are_splits(folders: Collection[str]) -> bool:
    """Beside `sales` and `legal`, `software-development` is a class."""
    named = [split for folder in folders if (split := splits.named_by(folder))]
    is_plain = any(folder.lower() in ("train", "test") for folder in folders)
    return is_plain or len(named) > len(folders) / 2 or {"train", "test"} <= set(named)


def _split_and_class(folders: Sequence[str], levels: Sequence[int]) -> tuple[str | None, str]:
    """`levels` are the depths that have splits. A lone folder is a class, even `training`."""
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
    """Each split's files, with their `label`. Nothing if the files are not laid out so."""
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
    read = {file.path for file in documents}
    unread = [file for file in found if file.path not in read]
    splits.warn_unread(source, unread, "they are no texts in the folder of a class")
    return {split: files for split, files in groups.items() if files}
