"""The tokenizer: loaded from a model, or trained so that the same text gives the same pieces."""

import collections
import functools
import os
from collections.abc import Sequence

from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from tlm_jax.errors import TlmError
from tlm_jax.io import storage
from tlm_jax.readers import model_files
from tlm_jax.records import scripts
from tlm_jax.tasks.known import TextOrPair as TextOrPair

FILE = "tokenizer.json"
_OPTIONS_FILE = "tokenizer_config.json"  # says whether a vocab.txt is cased
SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_ROBERTA_TOKENS = ("<pad>", "<unk>", "<s>", "</s>", "<mask>")
_MAX_ADDED_CHARACTERS = 8192
_PROBE = "Crème BRÛLÉE, 東京 & unaffable 42!"
_RAREST_CHARACTER = 2e-6  # of the text; a rarer one is not worth two entries
# Of the pieces of a script with no spaces.
_MOST_CHARACTERS = 10
_FEWEST_USES = 5


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer, origin: str = "") -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self.tokenizer = tokenizer

        def required(token: str) -> int:
            if (number := tokenizer.token_to_id(token)) is None:
                raise TlmError(
                    f"The vocabulary of {origin} has no {token}. Only one with the special tokens "
                    "of BERT or RoBERTa can be used."
                )
            return number

        is_roberta = tokenizer.encode("").tokens == ["<s>", "</s>"]
        pad, unknown, cls, sep, mask = _ROBERTA_TOKENS if is_roberta else SPECIAL_TOKENS
        self.pad = tokenizer.token_to_id(pad)
        self.unknown = tokenizer.token_to_id(unknown)
        self.cls = required(cls)
        self.sep = required(sep)
        self.mask = required(mask)
        # [UNK] stands for a word, and is masked and predicted like one.
        self.special = tuple(i for i in (self.pad, self.cls, self.sep, self.mask) if i is not None)

    @functools.cached_property
    def size(self) -> int:
        return max(self.tokenizer.get_vocab().values()) + 1

    @functools.cached_property
    def hash(self) -> str:
        """Of the pieces, and of how a text is cut, but not of how a file spells that."""
        pieces = sorted(self.tokenizer.get_vocab().items())
        return storage.digest([pieces, self.tokenizer.encode(_PROBE, _PROBE).ids])

    @property
    def typed_pairs(self) -> bool:
        """Whether it gives the second text of a pair a token type of its own."""
        return any(self.tokenizer.encode(_PROBE, _PROBE).type_ids)

    def encode(self, texts: Sequence[TextOrPair]) -> list[list[int]]:
        """Whole texts or pairs, with [CLS] and [SEP]."""
        return [encoding.ids for encoding in self.tokenizer.encode_batch_fast(list(texts))]

    def save(self, folder: str) -> None:
        storage.write_bytes(f"{folder}/{FILE}", self.tokenizer.to_str().encode())


def _word_pieces(
    pieces: dict[str, int],
    normalizer: normalizers.Normalizer,
    pre_tokenizer: pre_tokenizers.PreTokenizer,
) -> Tokenizer:
    tokenizer = Tokenizer(models.WordPiece(pieces, unk_token="[UNK]"))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens([token for token in SPECIAL_TOKENS if token in pieces])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[(token, pieces.get(token, 0)) for token in ("[CLS]", "[SEP]")],
    )
    return tokenizer


def _own_tokenizer(pieces: Sequence[str]) -> Tokenizer:
    """The kind that we train, with the pieces numbered in turn."""
    numbered = {piece: number for number, piece in enumerate(pieces)}
    return _word_pieces(numbered, scripts.normalizer(), scripts.pre_tokenizer(pieces))


def _pieces_of(tokenizer: Tokenizer) -> list[str]:
    numbered = tokenizer.get_vocab(with_added_tokens=False)
    return sorted(numbered, key=numbered.__getitem__)


def _alphabet(texts: Sequence[str], normalizer: normalizers.Normalizer, most: int) -> list[str]:
    """The normalised characters that are worth a piece, those in the most texts first."""
    raw: collections.Counter[str] = collections.Counter()
    for text in texts:
        raw.update(set(text))
    counts: collections.Counter[str] = collections.Counter()
    for character, count in raw.items():
        for normalized in set(normalizer.normalize_str(character)):
            if not normalized.isspace():
                counts[normalized] += count
    floor = _RAREST_CHARACTER * sum(map(len, texts))
    ranked = sorted(counts, key=lambda character: (-counts[character], character))
    return [c for c in ranked if counts[c] >= floor or c.isascii()][:most]


def _without_phrases(pieces: list[str], texts: Sequence[str]) -> list[str]:
    """Leaves out the long and the rare pieces of scripts with no spaces.

    With no word's end to stop it, the trainer makes one piece of each sentence of a small text.
    """
    sizes = {p: len(p.removeprefix("##")) for p in pieces if scripts.UNSPACED.search(p)}
    if not sizes:
        return pieces
    pieces = [piece for piece in pieces if sizes.get(piece, 1) <= _MOST_CHARACTERS]
    texts = list(filter(scripts.UNSPACED.search, texts))
    # An unused piece goes last, as it may be needed once a rare one that holds it has gone.
    for rare in (range(1, _FEWEST_USES), range(1, _FEWEST_USES), range(_FEWEST_USES)):
        uses: collections.Counter[int] = collections.Counter()
        for encoding in _own_tokenizer(pieces).encode_batch_fast(texts):
            uses.update(encoding.ids)
        pieces = [p for n, p in enumerate(pieces) if sizes.get(p, 1) == 1 or uses[n] not in rare]
    return pieces


