"""Writes and reads the `tokenizer.json` of RECORDS or a RUN, with its checksum."""

from tlm_jax.errors import TlmError
from tlm_jax.records import vocabulary
from tlm_jax.records.vocabulary import Vocabulary
from tlm_jax.store import artifacts, notes


def save(tokens: Vocabulary, folder: str) -> None:
    notes.write_bytes(f"{folder}/{vocabulary.FILE}", tokens.tokenizer.to_str().encode())


def load(folder: artifacts.Folder, expected_hash: str) -> Vocabulary:
    """Returns the folder's vocabulary, which must have the hash that its manifest gives."""
    tokens = vocabulary.from_file(folder.verified(vocabulary.FILE))
    if tokens.hash != expected_hash:
        raise TlmError(
            f"{folder.path} was made with another vocabulary than the {vocabulary.FILE} that is in "
            f"it now (hash {expected_hash}, not {tokens.hash}). Put the original back."
        )
    return tokens
