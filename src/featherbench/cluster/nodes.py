"""Starting or joining a Ray cluster, and which of its nodes can take a run."""

import logging
import os
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray._private import accelerators, node, ray_constants
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from featherbench.cluster.tasks import differences, identity
from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.system import has_apple_gpu

_CONNECT_SECONDS = 5
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")


def check_address(address: str) -> None:
    """Refuse at once an address that Ray would spend minutes retrying."""
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not (host and port) or parts.netloc != address:
        raise FeatherbenchError(
            f'--address: "{address}" is not HOST:PORT or auto. Give the address that '
            "`ray start --head` printed, such as 10.0.0.1:6379."
        )
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise FeatherbenchError(
            f"--address: nothing answers at {address} ({error}). Start the cluster with "
            "`ray start --head`, or leave --address out to train on this machine."
        ) from None


@contextmanager
def loopback_only() -> Iterator[None]:
    """Keep the Ray processes that start in this block from listening or calling outwards."""
    # Ray's switch for single-machine use. Despite its name it works on Linux too, where Ray would
    # otherwise probe for this machine's outward address and listen on every interface.
    environment = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        patch.dict(os.environ, environment),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage statistics off, this server starts and asks cloud
        # metadata addresses where it is. Ray has no option for that, and we need none of it.
        patch.object(node.Node, "start_api_server", _skip_api_server),
    ):
        yield


def _skip_api_server(self: Any, **_: object) -> None:
    self._webui_url = None


def no_other_accelerators() -> dict[str, float]:
    """Return accelerator counts of zero, which stop Ray from detecting hardware.

    For TPUs it would ask a server.
    """
    return {name: 0 for name in accelerators.get_all_accelerator_resource_names() if name != "GPU"}


@contextmanager
def local_cluster(cpus: int, gpus: int) -> Iterator[None]:
    resources = no_other_accelerators()
    with (
        loopback_only(),
        # A token for this cluster alone. Ray would otherwise write one to the user's home.
        patch.dict(os.environ, {"RAY_AUTH_TOKEN": secrets.token_hex(32)}),
        _session(
            "local", num_cpus=cpus, num_gpus=gpus, resources=resources, include_dashboard=False
        ),
    ):
        yield


@contextmanager
def existing_cluster(address: str) -> Iterator[None]:
    # Ray would swap a loopback address for the outward one, where such a cluster may not listen.
    outward = ray_constants.ENABLE_RAY_CLUSTER and (
        urlsplit(f"//{address}").hostname not in _LOOPBACK_NAMES
    )
    with patch.object(ray_constants, "ENABLE_RAY_CLUSTER", outward), _session(address):
        yield


@contextmanager
def _session(address: str, **options: Any) -> Iterator[None]:
    try:
        try:
            # Under `uv run`, Ray's hook would upload the whole study to every node.
            with patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False):
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            advice = (
                "`dvc repro` trains without it."
                if address == "local"
                else "This machine must be one of its nodes, with the same Ray and Python: join "
                f"it with `ray start --address={address} --num-cpus=0 --num-gpus=0`."
            )
            raise FeatherbenchError(
                f"The Ray cluster ({address}) cannot be used: {error.__cause__ or error}\n{advice}"
            ) from None
        yield
    finally:
        ray.shutdown()


# Nodes that were started together join within moments of each other.
_SETTLED_SECONDS = 3
_FIRST_NODE_SECONDS = 120


@dataclass(frozen=True)
class NodeNeeds:
    threads: int
    gpus: int
    may_use_mps: bool = False

    def __str__(self) -> str:
        return f"{self.threads} CPU(s)" + (" and a GPU" if self.gpus else "")

    def places(self, resources: dict[str, float], has_mps: bool = False) -> int:
        """Count the runs that a node holds at once. Ray does not count a Mac's GPU, so we do."""
        by_cpu = int(resources.get("CPU", 0)) // self.threads
        if has_mps and self.may_use_mps:
            return min(by_cpu, 1)
        return min(by_cpu, int(resources.get("GPU", 0))) if self.gpus else by_cpu


