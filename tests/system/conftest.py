"""Stand-ins on loopback for Cloud Storage and the Hugging Face hub."""

import pytest

from tests.system import servers


@pytest.fixture(scope="session")
def cloud():
    """The environment in which `gs://bucket` is an emulator's."""
    with servers.cloud_storage() as environment:
        yield environment


@pytest.fixture
def bucket(cloud, tmp_path, monkeypatch):
    """A folder in the emulator's bucket, which this process can reach."""
    for name, value in cloud.items():
        monkeypatch.setenv(name, value)
    return f"gs://bucket/{tmp_path.name}"


@pytest.fixture
def hub(tmp_path):
    """A folder of data sets, the environment in which `hf://` serves them, and the paths read."""
    with servers.hub(tmp_path / "hub") as (environment, fetched):
        yield tmp_path / "hub", environment | {"HF_HOME": str(tmp_path / "home")}, fetched
