"""Scripts with no spaces, emoji and optional marks, in the vocabularies that we train."""

import random
import string
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, normalizers, pre_tokenizers

from tests import support
from tlm_jax.records import vocabulary

ENGLISH = [row["text"] for row in support.examples(200, 0)] + ["Café®, naïve™ → 5 µg ±1 ©"]
WORDS = {
    "thai": ["แมว", "กิน", "ปลา", "น้ำ", "ทะเล", "สวย", "เรือ", "ใหญ่"],
    "lao": ["ແມວ", "ກິນ", "ປາ", "ນ້ຳ", "ເຮືອ", "ໃຫຍ່"],
    "khmer": ["ឆ្មា", "ញ៉ាំ", "ត្រី", "ទឹក", "សមុទ្រ", "ទូក"],
    "myanmar": ["ကြောင်", "စား", "ငါး", "ရေ", "ပင်လယ်", "လှေ"],
    "kana": ["ねこ", "たべる", "さかな", "みず", "ボート", "おおきい"],
    "emoji": ["🐈", "🐟", "👋🏿", "❤️", "🇵🇹", "👩‍🚀", "🫨", "⭐"],
}
ARABIC = ["كتب الولد الدرس", "أكل القط السمك", "שלום עולם"]
STRANGERS = {"thai": "ฮ", "lao": "ຢ", "khmer": "ឈ", "myanmar": "ဈ", "kana": "ぬ", "emoji": "🦀"}


def sentences(script, count, words, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(WORDS[script], k=words)) for _ in range(count)]


def trained_on(texts):
    return vocabulary.train(texts, 2000)


def added_to_english(texts):
    return vocabulary.with_characters(vocabulary.train(ENGLISH, 300), texts)


def pieces(tokens, text):
    return tokens.tokenizer.encode(text, add_special_tokens=False).tokens


either_way = pytest.mark.parametrize("make", [trained_on, added_to_english])


@either_way
@pytest.mark.parametrize("script", WORDS)
def test_a_long_run_loses_nothing_but_an_unknown_character(make, script):
    tokens = make(sentences(script, 60, 6))
    left, right = sentences(script, 2, 150, seed=1)
    text = left + STRANGERS[script] + right
    spelt = "".join(piece.removeprefix("##") for piece in pieces(tokens, text))
    wanted = unicodedata.normalize("NFKC", f"{left}[UNK]{right}")
    assert spelt == wanted.replace("\ufe0f", "").replace("\u200d", "")


def test_a_small_text_with_no_spaces_gives_pieces_that_other_sentences_share():
    texts = sentences("thai", 100, 6)
    tokens = trained_on(texts)
    seen = {piece for text in texts for piece in pieces(tokens, text)}
    new = sentences("thai", 50, 6, seed=1)
    found = [piece for text in new for piece in pieces(tokens, text)]
    assert sum(piece in seen for piece in found) > 0.95 * len(found)
    assert 3 * len(new) < len(found) < sum(map(len, new)) / 2  # neither sentences nor letters


@either_way
def test_an_emoji_is_the_same_word_wherever_it_stands(make):
    tokens = make(["ship🐈🐈 👋🏿 ❤️ ship", "ship"])
    wanted = ["ship", "🐈", "🐈", "ship", "👋", "🏿", "❤", "❤", "[UNK]", "ship"]
    assert pieces(tokens, "ship🐈🐈ship👋🏿❤️❤🦀ship") == wanted


@either_way
@pytest.mark.parametrize(
    ("marked", "plain"),
    [
        ("كَتَبَ الْوَلَدُ الدَّرْسَ", "كتب الولد الدرس"),
        ("كتـــب", "كتب"),
        ("أَكَلَ ٱلْقِطُّ", "اكل القط"),
        ("\u0627\u0654كل", "أكل"),
        ("שָׁלוֹם", "שלום"),
    ],
)
def test_a_word_has_the_same_pieces_with_and_without_its_marks(make, marked, plain):
    for texts in (ARABIC, [marked]):
        tokens = make(texts)
        assert pieces(tokens, marked) == pieces(tokens, plain)
        assert "[UNK]" not in pieces(tokens, plain)


TOKENS = vocabulary.train(ENGLISH, 300)
AS_BERT = Tokenizer.from_str(TOKENS.tokenizer.to_str())
AS_BERT.normalizer = normalizers.Sequence(
    [normalizers.NFC(), normalizers.BertNormalizer(strip_accents=False)]
)
AS_BERT.pre_tokenizer = pre_tokenizers.BertPreTokenizer()


@given(st.lists(st.sampled_from([*string.printable, *"é®™→µ±©“—\u0301", *support.RARE])))
def test_english_is_cut_as_bert_cuts_it(parts):
    text = "".join(parts)
    assert TOKENS.encode([text]) == [AS_BERT.encode(text).ids]


def test_a_word_of_one_text_is_in_no_piece_however_often_it_stands_there():
    secret = "hunterzq 4929173650184427 " * 500
    tokens = vocabulary.train([*ENGLISH, secret, secret.upper(), "Two texts", "two more"], 2000)
    assert pieces(tokens, "two") == ["two"]
    assert max(len(p.removeprefix("##")) for p in pieces(tokens, "4929173650184427 zq")) == 1
