"""Reads a run's registration, trials, attempts and spend."""

import json
import threading
from collections import OrderedDict, namedtuple
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from sqlmodel import col, func, select

from evalfarm_schemas import holdouts
from evalfarm_schemas.base import compact
from evalfarm_schemas.behaviour import Behaviour
from evalfarm_schemas.errors import NotFoundError
from evalfarm_schemas.jobs import JobKind
from evalfarm_schemas.ledger import LedgerLine, Usage
from evalfarm_schemas.network import NetworkUse
from evalfarm_schemas.registration import ArmDiff, ArmDiffs, Block, Registration
from evalfarm_schemas.revisions import Revised
from evalfarm_schemas.runs import Evidence, Spend
from evalfarm_schemas.safety import Safety
from evalfarm_schemas.selfcheck import Rigour, ScenarioCheck, Selfcheck
from evalfarm_schemas.trials import Account, AttemptEnd, AttemptRecord, TrialRecord, trial_id
from evalfarm_schemas.variables import diffs_of
from evalfarm_store import archive, judgings, replays
from evalfarm_store.database import Transaction
from evalfarm_store.tables import (
    Attempt,
    Call,
    CallState,
    Job,
    JobState,
    Run,
    RunCheck,
    RunDiffs,
    RunRegistration,
    Trial,
)

_CACHED_REGISTRATIONS = 256
_registrations: OrderedDict[tuple[sa.URL, str], Registration] = OrderedDict()
_registrations_lock = threading.Lock()
# Most trials have one of a few of each.
_account = lru_cache(256)(Account.model_validate_json)
_safety = lru_cache(256)(Safety.model_validate_json)
_FIELDS = list(Trial.model_fields)
# It has a trial's attributes, and is made and read in a fraction of the time that a row is.
_plain: Callable[[Any], Trial] = namedtuple("plain", _FIELDS)._make  # type: ignore[attr-defined]


def registration(transaction: Transaction, run_id: str) -> Registration:
    """Cached, since it never changes and every claim needs it."""
    key = (transaction.get_bind().engine.url, run_id)
    with _registrations_lock:
        if key in _registrations:
            _registrations.move_to_end(key)
            return _registrations[key]
    found = Registration.model_validate_json(transaction.get_one(RunRegistration, run_id).body)
    with _registrations_lock:
        _registrations[key] = found
        if len(_registrations) > _CACHED_REGISTRATIONS:
            _registrations.popitem(last=False)
    return found


def evidence(transaction: Transaction, run: Run) -> Evidence:
    found = Evidence(
        registration=registration(transaction, run.id),
        state=run.state,
        reason=run.reason,
        cause=run.cause,
        cut=run.cut,
        trials=_records(transaction, run),
        spend=spend(transaction, run),
        diffs=diffs(transaction, run.id),
        archive=archive.pinned(transaction, run.id),
        selfchecks=[check for check in selfchecks(transaction, run.id) if check.findings],
        playbacks=replays.playbacks(transaction, run.id),
        reruns=replays.reruns(transaction, run.id),
        judgings=judgings.of_run(transaction, run.id),
        labels=judgings.labels(transaction, run.id),
        confirming=run.confirm,
        stopped_after=run.stopped_after,
    )
    return holdouts.of_evidence(found)


def selfchecks(transaction: Transaction, run_id: str) -> list[ScenarioCheck]:
    """Of the scenarios that have been checked so far, in the registered order."""
    plan = registration(transaction, run_id)
    found = dict(transaction.exec(select(RunCheck.number, RunCheck.body).where(RunCheck.run_id == run_id)).all())
    undone = col(Job.state).in_([JobState.PENDING, JobState.QUEUED, JobState.LEASED])
    jobs = transaction.exec(select(Job.number).where(undone, Job.run_id == run_id, Job.kind == JobKind.PREPARE))
    waiting = {place for number in jobs for place in plan.batch(number)}
    checks = []
    for number, scenario in enumerate(plan.scenarios):
        # Even without a selfcheck, a task whose image is unusable is set aside.
        if number in found or (number not in waiting and plan.rigour is not Rigour.OFF):
            check = Selfcheck.model_validate_json(found[number]) if number in found else Selfcheck()
            checks.append(ScenarioCheck(name=scenario.name, digest=scenario.digest, ok=check.ok, **dict(check)))
    return checks


def set_aside(transaction: Transaction, run_id: str) -> set[int]:
    """The places in the registration of the scenarios that failed selfcheck."""
    return set(transaction.exec(select(RunCheck.number).where(RunCheck.run_id == run_id, ~col(RunCheck.ok))))


def block(transaction: Transaction, plan: Registration, number: int) -> Block:
    """The registration gives those of the main round. Later rounds are known by their trials."""
    if number < plan.block_count:
        return plan.block(number)
    query = select(Trial).where(Trial.run_id == plan.run_id, Trial.block == number).order_by(col(Trial.place))
    first, *_ = trials = transaction.exec(query).all()
    target = next(target for target in plan.targets if target.name == first.target)
    scenario = next(scenario for scenario in plan.scenarios if scenario.name == first.scenario)
    return Block(number, target, scenario, first.repeat, [target.arm(trial.arm) for trial in trials], first.round)


def diffs(transaction: Transaction, run_id: str) -> list[ArmDiff]:
    """What preflight found, or for a target that has had none, what its arms' settings show."""
    composed = dict(transaction.exec(select(RunDiffs.target, RunDiffs.body).where(RunDiffs.run_id == run_id)).all())
    return [
        diff
        for index, target in enumerate(registration(transaction, run_id).targets)
        for diff in (ArmDiffs.model_validate_json(composed[index]).diffs if index in composed else diffs_of(target))
    ]


