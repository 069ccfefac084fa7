import pytest

from tests.task_files import NAMES, SETS, TEXTS
from tlm_jax.read.tasks import giveaways

SINGLE = list(NAMES) * 20


def count(form, labels, every=1):
    texts = [
        form.format(text=TEXTS[i], label=label) if i % every == 0 else TEXTS[i]
        for i, label in enumerate(labels)
    ]
    return giveaways.count(texts, labels)


@pytest.mark.parametrize("labels", [SINGLE, ["0", "1", "2"] * 20, ["late_parcel", "C++"] * 30])
@pytest.mark.parametrize("form", ["[{label}] {text}", "{label} {text}", "{text}\nTopic: {label}"])
def test_every_text_holds_its_label(form, labels):
    assert count(form, labels) == 60


def test_a_label_is_found_in_any_case_and_place_and_rows_with_none_do_not_count():
    texts = [f"filed under {name.upper()} today" for name in SINGLE]
    assert giveaways.count([*texts, *TEXTS[:50]], [*SINGLE, *[None] * 50]) == 60
    assert giveaways.count([f"{' '.join(names)} and more" for names in SETS], SETS) == len(SETS)


def test_a_tag_in_some_texts_counts_and_a_word_in_as_many_does_not():
    assert count("[{label}] {text}", SINGLE, every=2) == 30
    assert count("about my {label} order: {text}", SINGLE, every=2) == 0


@pytest.mark.parametrize(
    ("form", "labels"),
    [
        ("{text}", SINGLE),
        ("{text}, with {label}et in it", SINGLE),
        ("is it fruit, tools or birds? {text}", SINGLE),
        ("I waited {label} days for {text}", ["1", "2"] * 30),
        ("{text}", []),
    ],
)
def test_ordinary_texts_give_nothing_away(form, labels):
    assert count(form, labels) == 0
