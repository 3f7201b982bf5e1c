"""A regrade is a run of its own, with a job for each block of its parent. The parent changes only once all are in."""

from collections.abc import Sequence

from sqlmodel import col, select

from evalfarm_scheduler import runs, submission
from evalfarm_scheduler.policy import Policy
from evalfarm_schemas.base import digest_of
from evalfarm_schemas.errors import ConfigError, ConflictError
from evalfarm_schemas.jobs import JobKind, RegradeOrder
from evalfarm_schemas.registration import ArmPlan, Purpose, Registration, Submission, TargetPlan
from evalfarm_schemas.regrades import KeptTrial, Regraded, RegradeRequest
from evalfarm_schemas.revisions import Revision, Source
from evalfarm_schemas.runs import RunState
from evalfarm_schemas.safety import Gap
from evalfarm_schemas.scenario import Prepared, ScenarioInfo
from evalfarm_schemas.suite import AgentKind, Isolation
from evalfarm_schemas.trials import TrialState
from evalfarm_store import evidence, revisions
from evalfarm_store.blobs import note_uses
from evalfarm_store.database import Transaction, as_datetime
from evalfarm_store.tables import Job, JobState, Preparation, Regrading, Run, Trial

_INHERITED = {"name", "sandbox", "pool", "priority", "selfcheck", *Isolation.model_fields}
_NO_AGENT = TargetPlan(name=AgentKind.NOP, agent=AgentKind.NOP, arms=[ArmPlan(name="baseline")])


def require_regradable(run: Run) -> None:
    if run.purpose not in (Purpose.SUITE, Purpose.BENCH):
        raise ConfigError(f"Run {run.id} has no verdicts to correct: its purpose is {run.purpose}.")
    if run.state is not RunState.FINISHED:
        raise ConflictError(f"Run {run.id} is {run.state}. Let it finish first: evalfarm resume {run.id}")
    if run.expired_at is not None:
        raise ConflictError(f"`evalfarm gc` has removed the workspaces of run {run.id}.")


def register(transaction: Transaction, policy: Policy, parent: Run, wish: RegradeRequest, key: str | None) -> Run:
    """The caller has checked that each correction asks what the parent's scenario asked."""
    made: list[Registration] = []

    def planned() -> Registration:
        require_regradable(parent)
        terms = evidence.registration(transaction, parent.id).model_dump(include=_INHERITED)
        terms |= {"purpose": Purpose.REGRADE, "repeats": 1, "max_set_aside": 0, "pool": wish.pool or parent.pool}
        if parent.purpose is Purpose.BENCH:
            terms["selfcheck"] = False
        asked = Submission.model_validate(terms | {"targets": [_NO_AGENT], "scenarios": wish.scenarios})
        made.append(submission.resolve(transaction, policy, asked).model_copy(update={"parent": parent.id}))
        return made[0]

    fingerprint = digest_of(f"{parent.id} {wish.model_dump_json()}".encode())
    run = submission.enter(transaction, policy, planned, fingerprint, key)
    if made and made[0].run_id == run.id:
        _lay_out(transaction, run, made[0], parent)
    return run


def order(transaction: Transaction, plan: Registration, job: Job, isolation: Isolation) -> RegradeOrder:
    """Graded against the `.truth` that the parent's own setup made, which is the one that goes with its workspaces."""
    parent = evidence.registration(transaction, plan.parent or "")
    registered = evidence.block(transaction, parent, job.number).scenario
    made = transaction.get_one(Preparation, (registered.digest, parent.sandbox))
    return RegradeOrder(
        scenario=next(scenario for scenario in plan.scenarios if scenario.name == registered.name),
        prepared=Prepared(truth=made.truth),
        trials=[
            KeptTrial(order=row.place, workspace=row.workspace, facts=row.facts) for row in _rows(transaction, job)
        ],
        isolation=isolation,
    )


def keep(transaction: Transaction, job: Job, outcomes: Sequence[Regraded]) -> bool:
    """Ends a locked job, if these are the verdicts that it was for."""
    rows = _rows(transaction, job)
    if [outcome.order for outcome in outcomes] != [row.place for row in rows]:
        return False
    for row, outcome in zip(rows, outcomes, strict=True):
        row.outcome = outcome.model_dump_json()
    job.state, run = JobState.DONE, runs.locked(transaction, job.run_id)
    run.done += len(rows)
    run.passed += sum(outcome.ok for outcome in outcomes)
    runs.note_progress(transaction, run)
    return True


def apply(transaction: Transaction, run: Run, parent: Run) -> None:
    """As a regrade finishes. Both runs are locked."""
    plan = evidence.registration(transaction, run.id)
    scenarios = {one.name: one for one in plan.scenarios}
    note_uses(transaction, parent.id, (scenario.digest for scenario in plan.scenarios))
    # In the order in which results add scenarios to the scores.
    for scenario in sorted(plan.scenarios, key=lambda scenario: scenario.digest):
        revisions.correct(transaction, parent, scenario)
    for row in transaction.exec(select(Regrading).filter_by(run_id=run.id)).all():
        trial = transaction.get_one(Trial, (parent.id, row.block, row.place))
        outcome, safety = Regraded.model_validate_json(row.outcome or ""), evidence.record(trial, parent).safety
        gated = safety is not None and {Gap.OFF_IN_PROJECT, Gap.OFF_IN_SCENARIO}.isdisjoint(safety.unchecked)
        revision = Revision(
            source=Source.REGRADE,
            ok=outcome.ok,
            detail=outcome.detail,
            at=as_datetime(transaction.now()),
            by=run.id,
            scenario=scenarios[trial.scenario].digest,
            injected=outcome.injected and gated,
        )
        revisions.revise(transaction, parent, trial, revision)


def is_awaited(transaction: Transaction, digest: str) -> bool:
    """Whether a job that is still to end needs this blob."""
    needs = (col(Regrading.workspace) == digest) | (col(Regrading.facts) == digest)
    return transaction.exec(select(Regrading).where(needs, col(Regrading.outcome).is_(None))).first() is not None


def _lay_out(transaction: Transaction, run: Run, plan: Registration, parent: Run) -> None:
    scenarios: dict[str, ScenarioInfo] = {scenario.name: scenario for scenario in plan.scenarios}
    rows = []
    for trial in transaction.exec(select(Trial).filter_by(run_id=parent.id, state=TrialState.DONE)).all():
        # One that filled its disk left no workspace, and stays failed.
        if trial.scenario in scenarios and (result := revisions.result_of(transaction, trial)).workspace:
            rows.append(
                Regrading(
                    run_id=run.id, block=trial.block, place=trial.place, workspace=result.workspace, facts=result.facts
                )
            )
    if not rows:
        raise ConflictError(f"Run {parent.id} kept no workspace of these scenarios, so there is nothing to regrade.")
    transaction.add_missing(rows)
    blocks = sorted({row.block for row in rows})
    transaction.add_missing([Job(id=f"{run.id}-g{n}", run_id=run.id, kind=JobKind.REGRADE, number=n) for n in blocks])
    note_uses(transaction, run.id, (digest for row in rows for digest in (row.workspace, row.facts)))
    # Which keeps what the parent's setups made, should `gc` take the parent meanwhile.
    registered = evidence.registration(transaction, parent.id).scenarios
    note_uses(transaction, run.id, (scenario.digest for scenario in registered if scenario.name in scenarios))
    run.trials = len(rows)


def _rows(transaction: Transaction, job: Job) -> Sequence[Regrading]:
    query = select(Regrading).filter_by(run_id=job.run_id, block=job.number)
    return transaction.exec(query.order_by(col(Regrading.place))).all()
