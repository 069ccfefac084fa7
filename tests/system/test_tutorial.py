"""The tutorial's commands, as they stand in the docs."""

import os
import re
import subprocess
import sys

from tests import support


def test_the_tutorial_goes_twice_round_the_loop(tmp_path):
    page = (support.ROOT / "docs/tutorial.md").read_text()
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.S))
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(support.ROOT)}
    out = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, env=environment, text=True)
    assert '"explanation":[{"text":' in out and (tmp_path / "runs/third/report.html").exists()
    first, second = (
        {row["id"] for row in support.read_csv(tmp_path / f"round{n}.csv")} for n in (1, 2)
    )
    assert len(first) == len(second) == 500 and first.isdisjoint(second)
    assert "runs/third beside runs/first" in out and "chance" in out.splitlines()[-1]
