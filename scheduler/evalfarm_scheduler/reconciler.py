"""Takes back what lost workers and a wiped broker were holding."""

from sqlalchemy import bindparam
from sqlmodel import col, select, update

from evalfarm_scheduler import fleet, holding, leases, runs
from evalfarm_scheduler.policy import Policy
from evalfarm_schemas.fleet import Ownership, WorkerState
from evalfarm_schemas.runs import RunState
from evalfarm_schemas.trials import Fault, FaultKind
from evalfarm_store.database import Database, Transaction
from evalfarm_store.tables import Farm, Job, JobState, Run, Worker

# Whoever published them, since they count against their provider's limit.
_UNCLAIMED = select(Job.id).where(Job.state == JobState.QUEUED, col(Job.queued_at) < bindparam("before"))
_TAKING_BACK = (
    update(Job).where(col(Job.id).in_(_UNCLAIMED.with_for_update(skip_locked=True))).values(state=JobState.PENDING)
)
_LAPSED = (
    select(Job.id)
    .join(Run)
    .where(Job.state == JobState.LEASED, col(Job.lease_until) < bindparam("now"))
    .where(col(Run.holder).is_not_distinct_from(bindparam("holder")))
)


def note_api_alive(transaction: Transaction, policy: Policy) -> None:
    """Called about once a second by every process that workers can reach."""
    farm = transaction.exec(select(Farm).with_for_update()).one()
    if transaction.now() - farm.api_seen_at > _outage_seconds(policy):
        farm.api_up_since = transaction.now()
    farm.api_seen_at = transaction.now()


def reconcile(database: Database, policy: Policy) -> None:
    with database.write() as transaction:
        now = transaction.now()
        transaction.connection().execute(_TAKING_BACK, {"before": now - policy.republish_seconds})
        lapsed = transaction.exec(_LAPSED, params={"now": now, "holder": policy.holder}).all()
        expired = lapsed if lapsed and _workers_could_renew(transaction, policy) else []
    for job_id in expired:
        with database.write() as transaction:
            held = holding.jobs(transaction, [job_id]).get(job_id)
            if held and (job := held.job).state is JobState.LEASED and (job.lease_until or 0) < now:
                message = f"The worker {fleet.name_of(transaction, job.worker_id):.200} stopped renewing its lease."
                leases.take_back(transaction, policy, held, Fault(kind=FaultKind.WORKER_LOST, message=message))


def recover(transaction: Transaction, policy: Policy, holder: str) -> None:
    """Pauses the runs of an embedded process that is known to be dead."""
    fault = Fault(kind=FaultKind.INTERRUPTED, message="The command that ran it was killed.")
    leased = transaction.exec(select(Job.id).where(Job.state == JobState.LEASED, Job.worker_id == holder)).all()
    for held in holding.jobs(transaction, leased).values():
        leases.take_back(transaction, policy, held, fault)
    for run in transaction.exec(select(Run).where(Run.holder == holder)).all():
        queued = update(Job).where(col(Job.state) == JobState.QUEUED, col(Job.run_id) == run.id)
        transaction.exec(queued.values(state=JobState.PENDING))
        runs.stop(transaction, run, RunState.PAUSED, "The command that ran it ended before it did.")


def dead_among(transaction: Transaction, policy: Policy, asked: Ownership) -> Ownership:
    """The workers and leases whose containers may be removed."""
    job_ids = [name.rpartition(".")[0] for name in asked.leases]
    held = transaction.exec(select(Job).where(col(Job.id).in_(job_ids), Job.state == JobState.LEASED))
    live = {leases.label(job) for job in held}
    silent_before = transaction.now() - policy.lease_seconds if _workers_could_renew(transaction, policy) else 0
    # Until its leases are taken back a silent worker may thaw, and would score a removed container as a crash.
    busy = select(Job.id).where(Job.state == JobState.LEASED, Job.worker_id == Worker.id).exists()
    workers = transaction.exec(select(Worker).where(col(Worker.id).in_(asked.workers), ~busy))
    return Ownership(
        workers=[w.id for w in workers if w.seen_at < silent_before or fleet.info_of(w).state is WorkerState.GONE],
        leases=[name for name in asked.leases if name not in live],
    )


def _workers_could_renew(transaction: Transaction, policy: Policy) -> bool:
    """After an outage of the API or the database, workers get one whole period to renew."""
    farm, now = transaction.exec(select(Farm)).one(), transaction.now()
    return now - farm.api_seen_at <= _outage_seconds(policy) and now - farm.api_up_since >= policy.lease_seconds


def _outage_seconds(policy: Policy) -> float:
    """A shorter gap cannot make a lease lapse."""
    return max(min(2, policy.lease_seconds / 2), policy.lease_seconds / 3)
