"""Real Ray nodes on loopback. Run as a script, this is one of them."""

import ipaddress
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

READY = "The node is ready."
PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]


def can_hide_folders():
    probe = [*PRIVATE_MOUNTS, "mount", "-t", "tmpfs", "none", tempfile.gettempdir()]
    return shutil.which("unshare") and subprocess.run(probe, capture_output=True).returncode == 0


def family(pid):
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        return [parent, *parent.children(recursive=True)]
    return []


def kill_family(pid):
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def addresses(pid):
    """The (state, ip) at which a process and its descendants listen, or to which they connect."""
    found = set()
    for process in family(pid):
        with suppress(psutil.Error):
            for link in process.net_connections():
                if link.status == psutil.CONN_LISTEN or link.raddr:
                    found.add((link.status, (link.raddr or link.laddr).ip))
    return found


def outward(found):
    return {
        ip for _, ip in found if not ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback
    }


class Cluster:
    def __init__(self, folder, hidden):
        self.folder, self.hidden, self.nodes = folder, hidden, []
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"

    def add_node(self, cpus=1, **environment):
        """Start a node that sees an empty folder in place of `hidden`. The first is the head."""
        home = self.folder / str(len(self.nodes))
        home.mkdir()
        options = {"num_cpus": cpus, "temp_dir": str(home)} | (
            {"gcs_address": self.address} if self.nodes else {"gcs_server_port": self.port}
        )
        command = [
            *(*PRIVATE_MOUNTS, "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', self.hidden),
            *(sys.executable, __file__, json.dumps(options)),
        ]
        log = home / "start.log"
        with log.open("w") as file:
            environment = os.environ | environment
            node = subprocess.Popen(command, cwd=home, env=environment, stdout=file, stderr=file)
        self.nodes.append(node)
        while READY not in log.read_text():
            assert node.poll() is None, log.read_text()
            time.sleep(0.2)
        return node


@contextmanager
def cluster_without(hidden):
    # Not pytest's folder, whose path is too long for Ray's sockets.
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="ray", dir="/tmp")), hidden)
    try:
        yield cluster
    finally:
        for node in cluster.nodes:
            if node.poll() is None:
                kill_family(node.pid)
            node.wait()
        shutil.rmtree(cluster.folder, ignore_errors=True)


def serve(options):
    """Be one node, made as `ray.cluster_utils` makes the nodes of a cluster on one machine."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    from featherbench.cluster.nodes import loopback_only, no_other_accelerators

    with loopback_only():
        params = RayParams(
            num_gpus=0,
            resources=no_other_accelerators(),
            object_store_memory=150 * 2**20,
            min_worker_port=0,
            max_worker_port=0,
            dashboard_agent_listen_port=0,
            include_dashboard=False,
            no_monitor=True,
            **options,
        )
        Node(params, head="gcs_address" not in options)
        print(READY, flush=True)
        signal.pause()


if __name__ == "__main__":
    serve(json.loads(sys.argv[1]))
