"""Workers that send the farm all that real ones do for a trial with one call, and run nothing.

They share the machine with what they measure, so they are coroutines on bare sockets rather than threads on httpx.
"""

import asyncio
import base64
import contextlib
import json
import random
import secrets
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import urlsplit

import redis.asyncio
from pydantic import BaseModel

from evalfarm_schemas.api import PREFIX
from evalfarm_schemas.base import digest_of
from evalfarm_schemas.fleet import Heartbeat, HeldLease, WorkerInfo
from evalfarm_schemas.jobs import (
    AttemptReport,
    AttemptStart,
    BlockOrder,
    Claim,
    ClaimReply,
    GrantRequest,
    LedgerUpdate,
    PrepareOrder,
    Release,
    StartReply,
)
from evalfarm_schemas.ledger import LedgerLine
from evalfarm_schemas.selfcheck import Selfcheck
from evalfarm_schemas.trials import AttemptEnd, Result
from tests.support.provider import CALL_USD

_PASSED = {"stop": "completed", "verdict": {"ok": True, "detail": "ok"}, "turns": 1, "agent_seconds": 1}
_FILE_BYTES = 2000
# Enough to keep the farm busy. With all slots at once they would move in step, and results would come in waves.
_ENDING_AT_ONCE = 200

# What ends each call. The last comes out first, so that blocks end and are replaced from the start.
Calls = list[Callable[[], Awaitable[None]]]


@dataclass
class Fleet:
    """Every slot waits in its call. While `ending` is set, calls end as fast as the farm takes their results.

    A trial's files are a request, a response, a workspace and a log.
    """

    url: str
    token: str
    broker_url: str
    workers: int
    slots: int
    with_files: bool = False
    requests: int = 0
    calling: int = 0
    ending: threading.Event = field(default_factory=threading.Event)
    closing: threading.Event = field(default_factory=threading.Event)


def ledger_line(request: str | None = None, response: str | None = None) -> LedgerLine:
    call = {"seq": 1, "call": 1, "turn": 1, "dialect": "chat", "stream": True, "model": "flat", "outcome": "complete"}
    costs = {"priced": True, "tokens": {"input_uncached": 1000, "output": 100}}
    costs |= dict.fromkeys(("usd", "usd_fixed", "usd_cold"), CALL_USD)
    timing = {"started_at": datetime.now(UTC), "first_token_ms": 300, "decode_rate": 60, "duration_ms": 2000}
    files = {"request": request, "response": response}
    return LedgerLine.model_validate(call | costs | timing | files).chained_to(None)


@contextlib.contextmanager
def working(fleet: Fleet) -> Iterator[None]:
    async def work() -> None:
        calls: Calls = []
        tasks = [_end_calls(fleet, calls) for _ in range(_ENDING_AT_ONCE)]
        tasks += [_StandIn(fleet, calls).work() for _ in range(fleet.workers)]
        running = [asyncio.create_task(task) for task in (asyncio.to_thread(fleet.closing.wait), *tasks)]
        ended, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
        fleet.closing.set()
        for task in ended:
            task.result()

    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(asyncio.run, work())
        try:
            yield
        finally:
            fleet.closing.set()
            ended.result()


async def _end_calls(fleet: Fleet, calls: Calls) -> None:
    while True:
        if fleet.ending.is_set() and calls:
            await calls.pop()()
        else:
            await asyncio.sleep(0.2)


