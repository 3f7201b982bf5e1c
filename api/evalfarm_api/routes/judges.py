"""Judging a run, labelling its trials, and the cached answers that a judge's worker asks for."""

import logging
from typing import Annotated

from fastapi import Header

from evalfarm_api.guard import TheCaller, ThePlane, router
from evalfarm_api.judgings import attach
from evalfarm_api.paging import Limit, NumberCursor, page
from evalfarm_scheduler import holding, judging, labelling, runs
from evalfarm_schemas.access import Role
from evalfarm_schemas.api import Page
from evalfarm_schemas.base import Id
from evalfarm_schemas.jobs import RecallRequest
from evalfarm_schemas.judges import JudgeRequest, JudgingPlan, Recall
from evalfarm_schemas.labels import Label, LabelRequest, Offer
from evalfarm_schemas.runs import RunStatus
from evalfarm_store import gc, judgings
from evalfarm_store.tables import Token

log = logging.getLogger(__name__)

_steering = router("judges", Role.SUBMIT)
_reading = router("judges", Role.READ)
_working = router("work", Role.WORKER)
ROUTERS = (_steering, _reading, _working)


@_steering.post("/runs/{run_id}/judge", status_code=201)
def judge_run(
    run_id: Id,
    wish: JudgeRequest,
    plane: ThePlane,
    caller: TheCaller,
    idempotency_key: Annotated[str | None, Header(pattern=r"^[!-~]{1,200}$")] = None,
) -> RunStatus:
    """Registers a run that puts this one's work before judges. When that stops, this one's report has their word."""
    # So that it finds the answers and anchors of those that have just ended.
    attach(plane)
    with plane.database.write() as transaction:
        gc.hold_off(transaction)
        status = runs.status(transaction, judging.register(transaction, plane.policy, run_id, wish, idempotency_key))
    plane.changed.set()
    facts = {"run_id": status.run_id, "max_usd": status.max_usd, "token_id": caller.token_id}
    log.info("Judging submitted", extra=facts)
    return status


@_steering.post("/runs/{run_id}/judge/plan")
def plan_judging(run_id: Id, wish: JudgeRequest, plane: ThePlane) -> JudgingPlan:
    """What that judging would ask, or why it would be refused. It starts nothing."""
    with plane.database.read(snapshot=True) as transaction:
        return judging.estimate(transaction, plane.policy, run_id, wish)


@_steering.post("/runs/{run_id}/labels", status_code=201)
def add_label(run_id: Id, wish: LabelRequest, plane: ThePlane, caller: TheCaller) -> Label:
    """Records a person's verdict on a trial or a pair. The run is sealed again when its receipt is next asked for."""
    with plane.database.write() as transaction:
        token = transaction.get(Token, caller.token_id)
        return labelling.add(transaction, run_id, wish, token.name if token else caller.token_id)


@_reading.get("/runs/{run_id}/labels")
def list_labels(run_id: Id, plane: ThePlane, cursor: NumberCursor = 0, limit: Limit = 1000) -> Page[Label]:
    """Oldest first."""
    with plane.database.read() as transaction:
        found = judgings.labels(transaction, runs.find(transaction, run_id).id, after=cursor, limit=limit + 1)
    return page(found, limit, lambda label: label.number)


@_reading.get("/runs/{run_id}/labels/next")
def offer_label(run_id: Id, plane: ThePlane, pairs: bool = False) -> Offer:
    """The trial, or the pair, that is next in a random order. Only labels given in that order calibrate a judge."""
    with plane.database.read(snapshot=True) as transaction:
        return labelling.offer(transaction, runs.find(transaction, run_id), pairs=pairs)


@_working.post("/attempts/{attempt_id}/recall")
def recall_answers(attempt_id: Id, wanted: RecallRequest, plane: ThePlane) -> Recall:
    with plane.database.read() as transaction:
        holding.own(transaction, attempt_id, wanted.key, lock=False)
        return Recall(answers=judgings.recall(transaction, wanted.questions))
