"""The vocabulary that a config names, verified if it lies in one of our folders. No JAX."""

from tlm_jax.config.schema import Settings
from tlm_jax.io import artifacts
from tlm_jax.readers import model_files
from tlm_jax.records import store, vocabulary
from tlm_jax.records.vocabulary import Vocabulary
from tlm_jax.runs import run_folder

_FORMATS = {form.kind: form for form in (store.FORMAT, run_folder.FORMAT)}


def choose(settings: Settings) -> Vocabulary | None:
    """That of `init_from`, else the named one. None if one is to be trained."""
    for source in (settings.init_from, settings.vocabulary.name):
        if source and not model_files.is_hub_id(source):
            folder = model_files.locate(source).folder.removesuffix(f"/{vocabulary.FILE}")
            if form := _FORMATS.get(artifacts.kind_of(folder) or ""):
                artifacts.load(folder, form, finished=False).verified(vocabulary.FILE)
    return vocabulary.choose(settings.init_from, settings.vocabulary.name)