def train(texts: Sequence[str], size: int) -> Vocabulary:
    """A lower-cased WordPiece vocabulary of at most `size` pieces."""
    normalizer = scripts.normalizer()
    split = pre_tokenizers.BertPreTokenizer().pre_tokenize_str
    alphabet: list[str] = []
    inner: list[str] = []
    for character in _alphabet(texts, normalizer, size):
        if len(SPECIAL_TOKENS) + len(alphabet) + len(inner) + 2 <= size * 0.9:
            alphabet.append(character)
            continues_a_word = len(split(normalizer.normalize_str(f"a{character}"))) == 1
            if continues_a_word:
                inner.append(f"##{character}")
    # The trainer breaks ties by id, and numbers `##x` pieces in hash order, which differs from
    # run to run. Declaring them first fixes their ids, and with those the whole vocabulary.
    trainer = trainers.WordPieceTrainer(
        vocab_size=size,
        special_tokens=[*SPECIAL_TOKENS, *sorted(inner)],
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        show_progress=False,
    )
    learner = _word_pieces({"[UNK]": 0}, normalizer, scripts.pre_tokenizer(alphabet))
    learner.train_from_iterator(texts, trainer)
    return Vocabulary(_own_tokenizer(_without_phrases(_pieces_of(learner), texts)))


def with_characters(tokens: Vocabulary, texts: Sequence[str]) -> Vocabulary:
    """A vocabulary of ours, with pieces added for the characters of `texts` that it lacks."""
    pieces = dict.fromkeys(_pieces_of(tokens.tokenizer))
    for character in _alphabet(texts, scripts.normalizer(), _MAX_ADDED_CHARACTERS):
        if character not in pieces:
            pieces |= dict.fromkeys([character, f"##{character}"])
    return Vocabulary(_own_tokenizer(list(pieces)))


def _from_piece_list(path: str, options_path: str | None) -> Tokenizer:
    options = storage.read_json(options_path) if options_path else {}
    normalizer = normalizers.BertNormalizer(
        lowercase=options.get("do_lower_case", True),
        strip_accents=options.get("strip_accents"),
        handle_chinese_chars=options.get("tokenize_chinese_chars", True),
    )
    pieces = models.WordPiece.read_file(storage.local_copy(path))
    return _word_pieces(pieces, normalizer, pre_tokenizers.BertPreTokenizer())


def _from_merges(pieces_path: str, merges_path: str, options_path: str | None) -> Vocabulary:
    """RoBERTa's, from the two files that came before `tokenizer.json`."""
    options = storage.read_json(options_path) if options_path else {}
    spaced = options.get("add_prefix_space", False)
    try:
        tokenizer = Tokenizer(models.BPE.from_file(pieces_path, merges_path))
        pieces = tokenizer.get_vocab()
        tokenizer.post_processor = processors.RobertaProcessing(
            ("</s>", pieces["</s>"]), ("<s>", pieces["<s>"])
        )
    except Exception as error:  # tokenizers raises nothing narrower
        raise TlmError(f"The vocabulary {pieces_path} is not a RoBERTa's: {error}") from error
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=spaced)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(_ROBERTA_TOKENS))
    return Vocabulary(tokenizer, pieces_path)


def from_file(path: str, options_path: str | None = None) -> Vocabulary:
    """Reads a `tokenizer.json`, or a `vocab.txt` with its `tokenizer_config.json` if it has one."""
    try:
        if path.endswith(".txt"):
            return Vocabulary(_from_piece_list(path, options_path), path)
        return Vocabulary(Tokenizer.from_str(storage.read_bytes(path).decode()), path)
    except TlmError:
        raise
    except Exception as error:  # tokenizers raises nothing narrower
        raise TlmError(f"The vocabulary {path} is missing or damaged: {error}") from error


def find(source: str) -> Vocabulary | None:
    """The vocabulary in a file, a run, a model's folder or a model on the hub, if it has one."""
    if source.endswith(".json"):
        return from_file(storage.resolve(source))
    if source.endswith(".txt"):
        pieces = storage.resolve(source)
        beside = f"{os.path.dirname(pieces)}/{_OPTIONS_FILE}"
        return from_file(pieces, beside if storage.exists(beside) else None)
    if path := model_files.model_file(source, FILE):
        return from_file(path)
    if path := model_files.model_file(source, "vocab.txt"):
        return from_file(path, model_files.model_file(source, _OPTIONS_FILE))
    path = model_files.model_file(source, "vocab.json")
    if path and (merges := model_files.model_file(source, "merges.txt")):
        return _from_merges(path, merges, model_files.model_file(source, _OPTIONS_FILE))
    return None


def choose(init_from: str, name: str) -> Vocabulary | None:
    """That of `init_from`, else the named one. None if one is to be trained."""
    for source in (init_from, name):
        found = find(source) if source else None
        if found:
            return found
    if init_from or name:
        raise TlmError(
            f"{name or init_from} has no {FILE} or vocab.txt. If it is complete, set "
            "vocabulary.name to the vocabulary that the model was trained with."
        )
    return None


def load_stored(folder: str, expected_hash: str) -> Vocabulary:
    """The vocabulary of RECORDS or a RUN, checked against the hash in its manifest."""
    vocabulary = from_file(f"{folder}/{FILE}")
    if vocabulary.hash != expected_hash:
        raise TlmError(
            f"{folder} was made with another vocabulary than the {FILE} that is in it now "
            f"(hash {expected_hash}, not {vocabulary.hash}). Put the original back."
        )
    return vocabulary
