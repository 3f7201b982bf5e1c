"""Who holds a job or an attempt, and the rows that go with a job's lock."""

from collections.abc import Collection
from dataclasses import dataclass, field

from sqlmodel import col, select

from evalfarm_schemas.base import digest_of
from evalfarm_schemas.errors import ForbiddenError, NotFoundError
from evalfarm_schemas.jobs import JobKind
from evalfarm_schemas.trials import TrialState
from evalfarm_store.database import Transaction
from evalfarm_store.expressions import among
from evalfarm_store.tables import Attempt, Job, JobState, Run, Trial

_TRIALS = (
    select(Job.id, Trial)
    .join(Trial, (col(Trial.run_id) == Job.run_id) & (col(Trial.block) == Job.number))
    .where(among(Job.id, "jobs"))
    .order_by(col(Trial.place))
)
_OPEN = select(Attempt.job_id, Attempt.id).where(among(Attempt.job_id, "jobs"), col(Attempt.ended_at).is_(None))


@dataclass
class Held:
    """A locked job. Its run is locked only where that is said, and only a block has trials."""

    job: Job
    run: Run
    trials: dict[int, Trial] = field(default_factory=dict)

    @property
    def pending(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.state is TrialState.PENDING]


def jobs(transaction: Transaction, job_ids: Collection[str], *, with_runs: bool = False) -> dict[str, Held]:
    """Locks those that exist, and their runs if asked."""
    found = transaction.lock_all(Job, job_ids)
    run_ids = {job.run_id for job in found.values()}
    theirs = transaction.lock_all(Run, run_ids) if with_runs else transaction.rows(Run, run_ids)
    held = {job.id: Held(job, theirs[job.run_id]) for job in found.values()}
    if blocks := [job.id for job in found.values() if job.kind is JobKind.BLOCK]:
        for job_id, trial in transaction.exec(_TRIALS, params={"jobs": blocks}):
            held[job_id].trials[trial.place] = trial
    return held


def open_attempts(transaction: Transaction, job_ids: Collection[str]) -> dict[str, str]:
    """Their ids, by those of these locked jobs that have one."""
    return dict(transaction.exec(_OPEN, params={"jobs": job_ids}).all())


def key_hash(key: str) -> str:
    return digest_of(key.encode())


def holds(job: Job, key: str) -> bool:
    return job.state is JobState.LEASED and job.key_hash == key_hash(key)


def own(transaction: Transaction, attempt_id: str, key: str, *, lock: bool = True) -> Attempt:
    """The attempt, if it was started under the lease with this key."""
    attempt = transaction.lock(Attempt, attempt_id) if lock else transaction.get(Attempt, attempt_id)
    if attempt is None:
        raise NotFoundError(f"There is no attempt {attempt_id}.")
    if attempt.key_hash != key_hash(key):
        raise ForbiddenError(f"Attempt {attempt_id} belongs to another worker's lease.")
    return attempt
