"""Keeps the tests off the network and out of the user's cache, and makes the shared fixtures."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[1]

# These come before any import: several libraries would otherwise probe cloud addresses.
os.environ.update(
    JAX_PLATFORMS=os.environ.get("TEST_PLATFORMS", "cpu"),
    XLA_PYTHON_CLIENT_PREALLOCATE="false",  # the tests and the commands they start share a GPU
    TPU_SKIP_MDS_QUERY="1",
    ENABLE_RUNTIME_UPTIME_TELEMETRY="0",
    TPU_WORKER_HOSTNAMES="localhost",
    TPU_WORKER_ID="0",
    TPU_ACCELERATOR_TYPE="v5litepod-4",
    NO_GCE_CHECK="true",
    GCE_METADATA_ROOT="127.0.0.1:1",
    GCE_METADATA_HOST="127.0.0.1:1",
    EPATH_USE_TF="0",
    HF_HUB_DISABLE_TELEMETRY="1",
    ORT_DISABLE_TELEMETRY="1",
    TLM_CACHE=str(ROOT / ".test_cache"),
    JAX_COMPILATION_CACHE_DIR=str(ROOT / ".test_cache" / "xla"),
    JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.2",
    JAX_NUM_CPU_DEVICES="8",
    XLA_FLAGS="--xla_backend_optimization_level=0",  # compiling takes longer than running
)

import hypothesis  # noqa: E402
import pytest  # noqa: E402

import tlm_jax  # noqa: E402
from tests import support  # noqa: E402

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def notices(caplog):
    caplog.set_level("INFO", "tlm_jax")


@pytest.fixture
def ordinary_umask():
    before = os.umask(0o022)
    yield
    assert os.umask(before) == 0o022


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return support.write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def task(tmp_path_factory):
    return support.write_task(tmp_path_factory.mktemp("tasks") / "topics")


@pytest.fixture(scope="session")
def index(corpus, tmp_path_factory):
    tlm_jax.build_index(corpus, out := tmp_path_factory.mktemp("index"))
    return out


@pytest.fixture(scope="session")
def selection(index, task, tmp_path_factory):
    tlm_jax.select_data(index, task, out := tmp_path_factory.mktemp("selection"), top_k=5)
    return out


@pytest.fixture(scope="session")
def records(selection, task, tmp_path_factory):
    out = tmp_path_factory.mktemp("records")
    tlm_jax.write_records(task, support.config(), out, selection=selection)
    return out


@pytest.fixture(scope="session")
def run(records, tmp_path_factory):
    """A finished run, which no test may change."""
    support.train(out := tmp_path_factory.mktemp("run"), {"records": records}, report=True)
    return out
