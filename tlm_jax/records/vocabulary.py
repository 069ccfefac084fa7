"""Loads a model's tokenizer, or trains one so that the same text always gives the same pieces.

One that we train cuts words as BERT does. It also cuts scripts that have no spaces, since WordPiece
turns a word into [UNK] if it has over 100 characters or an unknown one. It never looks across a
space or an ASCII mark, which `WordCache` relies on.
"""

import collections
import functools
import os
import re
import string
from collections.abc import Iterable, Iterator, Sequence

from tokenizers import (
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from tlm_jax.errors import TlmError
from tlm_jax.kinds.scripts import UNSPACED_RANGES
from tlm_jax.read import model_files
from tlm_jax.read.tasks.known import TextOrPair as TextOrPair
from tlm_jax.store import storage

FILE = "tokenizer.json"
_OPTIONS_FILE = "tokenizer_config.json"  # says whether a vocab.txt is cased
SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_ROBERTA_TOKENS = ("<pad>", "<unk>", "<s>", "</s>", "<mask>")
_MAX_ADDED_CHARACTERS = 8192
_PROBE = "Crème BRÛLÉE, 東京 & unaffable 42!"
_RAREST_CHARACTER = 2e-6  # of the text; a rarer one is not worth two entries
# Of the pieces of a script with no spaces.
_MOST_CHARACTERS = 10
_FEWEST_USES = 5  # in different texts
_TOKENS_OF_A_WORD = 128  # more than any word has, so so many at a cut may differ

_UNSPACED = re.compile(f"[{UNSPACED_RANGES}]")
_WORD = re.compile(rf"[{UNSPACED_RANGES}]+|[^\s{re.escape(string.punctuation)}{UNSPACED_RANGES}]+")
_FEWEST_TEXTS = 2  # that have a word, for it to be learnt from
_LONGEST_RUN = 64
_FLAG = "[\U0001f1e6-\U0001f1ff]{2}"
# Not ©, ®, ™ or the plain arrows, which prose uses as signs.
_EMOJI = (
    "[\U0001f000-\U0001faff\u2600-\u27bf"
    "\u20e3\u231a\u231b\u23e9-\u23fa\u2b05-\u2b07\u2b1b\u2b1c\u2b50\u2b55]"
)
_OPTIONAL_MARKS = (
    "[\u0610-\u061a\u0640\u064b-\u065f\u0670"  # Arabic vowels, and the stroke that stretches a word
    "\u06d6-\u06dc\u06df-\u06e8\u06ea-\u06ed\u08d3-\u08ff"  # and the signs for reciting
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"  # Hebrew points
    "\ufe0e\ufe0f]"  # whether an emoji is drawn in colour
)
_MARKED_ALEFS = "[\u0622\u0623\u0625\u0671]"
_ALEF = "\u0627"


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
        """Identifies the pieces and how a text is cut, however a file spells them."""
        pieces = sorted(self.tokenizer.get_vocab().items())
        return storage.digest([pieces, self.tokenizer.encode(_PROBE, _PROBE).ids])

    @functools.cached_property
    def spellings(self) -> list[str]:
        """Gives each piece as it would follow a letter: with a space, unless it joins that word."""
        decode = self.tokenizer.decoder.decode if self.tokenizer.decoder else " ".join
        pieces = (self.tokenizer.id_to_token(number) or "" for number in range(self.size))
        return [decode(["a", piece])[1:] for piece in pieces]

    @property
    def typed_pairs(self) -> bool:
        """Says whether the second text of a pair gets a token type of its own."""
        return any(self.tokenizer.encode(_PROBE, _PROBE).type_ids)

    def encode(self, texts: Sequence[TextOrPair]) -> list[list[int]]:
        """Returns the ids of each text or pair, uncut and with [CLS] and [SEP]."""
        return [encoding.ids for encoding in self.tokenizer.encode_batch_fast(list(texts))]

    def start_of(self, text: str, tokens: int) -> str:
        """Returns enough of a text for its first `tokens`, so that the rest is never tokenized."""
        size = 8 * (tokens + _TOKENS_OF_A_WORD)
        while size < len(text):
            if len(self.encode([text[:size]])[0]) > tokens + _TOKENS_OF_A_WORD:
                return text[:size]
            size *= 2
        return text

    def save(self, folder: str) -> None:
        storage.write_bytes(f"{folder}/{FILE}", self.tokenizer.to_str().encode())


def own_normalizer(*, cased: bool = False) -> normalizers.Normalizer:
    """Returns a normalizer that drops the marks that a writer may leave out, and maybe case."""
    return normalizers.Sequence(
        [
            normalizers.NFKC(),  # so that an export reads styled letters as `predict` does
            normalizers.Replace(Regex(_OPTIONAL_MARKS), ""),
            normalizers.Replace(Regex(_MARKED_ALEFS), _ALEF),
            # Accents stay: taking them off would merge Japanese kana and drop Indic vowels.
            normalizers.BertNormalizer(lowercase=not cased, strip_accents=False),
        ]
    )


def own_pre_tokenizer(pieces: Iterable[str]) -> pre_tokenizers.PreTokenizer:
    """Cuts words as BERT does, and also around each emoji and each run of an unspaced script.

    A character that is not among `pieces` ends such a run, and so is the only one lost to [UNK].
    """
    known = "".join(sorted(filter(_UNSPACED.fullmatch, pieces)))
    runs = [f"[{known}]{{1,{_LONGEST_RUN}}}"] if known else []
    word = Regex("|".join([*runs, _UNSPACED.pattern, _FLAG, _EMOJI]))
    return pre_tokenizers.Sequence(
        [pre_tokenizers.Split(word, "isolated"), pre_tokenizers.BertPreTokenizer()]
    )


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


def own_tokenizer(pieces: Sequence[str], *, cased: bool = False) -> Tokenizer:
    """Returns a tokenizer of the kind that we train, with the pieces numbered in turn."""
    numbered = {piece: number for number, piece in enumerate(pieces)}
    return _word_pieces(numbered, own_normalizer(cased=cased), own_pre_tokenizer(pieces))


def pieces_of(tokenizer: Tokenizer) -> list[str]:
    numbered = tokenizer.get_vocab(with_added_tokens=False)
    return sorted(numbered, key=numbered.__getitem__)


def _alphabet(texts: Sequence[str], normalizer: normalizers.Normalizer, most: int) -> list[str]:
    """Returns the normalised characters that are worth a piece, those in the most texts first."""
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
    sizes = {p: len(p.removeprefix("##")) for p in pieces if _UNSPACED.search(p)}
    if not sizes:
        return pieces
    pieces = [piece for piece in pieces if sizes.get(piece, 1) <= _MOST_CHARACTERS]
    texts = list(set(filter(_UNSPACED.search, texts)))
    # An unused piece goes last, as it may be needed once a rare one that holds it has gone.
    for rare in (range(1, _FEWEST_USES), range(1, _FEWEST_USES), range(_FEWEST_USES)):
        uses: collections.Counter[int] = collections.Counter()
        for encoding in own_tokenizer(pieces).encode_batch_fast(texts):
            uses.update(set(encoding.ids))
        pieces = [p for n, p in enumerate(pieces) if sizes.get(p, 1) == 1 or uses[n] not in rare]
    return pieces


def _shared_words(texts: Iterable[str]) -> Iterator[str]:
    """Yields each word that several different texts have, once for each of those texts.

    A piece is then part of such a word, so no card number or password of one text becomes a piece.
    A run of a script with no spaces is no word, and `_without_phrases` sees to its pieces.
    """
    counts: collections.Counter[str] = collections.Counter()
    seen: set[str] = set()
    for text in sorted({text.lower() for text in texts}):
        lines = set(text.split("\n")) - seen  # a line is a side of a pair, which many may share
        seen |= lines
        counts.update(set(_WORD.findall("\n".join(lines))))
    for word, count in sorted(counts.items()):
        if count >= _FEWEST_TEXTS or _UNSPACED.match(word):
            yield f"{word} " * count


def train(texts: Sequence[str], size: int) -> Vocabulary:
    """Trains a lower-cased WordPiece vocabulary of at most `size` pieces."""
    normalizer = own_normalizer()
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
    learner = _word_pieces({"[UNK]": 0}, normalizer, own_pre_tokenizer(alphabet))
    learner.train_from_iterator(_shared_words(texts), trainer)
    return Vocabulary(own_tokenizer(_without_phrases(pieces_of(learner), texts)))


def with_characters(tokens: Vocabulary, texts: Sequence[str]) -> Vocabulary:
    """Returns a vocabulary of ours with pieces added for the characters that it lacks."""
    pieces = dict.fromkeys(pieces_of(tokens.tokenizer))
    for character in _alphabet(texts, own_normalizer(), _MAX_ADDED_CHARACTERS):
        if character not in pieces:
            pieces |= dict.fromkeys([character, f"##{character}"])
    return Vocabulary(own_tokenizer(list(pieces)))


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
    """Reads RoBERTa's vocabulary from its `vocab.json` and `merges.txt`."""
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
    """Returns the vocabulary of a file, a run, or a model in a folder or on the hub, if any."""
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
    """Returns the vocabulary of `init_from`, else the named one, or None if neither is given."""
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
