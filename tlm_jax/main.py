"""The main job: `python -m tlm_jax.main` is `tlm train`."""

from tlm_jax.cli import launcher

if __name__ == "__main__":
    launcher.main("train")
