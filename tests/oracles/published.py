"""Small random models of the published families, saved by transformers with the real tokenizers."""

import functools
import json

import torch
import transformers as hf

TOKENIZERS = {
    "bert": "google-bert/bert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "xlm-roberta": "FacebookAI/xlm-roberta-base",
    "distilbert": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
}
LENGTH = 24
TEXTS = [
    "The SHIP, café & 東京!",
    "soup",
    "moon star " * 40 + "end",
    "แมวกินปลา 🐈  twice",
    "A tide." * 6,
]
PAIRS = [(first, second) for first in TEXTS[1:] for second in TEXTS[:3]]


@functools.cache
def tokenizer_of(family):
    return hf.AutoTokenizer.from_pretrained(TOKENIZERS[family], model_max_length=LENGTH)


def save(folder, family, auto, tokenizer=None):
    """Returns the model. Its positions end at `LENGTH`, so that an offset that is wrong shows."""
    tokenizer = tokenizer or tokenizer_of(family)
    mlp_key = "hidden_dim" if family == "distilbert" else "intermediate_size"
    config = hf.AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        hidden_size=16,
        num_attention_heads=2,
        num_hidden_layers=2,
        num_labels=3,
        max_position_embeddings=LENGTH + (2 if "roberta" in family else 0),
        pad_token_id=tokenizer.pad_token_id,
        **{mlp_key: 24},
    )
    torch.manual_seed(0)
    model = auto.from_config(config).eval()
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


def add_pooling(folder, config, more=()):
    """Makes the folder one of sentence-transformers."""
    paths = {"Transformer": "", "Pooling": "1_Pooling", **{name: name for name in more}}
    modules = [{"type": f"sentence_transformers.models.{n}", "path": p} for n, p in paths.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling/config.json").write_text(json.dumps(config))


def inputs_of(tokenizer, texts):
    columns = [texts] if isinstance(texts[0], str) else map(list, zip(*texts, strict=True))
    return tokenizer(*columns, truncation=True, padding=True, return_tensors="pt")


def probabilities(model, tokenizer, texts):
    with torch.no_grad():
        return model(**inputs_of(tokenizer, texts)).logits.softmax(-1).numpy()
