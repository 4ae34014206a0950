"""`--ray` on a real cluster, which stays on loopback and reports nothing."""

import os
import secrets
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

import sayso as package
from sayso import BackendError, InvalidRequestError, RayCluster, label
from tests.support.labelling import STATES, noul_reply, read_csv, write_states
from tests.support.servers import free_port, wait_for
from tests.support.tickets import MONEY

LOOPBACK_ONLY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # With reporting off, the head still sends one report to say so, unless there is nowhere to send it.
    "RAY_USAGE_STATS_REPORT_URL": "",
    # Otherwise Ray finds its own address by opening a socket towards a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@pytest.fixture(scope="module")
def cluster():
    # Not pytest's own folder: the path of a Unix socket must be short.
    with TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # Without this file, the head asks the clouds' metadata services where it is, even with reporting off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        source = str(Path(package.__file__).parents[1])
        environment = os.environ | LOOPBACK_ONLY | {"HOME": home, "PYTHONPATH": source, "PYTHONUNBUFFERED": "1"}
        environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        port = free_port()
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block", f"--port={port}"]
        command += ["--node-ip-address=127.0.0.1", "--include-dashboard=false", "--disable-usage-stats"]
        command += ["--num-cpus=2", "--num-gpus=0", f"--object-store-memory={2**27}", f"--temp-dir={home}"]
        with open(log := Path(home, "head.log"), "w") as output:
            head = psutil.Popen(command, env=environment, stdout=output, stderr=output)
        try:
            wait_for(lambda: "Ray runtime started" in log.read_text() or head.poll() is not None)
            assert head.poll() is None, log.read_text()
            head.address, head.environment = f"127.0.0.1:{port}", environment
            yield head
        finally:
            for process in [head, *head.children(recursive=True)] if head.poll() is None else []:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            head.wait()


def on_ray(cluster, *arguments):
    command = [sys.executable, "-m", "sayso", "label", *map(str, arguments), "--ray", cluster.address]
    environment = cluster.environment | {"SAYSO_CACHE": os.environ["SAYSO_CACHE"]}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def busy_actors(cluster):
    actors = []
    for process in cluster.children(recursive=True):
        with suppress(psutil.Error):
            actors += [process] if "_Actor" in " ".join(process.cmdline()) else []
    return actors


def test_killing_a_worker_loses_and_duplicates_nothing(cluster, serving, tmp_path):
    stub, states = serving(), STATES[:80]
    data = write_states(tmp_path / "in.csv", [*states, "", states[0]])
    killed, first = [], threading.Lock()

    def answer_by_text(received):
        text = str(received.body["messages"])
        index = next(index for index, state in enumerate(states) if state in text)
        if len(stub.calls) > 40 and first.acquire(blocking=False):
            killed.append(actor := busy_actors(cluster)[0])
            actor.send_signal(signal.SIGKILL)
        return noul_reply(index / 10)

    stub.intercept = answer_by_text
    flags = ["--noul", MONEY["instructions"], "--base-url", stub.url, "--ray-workers", 2]
    job = on_ray(cluster, data, *flags, "-o", tmp_path / "ray.csv")
    stdout, stderr = job.communicate(timeout=300)
    assert (job.returncode, len(killed)) == (0, 1), stderr
    assert "labelling: 80 states" in stdout
    label(data, {"noul": MONEY}, tmp_path / "here.csv", base_url=stub.url, store=tmp_path / "other.sqlite")
    assert read_csv(tmp_path / "ray.csv") == read_csv(tmp_path / "here.csv")
    assert len({row["noul_confidence"] for row in read_csv(tmp_path / "ray.csv")}) > 30


def test_a_fit_travels_to_the_workers(cluster, words_fit, tmp_path):
    data = write_states(tmp_path / "in.csv", STATES[:600])
    job = on_ray(cluster, data, "--fitted", words_fit, "-o", tmp_path / "ray.csv")
    assert (job.communicate(timeout=300)[0].count("600 states"), job.returncode) == (1, 0)
    label(data, None, tmp_path / "here.csv", fitted=words_fit, store=tmp_path / "other.sqlite")
    assert read_csv(tmp_path / "ray.csv") == read_csv(tmp_path / "here.csv")


def test_a_worker_that_was_given_no_gpu_sees_none(cluster):
    script = f"""
import os
from contextlib import closing
from types import SimpleNamespace
from sayso.bulk.ray import RayCluster, RayExecutor
from sayso.util import tasks

def visible():
    return os.environ.get("CUDA_VISIBLE_DEVICES")

class Looking:
    concurrency = 1
    def load(self): self.seen = visible()
    def compute(self, item): return tasks.ready({{"seen": self.seen}})

with closing(RayExecutor(RayCluster(address={cluster.address!r}))) as executor:
    (finished,) = [each for group in executor.map(Looking(), [SimpleNamespace(key="row")]) for each in group]
    print([executor.call(visible), finished[1]["seen"]])
"""
    finished = subprocess.run([sys.executable, "-c", script], env=cluster.environment, capture_output=True, text=True)
    assert finished.stdout.splitlines()[-1:] == ["['', '']"], finished.stderr


def test_workers_share_out_the_machines():
    machines = [{"CPU": 16, "GPU": 4}, {"CPU": 8, "GPU": 1}, {"CPU": 32}, {}]
    assert RayCluster(address="auto").resources(machines) == (3, 8)
    assert RayCluster(address="auto", workers=6).resources(machines) == (6, 4)
    assert RayCluster(address="auto", gpus=1).resources(machines) == (5, 4)
    with pytest.raises(InvalidRequestError, match="no machine"):
        RayCluster(address="auto", gpus=8).resources(machines)


def test_a_cluster_that_is_not_there_is_reported_at_once(words_fit, tmp_path):
    data = write_states(tmp_path / "in.csv", STATES[:1])
    with pytest.raises(BackendError, match="cannot join"):
        label(data, None, tmp_path / "out.csv", fitted=words_fit, ray=f"127.0.0.1:{free_port()}")


def test_the_cluster_talks_only_on_loopback(cluster):
    connections = []
    for process in cluster.children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # Idle workers exit at any time.
            connections += process.net_connections()
    peers = {each.raddr.ip for each in connections if each.raddr}
    assert peers
    assert peers <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
