"""Says where words end, which some scripts do not show with a space."""

import re
import unicodedata

# Chinese characters are not listed, as BERT's normalizer already makes each one a word.
UNSPACED_RANGES = (
    "\u0e00-\u0eff"  # Thai, Lao
    "\u1000-\u109f\ua9e0-\ua9ff\uaa60-\uaa7f"  # Myanmar
    "\u1780-\u17ff"  # Khmer
    "\u1950-\u19df\u1a20-\u1aaf\uaa80-\uaadf"  # the Tai scripts
    "\u1b00-\u1b7f\ua980-\ua9df"  # Balinese, Javanese
    "\u3041-\u30ff\uff66-\uff9f"  # kana
    "\ua000-\ua48f"  # Yi
)
_CHINESE_RANGES = "\u3001-\u303f\u3400-\u9fff\uf900-\ufaff\uff01-\uff65\U00020000-\U0003134f"
_UNSPACED = re.compile(f"[{UNSPACED_RANGES}{_CHINESE_RANGES}]")


def is_unspaced(character: str) -> bool:
    return bool(_UNSPACED.match(character))


def is_letter(character: str) -> bool:
    """Returns whether it is a letter, a digit or an accent, of a script that has spaces."""
    is_of_a_word = unicodedata.category(character)[0] in "LMN" and character != "\ufe0f"
    return is_of_a_word and not is_unspaced(character)


def is_inside_word(text: str, place: int) -> bool:
    return 0 < place < len(text) and is_letter(text[place - 1]) and is_letter(text[place])
