"""The workers that the farm knows."""

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache

import sqlalchemy as sa
from sqlmodel import col, func, select

from evalfarm_scheduler.policy import Policy
from evalfarm_schemas.errors import ForbiddenError
from evalfarm_schemas.fleet import WorkerInfo, WorkerState, WorkerStatus
from evalfarm_store.database import Transaction, as_datetime, insert
from evalfarm_store.tables import Job, JobState, Worker

_LISTED_SECONDS = 3600
# A worker mostly says the same with each beat.
_parsed = lru_cache(512)(WorkerInfo.model_validate_json)


def note_seen(transaction: Transaction, heard: Iterable[tuple[WorkerInfo, str]]) -> None:
    """Each with the id of the token that it came with."""
    latest: dict[str, dict[str, object]] = {}
    for info, token_id in heard:
        if info.id in latest and latest[info.id]["token_id"] != token_id:
            raise _stranger(info.id)
        seen = {"token_id": token_id, "info": info.model_dump_json(), "seen_at": transaction.now()}
        latest[info.id] = {"id": info.id} | seen
    rows = [latest[worker_id] for worker_id in sorted(latest)]
    if strangers := latest.keys() - set(transaction.connection().scalars(_joining(transaction.dialect), rows)):
        raise _stranger(min(strangers))


def own(transaction: Transaction, asked: Sequence[tuple[str, str]]) -> list[WorkerInfo]:
    """For each worker's id and the id of the token that it came with."""
    known = transaction.rows(Worker, (worker_id for worker_id, _ in asked))
    for worker_id, token_id in asked:
        if worker_id not in known or known[worker_id].token_id != token_id:
            raise _stranger(worker_id)
    return [info_of(known[worker_id]) for worker_id, _ in asked]


def info_of(worker: Worker) -> WorkerInfo:
    return _parsed(worker.info)


def name_of(transaction: Transaction, worker_id: str | None) -> str:
    return info_of(transaction.get_one(Worker, worker_id)).name


def present(transaction: Transaction, policy: Policy) -> list[WorkerInfo]:
    """Those that this process schedules onto and has lately heard from."""
    # An embedded worker is in this very process, so its silence means only that the machine slept or is busy.
    heard = Worker.seen_at >= transaction.now() - policy.worker_silence_seconds
    query = select(Worker).where(Worker.id == policy.holder if policy.holder else heard)
    workers = [info_of(worker) for worker in transaction.exec(query.order_by(col(Worker.id)))]
    return [w for w in workers if w.embedded == bool(policy.holder) and w.state is not WorkerState.GONE]


def listing(
    transaction: Transaction, policy: Policy, *, after: str = "", limit: int | None = None
) -> list[WorkerStatus]:
    """Those seen in the last hour, by id. A silent one shows as gone."""
    now = transaction.now()
    leased = select(Job.worker_id, func.count()).where(Job.state == JobState.LEASED).group_by(col(Job.worker_id))
    busy = dict(transaction.exec(leased).all())
    query = select(Worker).where(Worker.seen_at >= now - _LISTED_SECONDS, Worker.id > after)
    listed = []
    for worker in transaction.exec(query.order_by(col(Worker.id)).limit(limit)):
        fields = info_of(worker).model_dump()
        if now - worker.seen_at > policy.worker_silence_seconds:
            fields["state"] = WorkerState.GONE
        listed.append(WorkerStatus(**fields, busy=busy.get(worker.id, 0), seen_at=as_datetime(worker.seen_at)))
    return listed


@cache
def _joining(dialect: str) -> sa.Executable:
    new = insert(dialect, Worker)
    news, ours = {"info": new.excluded.info, "seen_at": new.excluded.seen_at}, new.excluded.token_id == Worker.token_id
    return new.on_conflict_do_update(index_elements=["id"], set_=news, where=ours).returning(col(Worker.id))


def _stranger(worker_id: str) -> ForbiddenError:
    return ForbiddenError(f"No worker {worker_id} has joined with this token.")
