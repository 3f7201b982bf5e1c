"""What workers call. Each request can be repeated without harm."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import TypeVar

from fastapi import Request

from evalfarm_api import lanes
from evalfarm_api.guard import TheCaller, ThePlane, router
from evalfarm_api.paging import Limit, NameCursor, page
from evalfarm_api.plane import Plane
from evalfarm_scheduler import attempts, budget, fleet, leases, reconciler, together
from evalfarm_schemas.access import Role
from evalfarm_schemas.api import Page
from evalfarm_schemas.base import Id
from evalfarm_schemas.fleet import FarmInfo, Heartbeat, HeartbeatReply, Ownership, WorkerStatus
from evalfarm_schemas.jobs import (
    AttemptReport,
    AttemptStart,
    Claim,
    ClaimReply,
    GrantReply,
    GrantRequest,
    LedgerUpdate,
    Release,
    StartReply,
)
from evalfarm_store.database import OutOfTurnError
from evalfarm_store.schema import farm_id

Asked = TypeVar("Asked")
Answer = TypeVar("Answer")

_anyone = router("farm", *Role)
_reading = router("farm", Role.READ)
_working = router("work", Role.WORKER)
ROUTERS = (_anyone, _reading, _working)


def _served(step: together.Step[Asked, Answer], road: lanes.Road) -> Callable[[Request, Asked], Awaitable[Answer]]:
    def as_group(plane: Plane, requests: list[Asked]) -> Sequence[Answer]:
        return together.as_group(plane.database, plane.policy, step, requests)

    def alone(plane: Plane, asked: Asked) -> Answer:
        return together.alone(plane.database, plane.policy, step, asked)

    convoy = lanes.Convoy(as_group, road.groups)

    async def serve(request: Request, asked: Asked) -> Answer:
        with suppress(OutOfTurnError):
            return await convoy(request.app.state.plane, asked)
        return await road.singles(alone)(request.app.state.plane, asked)

    return serve


_renew = _served(leases.renew, lanes.HEARTBEATS)
_claim = _served(leases.claim, lanes.JOBS)
_release = _served(leases.release, lanes.JOBS)
_start = _served(attempts.start, lanes.JOBS)
_grant = _served(budget.grant, lanes.GRANTS)
_book = _served(budget.book, lanes.JOBS)
_end = _served(attempts.end, lanes.JOBS)


@_anyone.get("/farm")
def get_farm(plane: ThePlane, caller: TheCaller) -> FarmInfo:
    return FarmInfo(farm_id=farm_id(plane.database), version=version("evalfarm"), role=caller.role)


@_reading.get("/workers")
def list_workers(plane: ThePlane, cursor: NameCursor = "", limit: Limit = 1000) -> Page[WorkerStatus]:
    """Those seen in the last hour."""
    with plane.database.read() as transaction:
        return page(fleet.listing(transaction, plane.policy, after=cursor, limit=limit + 1), limit, lambda w: w.id)


@_working.post("/heartbeats")
async def beat(heartbeat: Heartbeat, request: Request) -> HeartbeatReply:
    """Joins or stays in the fleet, and renews leases."""
    return await _renew(request, (heartbeat, request.state.caller.token_id))


@_working.post("/orphans")
def find_orphans(asked: Ownership, plane: ThePlane) -> Ownership:
    """Those of these workers and leases that are dead."""
    with plane.database.read() as transaction:
        return reconciler.dead_among(transaction, plane.policy, asked)


@_working.post("/jobs/{job_id}/claim")
async def claim_job(job_id: Id, claim: Claim, request: Request) -> ClaimReply:
    return ClaimReply(assignment=await _claim(request, leases.Claiming(job_id, claim, request.state.caller.token_id)))


@_working.post("/jobs/{job_id}/release", status_code=204)
async def release_job(job_id: Id, release: Release, request: Request) -> None:
    plane: Plane = request.app.state.plane
    if await _release(request, (job_id, release)):
        plane.all_in.set()
    plane.changed.set()


@_working.post("/attempts/{attempt_id}/start")
async def start_attempt(attempt_id: Id, start: AttemptStart, request: Request) -> StartReply:
    return await _start(request, (attempt_id, start))


@_working.post("/attempts/{attempt_id}/grants")
async def request_grant(attempt_id: Id, wanted: GrantRequest, request: Request) -> GrantReply:
    return GrantReply(grant=await _grant(request, (attempt_id, wanted)))


@_working.post("/attempts/{attempt_id}/ledger", status_code=204)
async def book_calls(attempt_id: Id, update: LedgerUpdate, request: Request) -> None:
    """Accepted even after the lease is lost, since the money was spent."""
    await _book(request, (attempt_id, update))


@_working.post("/attempts/{attempt_id}/end", status_code=204)
async def end_attempt(attempt_id: Id, report: AttemptReport, request: Request) -> None:
    """Has no effect on the trial once the lease is lost."""
    await _end(request, (attempt_id, report))
