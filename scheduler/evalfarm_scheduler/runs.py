"""A run's state: reading it, stopping it and resuming it."""

import secrets

from sqlalchemy import bindparam
from sqlmodel import col, func, or_, select

from evalfarm_scheduler import allowance
from evalfarm_scheduler.policy import Policy
from evalfarm_scheduler.submission import require_prices
from evalfarm_schemas.errors import ConfigError, ConflictError, NotFoundError
from evalfarm_schemas.jobs import JobKind
from evalfarm_schemas.registration import ERRANDS
from evalfarm_schemas.runs import ACTIVE_STATES, Cause, Resumption, RunState, RunStatus
from evalfarm_schemas.trials import Round, TrialState
from evalfarm_store import judgings, replays, run_labels
from evalfarm_store.database import Transaction, as_datetime
from evalfarm_store.evidence import registration
from evalfarm_store.tables import Job, JobState, Notice, Run, Token, Trial

LATEST = "latest"
# Those that are going, of the process whose `holder` is given. The loops ask several times a second.
ACTIVE = select(Run).where(
    or_(*(col(Run.state) == state for state in ACTIVE_STATES)),
    col(Run.holder).is_not_distinct_from(bindparam("holder")),
)
_LEASED = select(func.count()).where(Job.state == JobState.LEASED, Job.run_id == bindparam("run"))


def find(transaction: Transaction, run_id: str) -> Run:
    if run_id == LATEST:
        proper = select(Run).where(col(Run.purpose).not_in(ERRANDS))
        run = transaction.exec(proper.order_by(col(Run.created_at).desc()).limit(1)).first()
    else:
        run = transaction.row(Run, run_id)
    if run is None:
        raise NotFoundError(f"There is no run `{run_id}`. `evalfarm runs` lists them.")
    return run


def locked(transaction: Transaction, run_id: str) -> Run:
    run = transaction.lock(Run, run_id)
    assert run is not None
    return run


def both_locked(transaction: Transaction, one: str, other: str) -> tuple[Run, Run]:
    held = transaction.lock_all(Run, [one, other])
    return held[one], held[other]


def status(transaction: Transaction, run: Run) -> RunStatus:
    running = leased(transaction, run)
    return RunStatus(
        run_id=run.id,
        name=run.name,
        purpose=run.purpose,
        replay_of=run.replay_of,
        state=run.state,
        reason=run.reason,
        cause=run.cause,
        labels=run_labels.of_run(transaction, run.id),
        concurrency_key=run.concurrency_key,
        settled=run.state not in ACTIVE_STATES and not running,
        created_at=as_datetime(run.created_at),
        pool=run.pool,
        priority=run.priority,
        preparing=run.preparing,
        set_aside=run.set_aside,
        checking=run.checking,
        judging=judgings.awaited_by(transaction, run),
        trials=run.trials,
        deadline=as_datetime(run.deadline) if run.deadline else None,
        left_out=run.left_out,
        done=run.done,
        passed=run.passed,
        dropped=run.dropped,
        running=running,
        spend_usd=run.spent_usd if run.priced else None,
        judges_usd=judgings.spent(transaction, run.id),
        max_usd=run.max_usd,
        seconds_left=_seconds_left(transaction, run),
    )


def stop(transaction: Transaction, run: Run, state: RunState, reason: str | None, cause: Cause | None = None) -> None:
    """Ends or pauses a locked run. The first cause stands: only an active run is stopped."""
    if run.state in ACTIVE_STATES:
        _enter(transaction, run, state, reason, cause)


def pause(transaction: Transaction, run: Run) -> None:
    if run.state not in (*ACTIVE_STATES, RunState.PAUSED):
        raise ConflictError(f"Run {run.id} is {run.state}, so there is nothing to pause.")
    stop(transaction, run, RunState.PAUSED, "Paused on request.")


def cancel(
    transaction: Transaction, run: Run, reason: str = "Cancelled on request.", cause: Cause | None = None
) -> None:
    if run.state is RunState.FINISHED:
        raise ConflictError(f"Run {run.id} has finished, so there is nothing to cancel.")
    if run.state not in (RunState.CANCELLED, RunState.FAILED):
        _enter(transaction, run, RunState.CANCELLED, reason, cause)


def resume(transaction: Transaction, policy: Policy, run_id: str, wish: Resumption) -> Run:
    if wish.retry_faults and find(transaction, run_id).sequential:
        raise ConflictError(
            f"Run {run_id} is sequential, and has read its dropped pairs as missing. Resume it without --retry-faults."
        )
    revived = _revive_dropped(transaction, run_id) if wish.retry_faults else 0
    if lifts := (seen := find(transaction, run_id)).cut and seen.state not in ACTIVE_STATES:
        _revive_interrupted(transaction, run_id)
    run = locked(transaction, run_id)
    if run.holder != policy.holder and not status(transaction, run).settled:
        raise ConflictError(f"Another evalfarm command is still running {run.id}. Wait for it, or cancel the run.")
    if run.state is RunState.FINISHED and not revived and not lifts and (run.confirm or not wish.confirm):
        return run
    run.dropped -= revived
    run.confirm |= wish.confirm
    if (run.deadline and run.state not in ACTIVE_STATES) or lifts:
        # Its last moment may have ruled confirmation out.
        run.confirm |= registration(transaction, run.id).confirm
    if lifts:
        run.trials, run.left_out, run.cut = run.trials + run.left_out, 0, None
    reopen(transaction, policy, run, wish.max_usd, f"evalfarm resume {run.id}")
    return run


