"""Claiming, renewing and releasing a job's lease."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy import bindparam
from sqlmodel import col, select, update

from evalfarm_scheduler import (
    attempts,
    faults,
    fleet,
    holding,
    orders,
    placement,
    playback,
    preflight,
    preparation,
    regrades,
    runs,
    stopping,
)
from evalfarm_scheduler.holding import Held
from evalfarm_scheduler.policy import Policy
from evalfarm_schemas.fleet import Heartbeat, HeartbeatReply, WorkerInfo, WorkerState
from evalfarm_schemas.jobs import (
    Assignment,
    Claim,
    JobKind,
    Release,
)
from evalfarm_schemas.runs import ACTIVE_STATES, RunState
from evalfarm_schemas.scenario import Prepared
from evalfarm_schemas.selfcheck import Rigour, Selfcheck
from evalfarm_schemas.trials import Fault, FaultKind
from evalfarm_store.database import Transaction
from evalfarm_store.evidence import registration
from evalfarm_store.expressions import among
from evalfarm_store.tables import Blob, Job, JobState, Run

_NO_END = Fault(kind=FaultKind.WORKER_ERROR, message="The worker gave the job back without ending it.")
_NO_CHECK = Fault(kind=FaultKind.WORKER_ERROR, message="The worker set a scenario up without its selfcheck.")
_NO_FILES = Fault(kind=FaultKind.WORKER_ERROR, message="What the setup made did not reach the blob store.")

# A worker is promised this share of a period. A lease that still has as much left is not written to.
_PROMISED = 0.9
_IS_CALLED_OFF = (col(Run.state) == RunState.CANCELLED) | (col(Run.state) == RunState.FAILED)
_HELD = (
    sa.select(col(Job.worker_id), col(Job.id), col(Job.key_hash), col(Job.lease_until), _IS_CALLED_OFF)
    .join(Run)
    .where(among(Job.worker_id, "workers"), col(Job.state) == JobState.LEASED)
)
_STILL_HELD = (
    select(Job.id)
    .where(among(Job.id, "jobs"), among(Job.key_hash, "hashes"), Job.state == JobState.LEASED)
    .order_by(col(Job.id))
    .with_for_update(key_share=True)
)
_RENEWING = (
    update(Job)
    .where(col(Job.id).in_(_STILL_HELD))
    .values(lease_until=bindparam("until"))
    .returning(col(Job.worker_id), col(Job.id), col(Job.key_hash))
)


class Claiming(NamedTuple):
    job_id: str
    claim: Claim
    token_id: str


def label(job: Job) -> str:
    return f"{job.id}.{job.fence}"


def claim(transaction: Transaction, policy: Policy, asked: Sequence[Claiming]) -> list[Assignment | None]:
    workers = fleet.own(transaction, [(wanted.claim.worker_id, wanted.token_id) for wanted in asked])
    jobs = holding.jobs(transaction, [wanted.job_id for wanted in asked], with_runs=True)
    writer, answers = orders.Writer(transaction, policy, jobs.values()), list[Assignment | None]()
    for (job_id, wanted, _), worker in zip(asked, workers, strict=True):
        held = jobs.get(job_id)
        if held is None or not (holding.holds(held.job, wanted.key) or _lease(transaction, held, worker, wanted.key)):
            answers.append(None)
            continue
        held.job.lease_until = transaction.now() + policy.lease_seconds
        order = writer.order(held, worker)
        answers.append(Assignment(lease=label(held.job), lease_seconds=policy.lease_seconds, order=order))
    return answers


def renew(transaction: Transaction, policy: Policy, beats: Sequence[tuple[Heartbeat, str]]) -> list[HeartbeatReply]:
    """Each comes with the id of its token."""
    fleet.note_seen(transaction, ((beat.worker, token_id) for beat, token_id in beats))
    execute, now, promised = transaction.connection().execute, transaction.now(), _PROMISED * policy.lease_seconds
    named = [
        {(beat.worker.id, lease.job_id, holding.key_hash(lease.key)): lease.key for lease in beat.leases}
        for beat, _ in beats
    ]
    rows = execute(_HELD, {"workers": [beat.worker.id for beat, _ in beats]}).all() if any(named) else []
    live, due, claimed = set(), set(), set().union(*named)
    for worker_id, job_id, key_hash, until, is_called_off in rows:
        if (lease := (worker_id, job_id, key_hash)) in claimed and (until or 0) < now + promised:
            due.add(lease)
        if not is_called_off:
            live.add(lease)
    if due:
        _, jobs, hashes = map(list, zip(*due, strict=True))
        terms = {"jobs": jobs, "hashes": hashes, "until": now + policy.lease_seconds}
        live -= due - set(map(tuple, execute(_RENEWING, terms)))
    return [
        HeartbeatReply(lease_seconds=promised, stop=[key for lease, key in ours.items() if lease not in live])
        for ours in named
    ]


def release(transaction: Transaction, policy: Policy, given: Sequence[tuple[str, Release]]) -> list[bool]:
    """Whether each job's run now has all its trials in."""
    jobs = holding.jobs(transaction, [job_id for job_id, _ in given])
    busy = holding.open_attempts(transaction, jobs)
    for job_id, parting in given:
        if (held := jobs.get(job_id)) and holding.holds(held.job, parting.key):
            if held.job.kind is JobKind.BLOCK and not (parting.fault or job_id in busy):
                _put_down(transaction, held)
            else:
                _settle(transaction, policy, held, parting)
    all_in = {job_id for job_id, held in jobs.items() if held.run.done + held.run.dropped >= held.run.trials}
    return [job_id in all_in for job_id, _ in given]


