"""Speed, each figure beside a peer in the same run. docs/benchmarks.md has the commands."""

import os

# None of the benchmarks has any business with a cloud metadata server.
os.environ.setdefault("NO_GCE_CHECK", "true")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from tlm_jax.network.runtime import allocator

if not allocator.has_tpu():
    os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
    os.environ.setdefault("ENABLE_RUNTIME_UPTIME_TELEMETRY", "0")
