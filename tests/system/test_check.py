import json

from tests import support
from tests.system.servers import free_port


def test_two_hosts_are_ready_and_the_first_says_so(tmp_path):
    cluster = "--coordinator", f"127.0.0.1:{free_port()}", "--num_processes", 2
    hosts = [
        support.start("check", "--json", "--workdir", tmp_path, *cluster, "--process_id", number)
        for number in range(2)
    ]
    first, second = (support.finish(host)[0] for host in hosts)
    findings = json.loads(first[first.index("{") :])
    assert findings["ok"] and findings["hosts"] == 2 and "{" not in second
    assert list(findings["checks"]) == [
        "devices",
        "plain attention",
        "splash attention",
        "train, save, restore",
        "predict",
        "speed",
    ]
    assert findings["tokens_per_second"] > 0 and not list(tmp_path.iterdir())