class _Farm:
    """Keeps its connections, and asks again while the farm is unavailable, as a worker does."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._address = fleet, urlsplit(fleet.url)
        self._head = f"host: farm\r\nauthorization: Bearer {fleet.token}\r\ncontent-type: application/json"
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def post(self, path: str, body: BaseModel) -> bytes:
        return await self._request("POST", path, body.model_dump_json().encode())

    async def upload(self, *files: bytes | None) -> None:
        for content in filter(None, files):
            await self._request("PUT", f"/blobs/{digest_of(content)}", content)

    def close(self) -> None:
        for _, writer in self._idle:
            writer.close()

    async def _request(self, method: str, path: str, body: bytes) -> bytes:
        request = f"{method} {PREFIX}{path} HTTP/1.1\r\n{self._head}\r\ncontent-length: {len(body)}\r\n\r\n"
        while True:
            self._fleet.requests += 1
            with contextlib.suppress(OSError, asyncio.IncompleteReadError):
                status, answer = await self._exchange(request.encode() + body)
                if status < 300:
                    return answer
                if status != 503:
                    raise RuntimeError(f"{method} {path} was answered with {status}: {answer!r}")
            await asyncio.sleep(0.5)

    async def _exchange(self, request: bytes) -> tuple[int, bytes]:
        host, port = self._address.hostname, self._address.port
        reader, writer = self._idle.pop() if self._idle else await asyncio.open_connection(host, port)
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        answer = await reader.readexactly(int(head.partition(b"content-length:")[2].partition(b"\r")[0] or 0))
        self._idle.append((reader, writer))
        return int(head.split()[1]), answer


class _StandIn:
    def __init__(self, fleet: Fleet, calls: Calls) -> None:
        name = secrets.token_hex(6)
        abilities = {"pool": "default", "sandbox": "docker", "providers": ["local"], "agents": ["command"]}
        known = {"id": name, "name": name, "version": "0", "slots": fleet.slots}
        self._info = WorkerInfo.model_validate(known | abilities)
        self._fleet, self._farm, self._calls = fleet, _Farm(fleet), calls
        self._free = asyncio.Semaphore(fleet.slots)
        self._held: dict[str, HeldLease] = {}

    async def work(self) -> None:
        with contextlib.closing(self._farm):
            await self._beat()
            async with redis.asyncio.from_url(self._fleet.broker_url) as broker, asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep_beating())
                while await self._free.acquire():
                    if message := await broker.brpop([self._info.queue], 1):
                        (job_id,), *_ = json.loads(base64.b64decode(json.loads(message[1])["body"]))
                        tasks.create_task(self._run(job_id)).add_done_callback(lambda _: self._free.release())
                    else:
                        self._free.release()

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(self._info.beat_seconds)
            await self._beat()

    async def _beat(self) -> None:
        await self._farm.post("/heartbeats", Heartbeat(worker=self._info, leases=[*self._held.values()]))

    async def _run(self, job_id: str) -> None:
        key = secrets.token_hex(16)
        reply = await self._farm.post(f"/jobs/{job_id}/claim", Claim(key=key, worker_id=self._info.id))
        if assignment := ClaimReply.model_validate_json(reply).assignment:
            self._held[key] = HeldLease(job_id=job_id, key=key)
            order = assignment.order
            for trial in order.trials if isinstance(order, BlockOrder) else ():
                if not await self._attempt(job_id, key, trial.order):
                    break
            checks = {case.digest: Selfcheck() for case in order.cases} if isinstance(order, PrepareOrder) else None
            await self._farm.post(f"/jobs/{job_id}/release", Release(key=key, cases=checks))
            del self._held[key]

    async def _attempt(self, job_id: str, key: str, order: int) -> bool:
        farm, path = self._farm, f"/attempts/{secrets.token_hex(12)}"
        reply = await farm.post(f"{path}/start", AttemptStart(key=key, job_id=job_id, order=order))
        if not StartReply.model_validate_json(reply).go:
            return False
        await farm.post(f"{path}/grants", GrantRequest(key=key, call=1, estimate_usd=0.01))
        ended = asyncio.Event()

        async def end_call() -> None:
            self._fleet.calling -= 1
            await self._report(path, key)
            ended.set()

        self._fleet.calling += 1
        self._calls.append(end_call)
        return await ended.wait()

    async def _report(self, path: str, key: str) -> None:
        farm = self._farm
        files = [random.randbytes(_FILE_BYTES) if self._fleet.with_files else None for _ in range(4)]
        request, response, workspace, log = (digest_of(content) if content else None for content in files)
        line = ledger_line(request, response)
        await farm.post(f"{path}/ledger", LedgerUpdate(key=key, lines=[line]))
        await farm.upload(*files)
        result = Result.model_validate(_PASSED | {"workspace": workspace})
        end = AttemptEnd(outcome=result, ledger_head=line.hash, agent_log=log)
        await farm.post(f"{path}/end", AttemptReport(key=key, end=end))
