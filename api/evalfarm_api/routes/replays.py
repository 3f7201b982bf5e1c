"""Replaying and rerunning a run, and the recordings that a worker needs for either."""

import logging
from typing import Annotated

from fastapi import Header, Path, Response
from fastapi.responses import StreamingResponse

from evalfarm_api.guard import BINARY, TheCaller, ThePlane, router
from evalfarm_scheduler import holding, playback, replays, reruns, runs
from evalfarm_schemas.access import Role
from evalfarm_schemas.base import Id
from evalfarm_schemas.jobs import Leased
from evalfarm_schemas.replay import RecordedPart, Recording, ReplayRequest, RerunRequest
from evalfarm_schemas.runs import RunStatus
from evalfarm_store import gc

log = logging.getLogger(__name__)

_steering = router("runs", Role.SUBMIT)
_working = router("work", Role.WORKER)
ROUTERS = (_steering, _working)

_Key = Annotated[str | None, Header(pattern=r"^[!-~]{1,200}$")]


@_steering.post("/runs/{run_id}/replay", status_code=201)
def replay_run(
    run_id: Id, wish: ReplayRequest, plane: ThePlane, caller: TheCaller, idempotency_key: _Key = None
) -> RunStatus:
    """Registers a new run, whose calls are answered from this one's recordings."""
    with plane.database.write() as transaction:
        gc.hold_off(transaction)
        status = runs.status(transaction, replays.register(transaction, plane.policy, run_id, wish, idempotency_key))
    plane.changed.set()
    log.info("Replay submitted", extra={"run_id": status.run_id, "token_id": caller.token_id})
    return status


@_steering.post("/runs/{run_id}/rerun")
def rerun_scenario(
    run_id: Id, wish: RerunRequest, plane: ThePlane, caller: TheCaller, idempotency_key: _Key = None
) -> RunStatus:
    """Adds fresh trials of one scenario to a finished run, which runs again until they are in."""
    with plane.database.write() as transaction:
        gc.hold_off(transaction)
        status = runs.status(transaction, reruns.add(transaction, plane.policy, run_id, wish, idempotency_key))
    plane.changed.set()
    log.info("Rerun added", extra={"run_id": status.run_id, "max_usd": status.max_usd, "token_id": caller.token_id})
    return status


@_working.post("/attempts/{attempt_id}/recording")
def get_recording(attempt_id: Id, leased: Leased, plane: ThePlane) -> Recording:
    """The one that this attempt replays, for as long as it runs."""
    with plane.database.read() as transaction:
        return playback.recording(transaction, holding.own(transaction, attempt_id, leased.key, lock=False))


@_working.post(
    "/attempts/{attempt_id}/recording/{seq}/{part}", response_class=Response, responses={200: {"content": BINARY}}
)
def get_recorded_blob(
    attempt_id: Id, seq: Annotated[int, Path(ge=1, le=10**9)], part: RecordedPart, leased: Leased, plane: ThePlane
) -> Response:
    with plane.database.read() as transaction:
        attempt = holding.own(transaction, attempt_id, leased.key, lock=False)
        digest = playback.recorded_blob(transaction, attempt, seq, part)
    return StreamingResponse(plane.blobs.get(digest), media_type="application/octet-stream")
