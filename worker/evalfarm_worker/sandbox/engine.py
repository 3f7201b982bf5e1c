"""The connection to the Docker engine, and the labels by which a farm knows its own."""

import contextlib
import socket
import struct
from collections.abc import Iterator
from typing import Any

import docker
import requests
import urllib3
from docker.errors import APIError, DockerException, NotFound

from evalfarm_schemas.errors import ConfigError
from evalfarm_schemas.trials import FaultKind
from evalfarm_worker.sandbox.base import FaultError, Stream

OWNER = "evalfarm.owner"
ROLE = "evalfarm.role"
WORKER = "evalfarm.worker"
LEASE = "evalfarm.lease"

ENGINE_ERRORS = (DockerException, requests.RequestException, urllib3.exceptions.HTTPError)
# A daemon that is busy with the disk can take minutes.
_TIMEOUT_SECONDS = 300
_REMOVAL_SECONDS = 30
_FRAME = struct.Struct("!BxxxI")


def connect(slots: int = 1) -> docker.APIClient:
    try:
        # The first request has a short timeout of its own, so that a silent engine is reported soon.
        api = docker.from_env(timeout=20, max_pool_size=4 * slots + 4).api
    except ENGINE_ERRORS as error:
        raise ConfigError(
            f"No Docker engine answers ({cause_of(error)}). Start Docker or set DOCKER_HOST, "
            "or pass `--sandbox host` to run without isolation."
        ) from None
    api.timeout = _TIMEOUT_SECONDS
    # No proxy stands before a socket, and to look for one takes a third of each request's time.
    api.trust_env = not api.base_url.startswith("http+docker://")
    return api


def cause_of(error: BaseException) -> str:
    if isinstance(error, APIError) and error.explanation:
        return str(error.explanation)
    while error.__cause__ or error.__context__:
        error = error.__cause__ or error.__context__ or error
    return str(error) or type(error).__name__


@contextlib.contextmanager
def faults() -> Iterator[None]:
    try:
        yield
    except ENGINE_ERRORS as error:
        raise FaultError(FaultKind.ENGINE, f"The Docker engine failed: {cause_of(error)}.") from error


def remove(api: docker.APIClient, container: str) -> None:
    """Returns when it has gone, whoever removed it, since its networks and volumes cannot go before."""
    with contextlib.suppress(NotFound):
        try:
            api.remove_container(container, force=True, v=True)
        except APIError as error:
            if "already in progress" not in cause_of(error):
                raise
            api.wait(container, timeout=_REMOVAL_SECONDS, condition="removed")


class Attachment:
    """A hijacked connection that carries a process's stdin, stdout and stderr."""

    def __init__(self, hijacked: Any) -> None:
        self._response = hijacked._response
        self._socket: socket.socket = getattr(hijacked, "_sock", hijacked)
        self._socket.settimeout(None)
        # Output that came with the response's head is already in this buffer, and the bare socket would skip it.
        self._reader = self._response.raw._fp.fp

    def write(self, data: bytes) -> None:
        self._socket.sendall(data)

    def frames(self) -> Iterator[tuple[Stream, bytes]]:
        with contextlib.suppress(OSError, ValueError):
            while len(head := self._reader.read(_FRAME.size)) == _FRAME.size:
                kind, size = _FRAME.unpack(head)
                yield Stream.OUT if kind == Stream.OUT else Stream.ERR, self._reader.read(size)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._response.close()