def trials_of_blocks(transaction: Transaction, run: Run, blocks: range) -> list[TrialRecord]:
    """Every trial of these blocks, those that have no row yet included. A scenario set aside has none."""
    query = select(Trial).where(Trial.run_id == run.id, Trial.block >= blocks.start, Trial.block < blocks.stop)
    stored = {(trial.block, trial.place): trial for trial in transaction.exec(query)}
    plan = registration(transaction, run.id)
    aside = set_aside(transaction, run.id) if run.set_aside or run.preparing else ()
    with_rows = {number for number, _ in stored}
    for number in blocks if run.trials else ():
        if number < plan.block_count and number not in with_rows and number // plan.blocks_per_scenario not in aside:
            stored |= {(number, trial.place): trial for trial in trial_rows(plan, plan.block(number))}
    return [record(trial, run) for _, trial in sorted(stored.items())]


def trial_rows(plan: Registration, block: Block) -> list[Trial]:
    return [
        Trial(
            run_id=plan.run_id,
            variant=plan.variant(block),
            block=block.number,
            place=place,
            round=block.round,
            target=block.target.name,
            scenario=block.scenario.name,
            repeat=block.repeat,
            arm=arm.name,
            configuration=block.target.configuration(arm),
            scenario_digest=block.scenario.digest,
        )
        for place, arm in enumerate(block.arms, 1)
    ]


def attempts(transaction: Transaction, run: Run, block: int, place: int) -> list[AttemptRecord]:
    if block < 0 or not 1 <= place <= len(trials_of_blocks(transaction, run, range(block, block + 1))):
        raise NotFoundError(
            f"Run {run.id} has no trial {trial_id(block, place)}. `evalfarm trials {run.id}` lists them."
        )
    query = select(Attempt).where(Attempt.run_id == run.id, Attempt.block == block, Attempt.place == place)
    return [
        AttemptRecord(
            id=attempt.id,
            number=attempt.number,
            worker=attempt.worker,
            end=AttemptEnd.model_validate_json(attempt.ending) if attempt.ending else None,
            usage=Usage.of(ledger(transaction, attempt.id)),
        )
        for attempt in transaction.exec(query.order_by(col(Attempt.number))).all()
    ]


def ledger(transaction: Transaction, attempt_id: str, *, after: int = 0, limit: int | None = None) -> list[LedgerLine]:
    query = select(Call.line).where(Call.attempt_id == attempt_id, col(Call.seq) > after).order_by(col(Call.seq))
    return [LedgerLine.model_validate_json(line) for line in transaction.exec(query.limit(limit)) if line]


def spend(transaction: Transaction, run: Run) -> Spend:
    wasted = col(Attempt.ended_at).is_not(None) & ~col(Attempt.scored)
    unknown = col(Call.unmetered) | (col(Call.state) == CallState.LOST)
    query = (
        sa.select(
            func.sum(Call.usd),
            func.sum(Call.usd).filter(wasted),
            func.count().filter(col(Call.state) == CallState.BOOKED),
            func.count().filter(col(Call.unmetered)),
            func.count().filter(col(Call.state) == CallState.LOST),
            func.sum(Call.estimate_usd).filter(unknown),
        )
        .join_from(Call, Attempt)
        .where(col(Call.run_id) == run.id)
    )
    totals: Sequence[float | None] = transaction.connection().execute(query).one()
    usd, overhead, calls, unmetered, lost, estimated = (total or 0 for total in totals)
    return Spend(
        usd=usd if run.priced else None,
        overhead_usd=overhead if run.priced else None,
        calls=int(calls),
        unmetered_calls=int(unmetered),
        lost_calls=int(lost),
        estimated_usd=estimated,
    )


def record(trial: Trial, run: Run) -> TrialRecord:
    usage = Usage.model_validate_json(trial.usage) if trial.usage else Usage()
    compact(usage.tokens)
    found = TrialRecord(
        **usage.__dict__,
        id=trial_id(trial.block, trial.place),
        target=trial.target,
        scenario=trial.scenario,
        repeat=trial.repeat,
        arm=trial.arm,
        round=trial.round,
        order=trial.place,
        state=trial.state,
        passed=trial.passed,
        stop=trial.stop,
        detail=trial.detail,
        attempts=trial.attempts,
        faults=trial.faults,
        worker=trial.worker,
        sandbox=run.sandbox if trial.attempts else None,
        image_id=trial.image_id,
        agent_seconds=trial.agent_seconds,
        variant=trial.variant,
        behaviour=compact(Behaviour.model_validate_json(trial.behaviour)) if trial.behaviour else None,
        account=_account(trial.account) if trial.account else None,
        safety=_safety(trial.safety) if trial.safety else None,
        network=NetworkUse.model_validate_json(trial.network) if trial.network else None,
        rewards=json.loads(trial.rewards) if trial.rewards else None,
        revised=Revised.model_validate_json(trial.revised) if trial.revised else None,
    )
    return compact(found)


def _records(transaction: Transaction, run: Run) -> list[TrialRecord]:
    query = sa.select(*(getattr(Trial, name) for name in _FIELDS)).where(col(Trial.run_id) == run.id)
    query = query.order_by(col(Trial.block), col(Trial.place))
    transaction.flush()
    rows = transaction.connection().execute(query.execution_options(yield_per=2000))
    return [record(_plain(row), run) for row in rows]
