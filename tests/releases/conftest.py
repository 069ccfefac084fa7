import contextlib
import functools
import json
import shutil
import tarfile
from pathlib import Path
from unittest import mock

import jax
import pytest

from tests.releases import jobs
from tests.support import ROOT

HERE = Path(__file__).parent


@pytest.fixture(params=sorted(path.stem for path in HERE.glob("*.json")))
def release(request):
    return request.param


@pytest.fixture
def facts(release):
    return json.loads((HERE / f"{release}.json").read_text())


@pytest.fixture
def made(release):
    """The jobs that the release ran."""
    return jobs.RELEASES[release]


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    """A function that returns a release's folders, which no test may change."""

    @functools.cache
    def unpack(release):
        with tarfile.open(HERE / f"{release}.tar.xz") as archive:
            archive.extractall(folder := tmp_path_factory.mktemp(release), filter="data")
        return folder

    return unpack


@pytest.fixture
def folders(release, unpacked, tmp_path):
    """A fresh copy of the release's folders, as the working directory."""
    shutil.copytree(unpacked(release), tmp_path, dirs_exist_ok=True)
    with contextlib.chdir(tmp_path):
        yield tmp_path


@pytest.fixture
def command(monkeypatch):
    """Runs a command in this process and on one device, as the release did."""
    monkeypatch.setattr("tlm_jax.store.progress.show", lambda: None)
    monkeypatch.setattr("tlm_jax.network.runtime.devices.find", lambda _: jax.devices()[:1])
    with mock.patch("jax.clear_caches"):
        yield lambda *arguments: jobs.run(ROOT, *arguments)