def _lease(transaction: Transaction, held: Held, worker: WorkerInfo, key: str) -> bool:
    """Under the run's lock."""
    job, run, key_hash = held.job, held.run, holding.key_hash(key)
    is_offered = job.state is JobState.QUEUED and job.queue in (worker.queue, worker.own_queue)
    # A claim that is repeated late, once its lease has ended, would make a lease that no one knows of.
    if not is_offered or job.key_hash == key_hash:
        return False
    if job.kind is JobKind.BLOCK and stopping.is_past_stop(transaction, run, job):
        job.state = JobState.DONE
        return False
    if run.state not in ACTIVE_STATES or not _able(transaction, worker, job):
        job.state = JobState.PENDING
        return False
    run.state = RunState.RUNNING
    job.state, job.worker_id, job.key_hash = JobState.LEASED, worker.id, key_hash
    job.fence, job.waiting_since = job.fence + 1, None
    if run.replay_of and job.kind is JobKind.BLOCK:
        playback.assign(transaction, run, held.pending)
    return True


def _settle(transaction: Transaction, policy: Policy, held: Held, given: Release) -> None:
    job = held.job
    if job.kind is JobKind.REGRADE and regrades.keep(transaction, job, given.regraded or []):
        return
    if job.kind is JobKind.PREPARE and registration(transaction, job.run_id).scenarios[job.number].is_case:
        if not preparation.keep_cases(transaction, job, given.cases or {}):
            take_back(transaction, policy, held, given.fault or _NO_CHECK)
    elif job.kind is JobKind.PREFLIGHT and given.diffs is not None:
        placement.keep_pins(job, given.images)
        preflight.keep(transaction, job, given.diffs)
    elif job.kind is JobKind.PREPARE and given.selfcheck and not given.selfcheck.ok:
        preparation.keep(transaction, job, None, given.selfcheck)
    elif job.kind is not JobKind.PREPARE or given.prepared is None:
        take_back(transaction, policy, held, given.fault)
    elif given.selfcheck is None and registration(transaction, job.run_id).rigour is not Rigour.OFF:
        take_back(transaction, policy, held, _NO_CHECK)
    elif _is_stored(transaction, given.prepared):
        placement.keep_pins(job, given.images)
        preparation.keep(transaction, job, given.prepared, given.selfcheck or Selfcheck())
    else:
        # Cached, it would break this scenario for every later run.
        take_back(transaction, policy, held, _NO_FILES)


def take_back(transaction: Transaction, policy: Policy, held: Held, fault: Fault | None) -> None:
    """Ends a job's lease. What it left open ends in `fault`, and what it left undone waits for another."""
    job = held.job
    if job.kind is not JobKind.BLOCK:
        job.state = JobState.PENDING
        faults.sort_preparation_fault(transaction, policy, job, fault or _NO_END)
        return
    if not attempts.abandon(transaction, policy, held, fault or _NO_END) and fault and held.pending:
        # Or a block that fails before any attempt would be tried for ever.
        faults.sort_trial_fault(transaction, policy, job, held.pending[0], fault)
    _put_down(transaction, held)


def _put_down(transaction: Transaction, held: Held) -> None:
    """A block that has no attempt open."""
    job = held.job
    is_done = not held.pending or stopping.is_past_stop(transaction, held.run, job)
    job.state = JobState.DONE if is_done else JobState.PENDING
    if is_done and job.first:
        job.first = False
        runs.locked(transaction, job.run_id).first_blocks -= 1


def _able(transaction: Transaction, worker: WorkerInfo, job: Job) -> bool:
    images = [] if job.target is None else registration(transaction, job.run_id).targets[job.target].images
    return worker.state is WorkerState.READY and set(worker.missing_images).isdisjoint(images)


def _is_stored(transaction: Transaction, prepared: Prepared) -> bool:
    blobs = [transaction.get(Blob, digest) for digest in (prepared.workspace, prepared.truth) if digest]
    return all(blob and blob.trashed_at is None for blob in blobs)
