"""`build_index` beside tantivy, and `write_records` beside tokenizing alone.

Both indexers start from the compressed JSON Lines and store the text. tantivy is spared the
cutting into passages, and keeps no positions, as we do not.
"""

import argparse
import glob
import shutil
import tempfile
from pathlib import Path

import orjson
import tantivy

import tlm_jax
from benchmarks import timing
from tlm_jax.read import files, selected
from tlm_jax.records import vocabulary


def build_with_tantivy(paths: list[str], out: Path, threads: int) -> int:
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    fields = (
        tantivy.SchemaBuilder().add_text_field("text", stored=True, index_option="freq").build()
    )
    engine = tantivy.Index(fields, str(out))
    writer = engine.writer(1_000_000_000, threads)
    for path in paths:
        with files.open_bytes(path) as lines:
            for line in lines:
                writer.add_document(tantivy.Document(text=orjson.loads(line)["text"]))
    writer.commit()
    writer.wait_merging_threads()
    engine.reload()
    return engine.searcher().num_docs


def report(work: str, seconds: dict[str, float]) -> None:
    (_, ours), (peer, theirs) = seconds.items()
    timing.print_row([work, f"{ours:.1f}", peer, f"{theirs:.1f}", f"{ours / theirs:.2f}×"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True, help="a glob of JSON Lines files")
    parser.add_argument("--task", required=True)
    parser.add_argument("--top_k", type=int, default=50)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    paths = sorted(glob.glob(flags.corpus))
    timing.print_header("work", "ours, seconds", "peer", "peer's", "our time over theirs")
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        builders = {
            "ours": lambda: tlm_jax.build_index(
                paths, work / "index", threads=flags.threads, overwrite=True
            ),
            "tantivy": lambda: build_with_tantivy(paths, work / "tantivy", flags.threads),
        }
        report("build_index", timing.take_turns(builders, flags.rounds))

        tlm_jax.select_data(
            work / "index", flags.task, selection := work / "selection", top_k=flags.top_k
        )
        texts = list(selected.open_selected([str(selection)], None).texts())

        def write(name: str, overrides: dict[str, object]) -> int:
            config = tlm_jax.load_config("base", overrides)
            counts = tlm_jax.write_records(
                flags.task, config, work / name, selection=selection, overwrite=True
            )
            return counts["external"]["tokens"]

        written = write("trained", {})
        tokenizer = vocabulary.from_file(f"{work}/trained/{vocabulary.FILE}").tokenizer

        def tokenize() -> None:
            batches = (texts[start : start + 1000] for start in range(0, len(texts), 1000))
            if (
                sum(len(e) for batch in batches for e in tokenizer.encode_batch_fast(batch))
                != written
            ):
                raise SystemExit("The records do not hold the selection's tokens.")

        for name, overrides in {
            "write_records, vocabulary given": {"vocabulary.name": work / "trained"},
            "write_records, vocabulary trained too": {},
        }.items():
            writers = {
                "ours": lambda o=overrides: write("records", o),
                "tokenizing alone": tokenize,
            }
            report(name, timing.take_turns(writers, flags.rounds))


if __name__ == "__main__":
    main()
