"""How a vocabulary that we train cuts text into words: as BERT does, and for more scripts.

WordPiece turns a whole word into [UNK] if it has over 100 characters, or one that is unknown. So
what has no spaces must be cut before it gets there. Nothing here looks across a space or an ASCII
mark, which `WordCache` relies on.
"""

import re
from collections.abc import Iterable

from tokenizers import Regex, normalizers, pre_tokenizers

# Chinese characters are not listed, as BERT's normalizer already makes each one a word.
_UNSPACED = (
    "\u0e00-\u0eff"  # Thai, Lao
    "\u1000-\u109f\ua9e0-\ua9ff\uaa60-\uaa7f"  # Myanmar
    "\u1780-\u17ff"  # Khmer
    "\u1950-\u19df\u1a20-\u1aaf\uaa80-\uaadf"  # the Tai scripts
    "\u1b00-\u1b7f\ua980-\ua9df"  # Balinese, Javanese
    "\u3041-\u30ff\uff66-\uff9f"  # kana
    "\ua000-\ua48f"  # Yi
)
UNSPACED = re.compile(f"[{_UNSPACED}]")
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


def normalizer() -> normalizers.Normalizer:
    """Lower case, without the marks that a writer is free to leave out."""
    return normalizers.Sequence(
        [
            normalizers.NFC(),
            normalizers.Replace(Regex(_OPTIONAL_MARKS), ""),
            normalizers.Replace(Regex(_MARKED_ALEFS), _ALEF),
            # Accents stay: taking them off would merge Japanese kana and drop Indic vowels.
            normalizers.BertNormalizer(lowercase=True, strip_accents=False),
        ]
    )


def pre_tokenizer(pieces: Iterable[str]) -> pre_tokenizers.PreTokenizer:
    """BERT's words, but an emoji is a word of its own, and so is a run of a script with no spaces.

    A character that is not among `pieces` ends such a run, and so is the only one lost to [UNK].
    """
    known = "".join(sorted(filter(UNSPACED.fullmatch, pieces)))
    runs = [f"[{known}]{{1,{_LONGEST_RUN}}}"] if known else []
    word = Regex("|".join([*runs, UNSPACED.pattern, _FLAG, _EMOJI]))
    return pre_tokenizers.Sequence(
        [pre_tokenizers.Split(word, "isolated"), pre_tokenizers.BertPreTokenizer()]
    )
