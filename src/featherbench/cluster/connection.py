"""Starting a private Ray cluster on this machine, or joining one that exists."""

import logging
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import ray
from ray._private import accelerators, node, ray_constants

from featherbench.core.errors import FeatherbenchError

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
def _ray_setting(owner: object, name: str, value: object) -> Iterator[None]:
    """Change what Ray has no option for. A name that Ray has dropped raises, before it starts."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def loopback_only() -> Iterator[None]:
    """Keep the Ray processes that start in this block from listening or calling outwards."""
    # Ray's switch for single-machine use. Despite its name it works on Linux too, where Ray would
    # otherwise probe for this machine's outward address and listen on every interface.
    environment = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        _environment(environment),
        _ray_setting(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and usage statistics off, this server starts and asks cloud
        # metadata addresses where it is. Ray has no option for that, and we need none of it.
        _ray_setting(node.Node, "start_api_server", _skip_api_server),
    ):
        yield


def _skip_api_server(self: Any, **_: object) -> None:
    self._webui_url = None


def no_other_accelerators() -> dict[str, float]:
    """Counts of zero, which stop Ray from detecting hardware. For TPUs it would ask a server."""
    return {name: 0 for name in accelerators.get_all_accelerator_resource_names() if name != "GPU"}


@contextmanager
def local_cluster(cpus: int, gpus: int) -> Iterator[None]:
    resources = no_other_accelerators()
    with (
        loopback_only(),
        # A token for this cluster alone. Ray would otherwise write one to the user's home.
        _environment({"RAY_AUTH_TOKEN": secrets.token_hex(32)}),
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
    with _ray_setting(ray_constants, "ENABLE_RAY_CLUSTER", outward), _session(address):
        yield


@contextmanager
def _session(address: str, **options: Any) -> Iterator[None]:
    try:
        try:
            # Under `uv run`, Ray's hook would upload the whole study to every node.
            with _ray_setting(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False):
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
