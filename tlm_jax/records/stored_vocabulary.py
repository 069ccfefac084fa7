"""The `tokenizer.json` of RECORDS or a RUN, written and read with its checksum."""

from tlm_jax.io import artifacts, notes
from tlm_jax.records import vocabulary
from tlm_jax.records.vocabulary import Vocabulary


def save(tokens: Vocabulary, folder: str) -> None:
    notes.write_bytes(f"{folder}/{vocabulary.FILE}", tokens.tokenizer.to_str().encode())


def load(folder: artifacts.Folder, expected_hash: str) -> Vocabulary:
    folder.verified(vocabulary.FILE)
    return vocabulary.load_stored(folder.path, expected_hash)
