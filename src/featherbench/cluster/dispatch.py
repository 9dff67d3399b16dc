"""Handing orders to nodes in their given sequence, and trying again when a worker is lost."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import ray

from featherbench.cluster.nodes import Needs, Roster, last_line, on_node
from featherbench.cluster.orders import Order
from featherbench.cluster.worker import Mailbox, fill
from featherbench.core.errors import FeatherbenchError, note
from featherbench.training.job import Job

TRIES = 4
_POLL_SECONDS = 0.2
# How long a cluster that has lost its last node is given to replace it.
_GRACE_SECONDS = 120


@dataclass(frozen=True)
class _Attempt:
    order: Order
    number: int = 1
    node: str = ""


def dispatch(
    orders: list[Order], needs: Needs, home: Path | None, say: Callable[[str], None]
) -> Iterator[tuple[Job, dict[str, bytes] | str]]:
    """Yield each job as it ends, with its files or the reason that it failed.

    Runs are placed here and not by Ray, which promises no sequence and would use refused nodes.
    """
    roster = Roster(needs)
    here = on_node(ray.get_runtime_context().get_node_id())
    restarting = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)
    mailbox = cast(Any, restarting(Mailbox)).options(scheduling_strategy=here).remote()
    task = ray.remote(num_cpus=needs.threads, num_gpus=needs.gpus, max_retries=0)(fill)
    waiting = deque(_Attempt(order) for order in orders)
    running: dict[Any, _Attempt] = {}
    patient_until = 0.0

    while waiting or running:
        roster.refresh()
        free = Counter(roster.places) - Counter(attempt.node for attempt in running.values())
        while waiting and free:
            attempt = waiting.popleft()
            # The node that a run was lost on still has its saved state.
            node = attempt.node if attempt.node in free else free.most_common(1)[0][0]
            free -= Counter([node])
            placed = task.options(scheduling_strategy=on_node(node))
            result = placed.remote(attempt.order, needs.threads, home, mailbox)
            running[result] = replace(attempt, node=node)
        if not running:
            if not roster.checking and time.monotonic() > patient_until:
                raise FeatherbenchError(roster.why_empty())
            time.sleep(_POLL_SECONDS)
            continue

        ray.wait(list(running), timeout=_POLL_SECONDS)
        ended = ray.wait(list(running), num_returns=len(running), timeout=0)[0]
        patient_until = time.monotonic() + _GRACE_SECONDS
        for line, notes in ray.get(mailbox.collect.remote()):
            for text in notes:
                note(text)
            say(line)
        for result in ended:
            attempt = running.pop(result)
            job = attempt.order.job
            try:
                outcome = ray.get(result)
            except ray.exceptions.RayError as error:
                if attempt.number < TRIES:
                    note(f"{job.key}: its worker was lost ({type(error).__name__}); trying again.")
                    waiting.appendleft(replace(attempt, number=attempt.number + 1))
                    _await_verdict(attempt.node)
                    continue
                outcome = f"its worker was lost {TRIES} times: {last_line(error)}"
            yield job, outcome


def _await_verdict(node: str) -> None:
    """Wait until a node answers or is declared dead, lest a dying one use up a run's tries."""
    ping = ray.remote(num_cpus=0, max_retries=-1, scheduling_strategy=on_node(node))(lambda: None)
    ray.wait([ping.remote()], timeout=_GRACE_SECONDS)
