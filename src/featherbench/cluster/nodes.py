"""What a run needs, and which of the cluster's nodes may be given one."""

import os
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from featherbench.cluster.orders import identity
from featherbench.cluster.worker import differences
from featherbench.core.errors import FeatherbenchError, note


@dataclass(frozen=True)
class Needs:
    threads: int
    gpus: int

    def __str__(self) -> str:
        return f"{self.threads} CPU(s)" + (" and a GPU" if self.gpus else "")

    def places(self, resources: dict[str, float]) -> int:
        """How many runs a node with these resources holds at once."""
        by_cpu = int(resources.get("CPU", 0)) // self.threads
        return min(by_cpu, int(resources.get("GPU", 0))) if self.gpus else by_cpu


def threads_of_a_run() -> int:
    """One by default, since separate runs use cores better than one run's threads do."""
    text = os.environ.get("OMP_NUM_THREADS", "").strip() or "1"
    if not text.isdecimal() or int(text) < 1:
        raise FeatherbenchError(
            f'OMP_NUM_THREADS is "{text}". Set it to the threads of one run, such as 1 or 4.'
        )
    return int(text)


def needs_of_a_run(device: str, threads: int) -> Needs:
    on_gpu = device == "cuda" or (device == "auto" and ray.cluster_resources().get("GPU", 0) >= 1)
    return Needs(threads, int(on_gpu))


def on_node(node_id: str) -> Any:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


class Roster:
    """The live nodes that can hold a run. Each is checked once, whenever it joins."""

    def __init__(self, needs: Needs) -> None:
        self.needs = needs
        self.places: dict[str, int] = {}
        self.refused: dict[str, str] = {}
        self.checking: dict[str, Any] = {}
        self._accepted: set[str] = set()
        self._identify = ray.remote(num_cpus=0)(identity)

    def refresh(self) -> None:
        """Notice nodes that came or went. It never waits for a check."""
        alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        fit = {key: n for key, node in alive.items() if (n := self.needs.places(node["Resources"]))}
        for key in fit.keys() - self._accepted - self.refused.keys() - self.checking.keys():
            self.checking[key] = self._identify.options(scheduling_strategy=on_node(key)).remote()
        for key, answer in list(self.checking.items()):
            if key not in alive:
                del self.checking[key]
            elif ray.wait([answer], timeout=0)[0]:
                self._judge(key, alive[key]["NodeManagerAddress"], self.checking.pop(key))
        self.places = {key: count for key, count in fit.items() if key in self._accepted}

    def _judge(self, key: str, address: str, answer: Any) -> None:
        try:
            fault = differences(ray.get(answer), identity())
        except ray.exceptions.RayError as error:
            fault = f"it cannot run featherbench ({last_line(error)})"
        if fault:
            self.refused[key] = fault
            note(f"warning: the node {key[:8]} at {address} is refused: {fault}.")
        else:
            self._accepted.add(key)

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
