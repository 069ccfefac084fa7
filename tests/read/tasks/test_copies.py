import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.prose import WORDS, sentence
from tlm_jax.read.tasks import known
from tlm_jax.read.tasks.known import Known

SHORT = "The parcel never came to my door"
LONG = (
    "I ordered the blue kettle on 12 March with order number 48213, and the courier left it in the "
    "rain outside a neighbour's gate, so the box is soaked through."
)
THAI = "สั่งกาต้มน้ำสีฟ้าไปเมื่อสัปดาห์ที่แล้วแต่พนักงานส่งของวางทิ้งไว้กลางฝนหน้าบ้านของเพื่อนบ้านจนกล่องเปียกไปหมดเลย"
CHINESE = "我上个星期订购了一个蓝色的水壶但是快递员把它放在邻居家门口淋雨"
CHINESE += "所以整个箱子都湿透了请尽快处理这个问题谢谢"
OFFICE = "\nMaria Okafor, Head of Purchasing, Northwind Traders Ltd, 4 Canal Street, Leeds"


def groups_of(texts):
    return known.groups([Known.of(texts)])[0]


@pytest.mark.parametrize("text", [SHORT, LONG, THAI, CHINESE])
@pytest.mark.parametrize(
    "form",
    [
        "Re: {}",
        "RE: Fwd: {}",
        "[EXTERNAL] {}",
        "URGENT: {}",
        "Hi team, {}",
        "{}!!",
        '"{}"',
        "{} Thanks, Anna",
        "{}\n\nKind regards,\nJo Smith",
        "{}\n-- \nJo Smith | Sales | 555 0100 | Please consider the environment before printing",
        "{} Sent from my iPhone",
        "{} - Jo",
        "Re: {} (ticket 4471)",
    ],
)
def test_a_reply_a_signature_and_punctuation_make_a_copy(text, form):
    assert len(set(groups_of([text, form.format(text)]))) == 1


@pytest.mark.parametrize(
    "texts",
    [
        ["Card lost", "Re: card lost.", "CARD LOST\n\nThanks, Al", "Card lost. Cheers!"],
        ["I don't get e-mails", "I dont get emails", "i do n't get e mails"],
        [f"{SHORT}. Thanks, Anna", f"{SHORT}. Best regards, Bob"],
        [LONG, LONG.replace("48213", "7"), LONG.replace("blue", "red").replace("12", "3")],
        [LONG, LONG.replace("I ordered", "We ordered"), LONG.replace(",", "")],
        [THAI, THAI.replace("ฟ้า", "แดง")],
        [CHINESE, CHINESE.replace("蓝", "红")],
        [(SHORT, LONG), (f"Re: {SHORT}", LONG.replace("12", "3")), (LONG, SHORT)],
    ],
)
def test_these_are_all_one_text(texts):
    assert len(set(groups_of(texts))) == 1


@pytest.mark.parametrize(
    "texts",
    [
        ["The food here was good", "The food here was bad", "The food here was not good"],
        ["Please turn the light in the kitchen on", "Please turn the light in the kitchen off"],
        ["Cancel my order from last week", "Don't cancel my order from last week"],
        ["How do I get a new card", "How do I get a new card PIN"],
        ["I give this book 1 star", "I give this book 5 stars"],
        ["Got it today :)", "Got it today :(", "Got it today 😡", "Got it today 😍"],
        ["Order status - Delivered", "Order status - Lost"],
        ["It came. Thanks, but it is broken", "It came. Thanks, and it works well"],
        ["อาหารร้านนี้อร่อยมากเลย", "อาหารร้านนี้ไม่อร่อยมากเลย"],
        ["这家餐厅的菜非常好吃", "这家餐厅的菜非常难吃"],
        ["?", "!", "..."],
        ["Hi, thanks. I want to cancel my order", "Hi, thanks. My card was stolen"],
        ["Money sent from my account never came", "Money sent from my account was taken twice"],
        ["Battery life — Excellent", "Battery life — Terrible", "Battery life -- Poor"],
        ["Room\n- Clean and quiet", "Room\n- Dirty and loud"],
        ["-50", "50", "5.0", "C#", "C"],
        [(LONG, "It was wet"), (LONG, "It was dry")],
    ],
)
def test_short_texts_that_differ_in_a_word_are_no_copies(texts):
    assert len(set(groups_of(texts))) == len(texts)


def test_a_disclaimer_that_most_texts_have_does_not_make_them_copies():
    rng = random.Random(0)
    disclaimer = sentence(rng, 70)
    texts = [f"{sentence(rng, 5)} {disclaimer}" for _ in range(200)]
    assert len(set(groups_of(texts))) == 200


@pytest.mark.parametrize(("words", "field"), [(30, "{number}"), (200, "{number}"), (30, "{name}")])
def test_form_letters_are_found_even_if_each_fills_much_of_the_file(words, field):
    rng = random.Random(0)
    forms = [f"{sentence(rng, 9)} For {field} only {sentence(rng, words - 12)}" for _ in range(8)]
    texts = [form.format(number=n, name=WORDS[n]) for form in forms for n in range(50)]
    found = groups_of(texts).reshape(8, 50)
    assert (found == found[:, :1]).all() and len(set(found[:, 0])) == 8


@given(st.integers(0, 10**6), st.integers(20, 400))
def test_each_text_is_found_with_its_copies_and_no_other_in_any_order(seed, words):
    rng = random.Random(seed)
    rows = []
    for number in range(12):
        text = sentence(rng, words)
        changed = text.split()
        changed[rng.randrange(words)] = "otherwise"
        rows += [(number, copy) for copy in (text, " ".join(changed), text + OFFICE)]
    rng.shuffle(rows)
    numbers, texts = zip(*rows, strict=True)
    found = groups_of(texts)
    assert len(set(found)) == len(set(zip(numbers, found, strict=True))) == 12


def test_stored_sketches_know_a_copy_and_hold_no_word():
    files = Known.of([SHORT, LONG, (THAI, CHINESE)]).to_files()
    assert not any(b"kettle" in data for data in files.values())
    trained = Known.from_files(files[known.HASHES_FILE], files[known.SKETCHES_FILE])
    [(seen, _)] = known.overlaps(trained, [Known.of([f"{SHORT} - Jo", LONG + OFFICE, THAI, "New"])])
    np.testing.assert_array_equal(seen, [True, True, False, False])