def reopen(transaction: Transaction, policy: Policy, run: Run, max_usd: float | None, command: str) -> None:
    """Sets a locked run going again. `command` is what asked for that."""
    if run.expired_at is not None:
        raise ConflictError(f"`evalfarm gc` has removed the files of run {run.id}. Submit its suite again.")
    if max_usd is not None:
        _check_cap_can_hold(transaction, run)
        run.max_usd = max_usd
    if run.state not in ACTIVE_STATES and out_of_money(run) and run.done + run.dropped < run.trials:
        raise ConfigError(
            f"Run {run.id} has used ${run.spent_usd + run.estimated_usd:.4f} of its ${run.max_usd:g} cap. "
            f"Raise it: {command} --max-usd N"
        )
    payer = allowance.payer(transaction, policy, registration(transaction, run.id))
    if payer and allowance.is_spent(transaction, token := allowance.locked(transaction, payer)):
        raise ConflictError(allowance.refusal(transaction, token))
    if run.state is RunState.FINISHED or run.cause is Cause.DEADLINE or (run.deadline or 0) <= transaction.now():
        run.deadline = None
    run.payer, run.cause = payer, None
    run.holder, run.state, run.reason, run.ended_at, run.paced_from = policy.holder, RunState.RUNNING, None, None, None
    note_progress(transaction, run)


def drop(transaction: Transaction, run: Run, trial: Trial, reason: str) -> None:
    trial.state, trial.detail = TrialState.DROPPED, reason
    run.dropped += 1
    note_progress(transaction, run)


def out_of_money(run: Run, in_flight_usd: float = 0) -> bool:
    # Ten calls at 0.1 reach 1, although their floating-point sum does not.
    return run.max_usd is not None and run.spent_usd + run.estimated_usd + in_flight_usd >= run.max_usd * (1 - 1e-9)


def stop_over_budget(transaction: Transaction, run: Run) -> None:
    stop(transaction, run, RunState.OVER_BUDGET, f"The run reached its cap of ${run.max_usd:g}.")


def stop_over_allowance(transaction: Transaction, run: Run, token: Token) -> None:
    # Another token may have taken the run over since the attempt began.
    if run.payer == token.id:
        stop(transaction, run, RunState.OVER_BUDGET, allowance.refusal(transaction, token), Cause.TOKEN_CAP)


def note_progress(transaction: Transaction, run: Run) -> None:
    run.progress_at, run.stall_noticed = transaction.now(), False
    run.version += 1


def add_notice(transaction: Transaction, run: Run, event: str) -> None:
    now = transaction.now()
    transaction.add(
        Notice(
            id=secrets.token_hex(16), run_id=run.id, event=f"run.{event}", reason=run.reason, created_at=now, due_at=now
        )
    )


def _enter(transaction: Transaction, run: Run, state: RunState, reason: str | None, cause: Cause | None) -> None:
    run.state, run.reason, run.cause, run.ended_at = state, reason, cause, transaction.now()
    run.version += 1
    add_notice(transaction, run, state)


def _check_cap_can_hold(transaction: Transaction, run: Run) -> None:
    require_prices(registration(transaction, run.id))
    if not run.priced:
        raise ConfigError(
            f"A spending cap cannot hold, because run {run.id} has called a model that has no price. "
            "Resume it without --max-usd."
        )
    if run.max_usd is None and leased(transaction, run):
        raise ConflictError(
            f"Run {run.id} has trials under way that began with no cap, and would not heed one. "
            "Pause it, wait for them to end, and resume it with the cap."
        )


def _revive_dropped(transaction: Transaction, run_id: str) -> int:
    dropped = [col(Trial.run_id) == run_id, col(Trial.state) == TrialState.DROPPED]
    if replays.reruns(transaction, run_id):
        # A rerun's pairs may stand in for dropped ones in a flag's test, which must not get a second chance.
        dropped.append(col(Trial.round) == Round.MAIN)
    theirs = (
        col(Job.run_id) == run_id,
        col(Job.kind) == JobKind.BLOCK,
        col(Job.number).in_(select(Trial.block).where(*dropped)),
    )
    revived = 0
    # Block by block, since a trial that is dropped meanwhile must not be revived without its job.
    for job in transaction.exec(select(Job).where(*theirs).order_by(col(Job.id)).with_for_update(key_share=True)).all():
        for trial in transaction.exec(select(Trial).where(*dropped, Trial.block == job.number)).all():
            trial.state, trial.strikes, trial.detail = TrialState.PENDING, 0, ""
            revived += 1
            if job.state is JobState.DONE:
                job.state, job.setbacks, job.not_before = JobState.PENDING, 0, 0
    return revived


def _revive_interrupted(transaction: Transaction, run_id: str) -> None:
    unrun = select(Trial.block).where(Trial.run_id == run_id, Trial.state == TrialState.PENDING)
    theirs = select(Job).filter_by(run_id=run_id, kind=JobKind.BLOCK, state=JobState.DONE)
    theirs = theirs.where(col(Job.number).in_(unrun)).order_by(col(Job.id))
    for job in transaction.exec(theirs.with_for_update(key_share=True)).all():
        job.state, job.not_before = JobState.PENDING, 0


def leased(transaction: Transaction, run: Run) -> int:
    return transaction.exec(_LEASED, params={"run": run.id}).one()


def _seconds_left(transaction: Transaction, run: Run) -> float | None:
    ended = run.done + run.dropped
    if run.state is not RunState.RUNNING or run.paced_from is None or ended <= run.paced_done:
        return None
    needed = (transaction.now() - run.paced_from) / (ended - run.paced_done) * (run.trials - ended)
    return needed if run.deadline is None else max(0, min(needed, run.deadline - transaction.now()))
