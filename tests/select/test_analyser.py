import itertools

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tlm_jax.select import rake, text_kernels
from tlm_jax.select.analyser import Analyser, buffers

ANALYSER = Analyser.current()
TEXTS = st.text(
    st.sampled_from([*"abAB1 .!\n'ßéİ東京のカー、🙂“”。เกาะ่ក្រ👍🏽\u0640أَ"])
    | st.characters(codec="utf-8"),
    max_size=60,
)


def cut(text, max_words):
    data, offsets, _ = text_kernels.cut_passages(*buffers([text]), ANALYSER.table, max_words)
    return [bytes(data[start:end]).decode() for start, end in itertools.pairwise(offsets)]


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("The Cat's 2nd life!", "the cat s 2nd life"),
        ("STRASSE Straße ＡＢＣ ﬁn ΟΔΟΣ οδος", "strasse strasse abc fin οδοσ οδοσ"),
        ("https://a.b/c?d=e AND (f:*)", "https a b c d e and f"),
        ("हिन्दी भाषा", "हिन्दी भाषा"),
        ("東京タワーis高い。猫", "東 東京 京 京タ タ タワ ワ ワー ー is 高 高い い 猫"),
        ("ไม่ดีเลย ๒๕ok", "ไม่ ไม่ดี ดี ดีเล เล เลย ย ๒๕ok"),
        ("ខ្មែរ", "ខ្មែ ខ្មែរ រ"),
        ("good👍🏽🍕 ❤\ufe0f", "good 👍 👍🍕 🍕 ❤"),
        ("أَكَلَ الوَلَـــدُ ﻻ", "اكل الولد لا"),
        ("שָׁלוֹם", "שלום"),
        ("5 °C ± 2 © ™ → ♀ ■ ✓", "5 c 2"),
    ],
)
def test_terms(text, terms):
    assert ANALYSER.words(text) == terms.split()


@given(st.lists(TEXTS, min_size=1, max_size=4))
def test_compiled_hashes_stand_one_to_one_for_the_words(texts):
    hashes, starts = ANALYSER.hashes(pa.array(["skipped", *texts])[1:])
    words = [ANALYSER.words(text) for text in texts]
    assert list(starts) == [0, *itertools.accumulate(map(len, words))]
    pairs = set(zip(itertools.chain(*words), hashes.tolist(), strict=True))
    assert len(pairs) == len({word for word, _ in pairs}) == len(set(hashes))


def test_the_stored_table_is_the_same_table():
    assert (Analyser.from_bytes(ANALYSER.to_bytes()).table == ANALYSER.table).all()


@pytest.mark.parametrize(
    ("text", "max_words", "passages"),
    [
        ("One two. Three four five. Six.", 4, ["One two.", "Three four five. Six."]),
        ('He said "stop." Then Dr. Who left', 6, ['He said "stop."', "Then Dr. Who left"]),
        ("all lower . no capitals here", 4, ["all lower .", "no capitals here"]),
        ("a b c d e", 2, ["a b", "c d", "e"]),
        ("猫が好き。犬も好き。", 7, ["猫が好き。", "犬も好き。"]),
        ("ไม่ดีเลย อาหารร้านนี้", 6, ["ไม่ดีเลย", "อาหารร้านนี้"]),
        ("น้ำเต้าหู้", 2, ["น้ำเต้า", "หู้"]),
        ("One two. Three four.", 0, ["One two. Three four."]),
    ],
)
def test_passages_end_where_sentences_do(text, max_words, passages):
    assert cut(text, max_words) == passages


@given(TEXTS, st.integers(1, 6))
def test_cutting_loses_only_white_space(text, max_words):
    def visible(text):
        return [character for character in text if character > " "]

    passages = cut(text, max_words)
    assert visible("".join(passages)) == visible(text)
    assert all(0 < len(p.encode().split()) <= max_words for p in passages)


def test_rake_ranks_phrases_by_degree_over_frequency():
    # deep: 3/1, neural: (3+2)/2, networks: (3+2+1)/3, so the phrases score 7.5, 4.5, 2 and 1.
    text = "Networks and neural networks, but the deep neural networks are fast."
    assert rake.key_phrases(text) == ["deep neural networks", "neural networks", "networks", "fast"]
    assert rake.query("to be or not") == "to be or not"
    assert len(rake.query(", ".join(f"w{i}" for i in range(50))).split()) == 20
