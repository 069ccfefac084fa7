"""The released folders, under a copy of this code that has other defaults and a new key."""

import re
import shutil
import subprocess
import sys

from tests.support import ROOT

CHANGES = {
    "tlm_jax/config/schema.py": {
        r"(max_words: int = key\(\s*)100": r"\g<1>7",
        r"(overlap_words: int = key\(\s*)12": r"\g<1>3",
        r"( size: int = key\(\s*)32768": r"\g<1>90",
        r"(rho2: float = key\()0.3": r"\g<1>2.0",
        r"(warmup: float = _stage_key\(\"warmup\", )0.1": r"\g<1>0.5",
        r"(heads: int = key\()4": r"\g<1>1",
        r"(    mask_rate: )": r'    novelty: int = key(1, "A new key.")\n\1',
    },
    "tlm_jax/store/migrations.py": {'"minutes": None,': '"minutes": None, "joint.novelty": 0,'},
    "tlm_jax/jobs/setting_up.py": {r"_MIN_RHO1 = 3": "_MIN_RHO1 = 1"},
    "configs/demo.py": {r"rho1=9": "rho1=9, rho2=4.0"},
}


def changed_copy(tmp_path, changes_by_file):
    for name in ("tlm_jax", "configs", "tools", "tests"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (ROOT / ".test_cache").mkdir(exist_ok=True)
    (tmp_path / ".test_cache").symlink_to(ROOT / ".test_cache")
    for name, changes in changes_by_file.items():
        code = (tmp_path / name).read_text()
        for pattern, replacement in changes.items():
            code, count = re.subn(pattern, replacement, code)
            assert count == 1, pattern
        (tmp_path / name).write_text(code)


def test_new_defaults_and_keys_strand_no_released_folder(tmp_path):
    changed_copy(tmp_path, CHANGES)
    chosen = "reuse or unfinished or (v1 and (stopped or sweep))"
    tests = ["tests/releases", "tests/system/test_releases.py"]
    command = [sys.executable, "-m", "pytest", "-q", *tests, "-k", chosen]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0 and " passed" in ended.stdout, ended.stdout