def threads_of_a_run() -> int:
    """Return the number of threads for a run.

    It is one by default, since separate runs use cores better than one run's threads do.
    """
    text = os.environ.get("OMP_NUM_THREADS", "").strip() or "1"
    if not text.isdecimal() or int(text) < 1:
        raise FeatherbenchError(
            f'OMP_NUM_THREADS is "{text}". Set it to the threads of one run, such as 1 or 4.'
        )
    return int(text)


def needs_of_a_run(device: str, threads: int, *, still_joining: bool) -> NodeNeeds:
    """Return what a run needs of a node.

    Under ``auto`` the nodes decide, so those of a cluster that we did not start are awaited.
    """
    nodes = _settled_nodes() if still_joining and device == "auto" else _live_nodes()
    on_gpu = device == "cuda" or (device == "auto" and any(node.get("GPU") for node in nodes))
    return NodeNeeds(threads, int(on_gpu), may_use_mps=device in ("auto", "mps"))


def _live_nodes() -> list[dict[str, float]]:
    # The table of nodes is whole at once, where `cluster_resources` fills in as they report.
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _settled_nodes() -> list[dict[str, float]]:
    """Wait until a node offers CPUs, and no other has joined for a moment."""
    deadline, nodes = time.monotonic() + _FIRST_NODE_SECONDS, _live_nodes()
    if not any(node.get("CPU") for node in nodes):
        note("Waiting for a node with CPUs to join the cluster.")
    while time.monotonic() < deadline:
        time.sleep(_SETTLED_SECONDS)
        before, nodes = nodes, _live_nodes()
        if len(nodes) == len(before) and any(node.get("CPU") for node in nodes):
            break
    return nodes


def on_node(node_id: str) -> Any:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def _describe_node() -> tuple[dict[str, str], bool]:
    return identity(), has_apple_gpu()


class Roster:
    """The live nodes that can hold a run. Each is checked once, whenever it joins."""

    def __init__(self, needs: NodeNeeds) -> None:
        self.needs = needs
        self.places: dict[str, int] = {}
        self.refused: dict[str, str] = {}
        self.checking: dict[str, Any] = {}
        self._has_mps: dict[str, bool] = {}  # For each node that was accepted.
        self._identify = ray.remote(num_cpus=0)(_describe_node)

    def refresh(self) -> None:
        """Notice nodes that came or went. It never waits for a check."""
        alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        fit = {key: n for key, node in alive.items() if (n := self.needs.places(node["Resources"]))}
        for key in fit.keys() - self._has_mps.keys() - self.refused.keys() - self.checking.keys():
            self.checking[key] = self._identify.options(scheduling_strategy=on_node(key)).remote()
        for key, answer in list(self.checking.items()):
            if key not in alive:
                del self.checking[key]
            elif ray.wait([answer], timeout=0)[0]:
                self._judge(key, alive[key]["NodeManagerAddress"], self.checking.pop(key))
        self.places = {
            key: self.needs.places(alive[key]["Resources"], self._has_mps[key])
            for key in fit
            if key in self._has_mps
        }

    def _judge(self, key: str, address: str, answer: Any) -> None:
        try:
            theirs, has_mps = ray.get(answer)
            fault = differences(theirs, identity())
        except ray.exceptions.RayError as error:
            fault = f"it cannot run featherbench ({last_line(error)})"
        if fault:
            self.refused[key] = fault
            note(f"warning: the node {key[:8]} at {address} is refused: {fault}.")
        else:
            self._has_mps[key] = has_mps

    def why_empty(self) -> str:
        if self.refused:
            return (
                f"the nodes were refused: {'; '.join(sorted(set(self.refused.values())))}. "
                "Install the same featherbench and libraries on them as here."
            )
        return (
            f"no live node has the {self.needs} that a run needs. Add one, or change "
            "OMP_NUM_THREADS or compute.device."
        )


def last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2]
