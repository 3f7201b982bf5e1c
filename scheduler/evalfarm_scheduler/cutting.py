"""Takes off a run's count the trials that its deadline leaves no room for, so that it can finish without them."""

from sqlmodel import col, func, select

from evalfarm_scheduler import attempts, holding, pacing, runs
from evalfarm_scheduler.policy import Policy
from evalfarm_schemas.deadlines import Cut
from evalfarm_schemas.runs import ACTIVE_STATES, Cause, RunState
from evalfarm_schemas.trials import Fault, FaultKind
from evalfarm_store.database import Database, Duty, Transaction
from evalfarm_store.tables import Job, JobState, Run, Trial

_OUT_OF_TIME = Fault(kind=FaultKind.INTERRUPTED, message="The run's deadline came.")
_TIMED = runs.ACTIVE.where(col(Run.deadline).is_not(None))


def close(database: Database, run_id: str, cut: Cut) -> None:
    """Ends a main round that has no room, once its blocks are in. Until then a better estimate may make room."""
    with database.write() as transaction:
        if (run := _held(transaction, run_id)) and not pacing.unfinished_jobs(transaction, run):
            _leave_unopened(transaction, run, cut)


def stop_overdue(database: Database, policy: Policy) -> None:
    with database.read() as transaction:
        found = transaction.exec(_TIMED, params={"holder": policy.holder}).all()
        overdue = [run.id for run in found if transaction.now() >= pacing.last_moment(run)]
    for run_id in overdue:
        with database.write() as transaction:
            job_ids = _open_no_more(transaction, run_id)
        # A transaction for each, since a job is locked before its run.
        for job_id in job_ids:
            with database.write() as transaction:
                _interrupt(transaction, policy, job_id)


def _held(transaction: Transaction, run_id: str) -> Run | None:
    """The locked run, if it is still under its deadline. No replica opens a block of it meanwhile."""
    transaction.take(Duty.DISPATCH, wait=True)
    run = runs.locked(transaction, run_id)
    return run if run.state in ACTIVE_STATES and run.deadline is not None else None


def _open_no_more(transaction: Transaction, run_id: str) -> list[str]:
    """Returns the jobs that have yet to end."""
    if (run := _held(transaction, run_id)) is None:
        return []
    if not run.done:
        reason = f"Its deadline came before any trial had a result. {run.reason or ''}".strip()
        runs.stop(transaction, run, RunState.CANCELLED, reason, Cause.DEADLINE)
        return []
    if run.confirm:
        run.confirm = False
        run.version += 1
    _leave_unopened(transaction, run, Cut.TIME)
    return list(transaction.exec(select(Job.id).where(col(Job.state).in_(pacing.UNFINISHED), Job.run_id == run.id)))


def _leave_unopened(transaction: Transaction, run: Run, cut: Cut) -> None:
    if not run.cut:
        opened = transaction.exec(select(func.count()).where(Trial.run_id == run.id)).one()
        _leave_out(transaction, run, run.trials - opened, cut)


def _interrupt(transaction: Transaction, policy: Policy, job_id: str) -> None:
    held = holding.jobs(transaction, [job_id]).get(job_id)
    if held is None or (job := held.job).state is JobState.DONE or held.run.deadline is None:
        return
    attempts.abandon(transaction, policy, held, _OUT_OF_TIME)
    run = runs.locked(transaction, job.run_id)
    run.first_blocks -= job.first
    job.state, job.first = JobState.DONE, False
    _leave_out(transaction, run, len(held.pending), Cut.TIME)


def _leave_out(transaction: Transaction, run: Run, trials: int, cut: Cut) -> None:
    if trials:
        run.cut = run.cut or cut
        run.trials -= trials
        run.left_out += trials
        runs.note_progress(transaction, run)
