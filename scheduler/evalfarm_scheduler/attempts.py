"""Starts attempts and commits their results. Only the holder of a block's current lease can do either."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sqlmodel import select

from evalfarm_scheduler import allowance, budget, faults, fleet, holding, playback, runs, stopping
from evalfarm_scheduler.holding import Held
from evalfarm_scheduler.policy import Policy
from evalfarm_schemas.behaviour import Behaviour
from evalfarm_schemas.jobs import AttemptReport, AttemptStart, JobKind, StartReply
from evalfarm_schemas.ledger import LedgerLine, Usage, chain_holds
from evalfarm_schemas.runs import ACTIVE_STATES
from evalfarm_schemas.trials import AttemptEnd, Fault, FaultKind, Result, TrialRecord, TrialState
from evalfarm_store import evidence, scores
from evalfarm_store.blobs import note_uses
from evalfarm_store.database import Transaction
from evalfarm_store.evidence import registration
from evalfarm_store.expressions import among
from evalfarm_store.tables import Attempt, Call, Job, Run, Token, Worker

_BROKEN_LEDGER = Fault(kind=FaultKind.WORKER_ERROR, message="The attempt's ledger did not arrive whole.")
_NO_END = Fault(kind=FaultKind.WORKER_ERROR, message="The worker went on without ending the attempt.")

_THEIR_JOBS = select(Attempt.id, Attempt.job_id).where(among(Attempt.id, "attempts"))


class _Scored(NamedTuple):
    """A result that its run has yet to count."""

    held: Held
    trial: TrialRecord
    files: list[str | None]


def start(transaction: Transaction, policy: Policy, asked: Sequence[tuple[str, AttemptStart]]) -> list[StartReply]:
    """Each is an attempt's id, and what it would be of."""
    jobs = holding.jobs(transaction, [wanted.job_id for _, wanted in asked])
    known, busy = set(_jobs_of(transaction, [key for key, _ in asked])), set(holding.open_attempts(transaction, jobs))
    workers = transaction.rows(Worker, filter(None, (held.job.worker_id for held in jobs.values())))
    # Otherwise an attempt has to be locked before any run.
    if not (known or busy):
        transaction.lock_all(Run, [held.run.id for held in jobs.values() if _may_change(held.run)])
    replies, payers = [], transaction.rows(Token, filter(None, (held.run.payer for held in jobs.values())))
    for attempt_id, wanted in asked:
        held, attempt = jobs.get(wanted.job_id), None
        if held is None or held.job.kind is not JobKind.BLOCK or not holding.holds(held.job, wanted.key):
            replies.append(StartReply(go=False))
            continue
        if attempt_id in known:
            attempt = holding.own(transaction, attempt_id, wanted.key)
        else:
            if wanted.job_id in busy:
                abandon(transaction, policy, held, _NO_END)
            worker = workers[held.job.worker_id or ""]
            if attempt := _begin(transaction, held, attempt_id, wanted.order, worker, payers):
                known.add(attempt_id)
                busy.add(wanted.job_id)
        go, capped = bool(attempt and attempt.ended_at is None), bool(attempt and budget.is_capped(held.run, attempt))
        replies.append(StartReply(go=go, capped=capped))
    return replies


def end(transaction: Transaction, policy: Policy, reports: Sequence[tuple[str, AttemptReport]]) -> list[None]:
    """An attempt that has already ended, as each one of a lost lease has, keeps the end that it has."""
    attempt_ids = [attempt_id for attempt_id, _ in reports]
    jobs = holding.jobs(transaction, _jobs_of(transaction, attempt_ids).values())
    transaction.lock_all(Attempt, attempt_ids)
    calls, results = budget.calls_of(transaction, attempt_ids), []
    for attempt_id, report in reports:
        attempt = holding.own(transaction, attempt_id, report.key)
        if scored := _end(transaction, policy, jobs[attempt.job_id], attempt, report.end, calls[attempt_id]):
            results.append(scored)
    _count(transaction, results)
    return [None] * len(reports)


def abandon(transaction: Transaction, policy: Policy, held: Held, fault: Fault) -> bool:
    """Ends the attempt that a job still has open. Returns whether it had one."""
    attempt_id = holding.open_attempts(transaction, [held.job.id]).get(held.job.id)
    if attempt := attempt_id and transaction.lock(Attempt, attempt_id):
        budget.write_off(transaction, attempt)
        _fail(transaction, policy, held, attempt, AttemptEnd(outcome=fault), fault)
    return bool(attempt)


def _jobs_of(transaction: Transaction, attempt_ids: list[str]) -> dict[str, str]:
    return {row.id: row.job_id for row in transaction.connection().execute(_THEIR_JOBS, {"attempts": attempt_ids})}


