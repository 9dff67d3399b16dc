"""What a run needs, and which of the cluster's nodes may be given one."""

import os
import time
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from featherbench.cluster.orders import identity
from featherbench.cluster.worker import differences
from featherbench.core.errors import FeatherbenchError, note
from featherbench.core.gpus import has_apple_gpu

# Nodes that were started together join within moments of each other.
_SETTLED_SECONDS = 3
_FIRST_NODE_SECONDS = 120


@dataclass(frozen=True)
class Needs:
    threads: int
    gpus: int
    may_use_mps: bool = False

    def __str__(self) -> str:
        return f"{self.threads} CPU(s)" + (" and a GPU" if self.gpus else "")

    def places(self, resources: dict[str, float], has_mps: bool = False) -> int:
        """How many runs a node holds at once. Ray does not count a Mac's GPU, so we do."""
        by_cpu = int(resources.get("CPU", 0)) // self.threads
        if has_mps and self.may_use_mps:
            return min(by_cpu, 1)
        return min(by_cpu, int(resources.get("GPU", 0))) if self.gpus else by_cpu


def threads_of_a_run() -> int:
    """One by default, since separate runs use cores better than one run's threads do."""
    text = os.environ.get("OMP_NUM_THREADS", "").strip() or "1"
    if not text.isdecimal() or int(text) < 1:
        raise FeatherbenchError(
            f'OMP_NUM_THREADS is "{text}". Set it to the threads of one run, such as 1 or 4.'
        )
    return int(text)


def needs_of_a_run(device: str, threads: int, *, still_joining: bool) -> Needs:
    """Under ``auto`` the nodes decide, so those of a cluster that we did not start are awaited."""
    nodes = _settled_nodes() if still_joining and device == "auto" else _live_nodes()
    on_gpu = device == "cuda" or (device == "auto" and any(node.get("GPU") for node in nodes))
    return Needs(threads, int(on_gpu), may_use_mps=device in ("auto", "mps"))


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

    def __init__(self, needs: Needs) -> None:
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
