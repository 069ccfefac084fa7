import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import normalizers, pre_tokenizers

from tlm_jax.records import vocabulary, word_cache

SAMPLE = "Crème ΣΟΦΟΣ 東京, an unaffable cat! ≮ ≠ it's a-b #_` แมวกินปลา 🐈👍🏽 🇵 ☀️ أَكَلَ"
PIECES = [*SAMPLE.split(), *" \t\n\0\u00a0\u0301\u200b\u0338.'`-<=_#", "  ", "[MASK]", "a" * 101]
PIECES += ["แมว" * 21, *"ฮ🦀\u0627\u0654\u064e\ufe0f"]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=12).map("".join)
TOKENS = vocabulary.train([SAMPLE], 200)
CACHE = word_cache.WordCache(TOKENS)
FORGETFUL = word_cache.WordCache(TOKENS, 0)


@given(st.lists(TEXTS, max_size=4), st.booleans())
def test_the_ids_are_those_of_tokenizers(texts, forget):
    cache = FORGETFUL if forget else CACHE
    assert cache.encode(texts) == [TOKENS.tokenizer.encode(text).ids for text in texts]


def test_a_stored_vocabulary_of_ours_is_cut_word_by_word(tmp_path):
    TOKENS.save(str(tmp_path))
    assert word_cache._stops_at_marks(vocabulary.find(str(tmp_path)))


@pytest.mark.parametrize("change", ["token", "mark", "split", "normalizer"])
def test_a_tokenizer_that_looks_across_spaces_is_given_whole_texts(change):
    tokens = vocabulary.train([SAMPLE], 200)
    if change == "token":
        tokens.tokenizer.add_tokens(["an unaffable"])
    elif change == "mark":
        tokens.tokenizer.add_tokens(["a-b"])
    elif change == "split":
        tokens.tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.Split("an un", "removed"), pre_tokenizers.BertPreTokenizer()]
        )
    else:
        tokens.tokenizer.normalizer = normalizers.Replace("an un", "")
    assert word_cache.WordCache(tokens).encode([SAMPLE]) == [tokens.tokenizer.encode(SAMPLE).ids]