def _begin(
    transaction: Transaction, held: Held, attempt_id: str, order: int, worker: Worker, payers: Mapping[str, Token]
) -> Attempt | None:
    job, run, trial = held.job, held.run, held.trials.get(order)
    if trial is None or trial.state is not TrialState.PENDING:
        return None
    arm = evidence.block(transaction, registration(transaction, run.id), job.number).arms[trial.place - 1]
    if not _may_start(transaction, job, run, payers, spends=bool(arm.provider)):
        return None
    trial.attempts += 1
    playback.note_start(transaction, run, trial)
    attempt = Attempt(
        id=attempt_id,
        run_id=run.id,
        job_id=job.id,
        block=job.number,
        place=trial.place,
        number=trial.attempts,
        provider=arm.provider,
        payer=run.payer,
        key_hash=job.key_hash or "",
        worker=fleet.info_of(worker).name,
        started_at=transaction.now(),
    )
    transaction.add(attempt)
    return attempt


def _may_change(run: Run) -> bool:
    return run.paced_from is None or bool(run.payer) or runs.out_of_money(run)


def _may_start(transaction: Transaction, job: Job, run: Run, payers: Mapping[str, Token], *, spends: bool) -> bool:
    """The run is locked only to change it. Whatever stops it meanwhile finds the job's lease, and so waits for it."""
    if _may_change(run):
        runs.locked(transaction, run.id)
    if stopping.is_past_stop(transaction, run, job):
        return False
    if spends and runs.out_of_money(run):
        runs.stop_over_budget(transaction, run)
    if spends and (token := payers.get(run.payer or "")) and allowance.is_spent(transaction, token):
        runs.stop_over_allowance(transaction, run, token)
    if run.state not in ACTIVE_STATES:
        return False
    if run.paced_from is None and not run.first_blocks:
        run.paced_from, run.paced_done = transaction.now(), run.done + run.dropped
    return True


def _end(
    transaction: Transaction, policy: Policy, held: Held, attempt: Attempt, ending: AttemptEnd, calls: list[Call]
) -> _Scored | None:
    lines = [LedgerLine.model_validate_json(call.line) for call in calls if call.line]
    if chain_holds(lines, ending.ledger_head):
        budget.forget_unmade(transaction, calls)
    elif attempt.ended_at is None:
        budget.write_off(transaction, attempt)
        ending = ending.model_copy(update={"outcome": _BROKEN_LEDGER})
    if attempt.ended_at is not None:
        return None
    if isinstance(ending.outcome, Result):
        return _score(transaction, held, attempt, ending, ending.outcome, lines)
    _fail(transaction, policy, held, attempt, ending, ending.outcome)
    return None


def _close(transaction: Transaction, attempt: Attempt, ending: AttemptEnd) -> list[str | None]:
    """Returns its logs."""
    attempt.ended_at, attempt.ending, attempt.output = transaction.now(), ending.model_dump_json(), None
    return [ending.agent_log, ending.verifier_log]


def _fail(
    transaction: Transaction, policy: Policy, held: Held, attempt: Attempt, ending: AttemptEnd, fault: Fault
) -> None:
    runs.locked(transaction, attempt.run_id).version += 1
    note_uses(transaction, attempt.run_id, _close(transaction, attempt, ending))
    trial = held.trials[attempt.place]
    trial.faults += fault.kind not in (FaultKind.INTERRUPTED, FaultKind.DIVERGED)
    faults.sort_trial_fault(transaction, policy, held.job, trial, fault)


def _score(
    transaction: Transaction, held: Held, attempt: Attempt, ending: AttemptEnd, result: Result, lines: list[LedgerLine]
) -> _Scored:
    usage, trial = Usage.of(lines), held.trials[attempt.place]
    attempt.scored, held.job.setbacks = True, 0
    trial.state, trial.passed, trial.stop, trial.detail = TrialState.DONE, result.passed, result.stop, result.detail
    trial.worker, trial.image_id, trial.agent_seconds = attempt.worker, result.image_id, result.agent_seconds
    trial.usd, trial.usage = usage.usd, usage.model_dump_json()
    trial.behaviour, trial.account = Behaviour.of(lines).model_dump_json(), result.account.model_dump_json()
    trial.safety = result.safety.model_dump_json() if result.safety else None
    trial.network = result.network.model_dump_json() if result.network else None
    trial.rewards = json.dumps(result.rewards) if result.rewards else None
    files = [result.workspace, result.facts, result.network.log if result.network else None]
    return _Scored(held, evidence.record(trial, held.run), [*_close(transaction, attempt, ending), *files])


def _count(transaction: Transaction, results: Sequence[_Scored]) -> None:
    """Locks their runs, for which all other results then wait. So it comes after whatever can do without."""
    counted = []
    for run in transaction.lock_all(Run, {result.held.run.id for result in results}).values():
        ours, plan = [result for result in results if result.held.run is run], registration(transaction, run.id)
        note_uses(transaction, run.id, (digest for result in ours for digest in result.files))
        counted += [(plan, result.trial) for result in ours if run.replay_of is None]
    scores.note(transaction, counted)
    for held, trial, _ in results:
        # The stop took it off the count while it was under way.
        held.run.trials += stopping.is_past_stop(transaction, held.run, held.job)
        held.run.done += 1
        held.run.passed += bool(trial.passed)
        runs.note_progress(transaction, held.run)
