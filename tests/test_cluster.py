"""Jobs on a real Ray cluster of two nodes on this machine, each in a folder of its own."""

import os
import signal
import socket
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from sopr import parallel
from sopr.cluster import cluster
from sopr.errors import InputError
from tests.test_bench import CHAIN


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in (
            "USAGE_STATS_ENABLED",
            "ENABLE_WINDOWS_OR_OSX_CLUSTER",
            "ENABLE_UV_RUN_RUNTIME_ENV",
        ):
            patch.setenv(f"RAY_{name}", "0")
        from ray.cluster_utils import Cluster

        nodes = Cluster(shutdown_at_exit=False)
        try:
            for name in "ab":
                with chdir(tmp_path_factory.mktemp(name)):
                    nodes.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False)
            yield nodes.address
        finally:
            nodes.shutdown()


def test_results_on_two_nodes_equal_the_local_ones(cli, address, monkeypatch):
    monkeypatch.setattr(parallel, "cpu_count", lambda: 1)
    Path("b.toml").write_text(CHAIN)
    there = cli.json("bench", "b.toml", "--out", "there", "--ray", address)
    monkeypatch.setenv("SOPR_CACHE", "another")
    here = cli.json("bench", "b.toml", "--out", "here")
    for summary in (here, there):
        for method in (method for result in summary["results"] for method in result["methods"]):
            for metrics in (method, *method["by_task"]):
                del metrics["seconds"]
    assert there["results"] == here["results"] and there["computed"] == 8


def test_a_killed_worker_loses_nothing_and_bad_input_keeps_its_message(address, tmp_path):
    def job(item):
        if item == 2 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if item == "bad":
            raise InputError("expected a number.")
        return item**2, str(Path.cwd())

    with pytest.raises(InputError, match=r"^expected a number\.$"), cluster(address):
        squares, folders = zip(*parallel.spread(job, range(8), "", 8), strict=True)
        list(parallel.spread(job, ["bad"], "", 1))
    assert squares == tuple(n**2 for n in range(8)) and (tmp_path / "died").exists()
    assert str(tmp_path) not in folders


def test_no_cluster_and_no_extra(cli, monkeypatch):
    Path("b.toml").write_text(CHAIN)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        head = f"127.0.0.1:{closed.getsockname()[1]}"
        assert "a Ray cluster's head" in cli.error("bench", "b.toml", "--ray", head)
        monkeypatch.setitem(sys.modules, "ray", None)
        assert 'uv pip install ".[ray]"' in cli.error("bench", "b.toml", "--ray", head)
