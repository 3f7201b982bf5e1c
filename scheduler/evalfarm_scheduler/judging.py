"""A judging is a run of its own. Each judge is a target, and each pair, trial or anchor a scenario."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from sqlmodel import col, func, select

from evalfarm_scheduler import judges, runs, submission
from evalfarm_scheduler.policy import Policy
from evalfarm_schemas.base import digest_of
from evalfarm_schemas.errors import ConfigError, ConflictError, EvalfarmError, LimitError
from evalfarm_schemas.jobs import JudgeOrder
from evalfarm_schemas.judges import MAX_ANCHORS, JudgeMode, JudgeRequest, JudgingPlan, Panel, Task
from evalfarm_schemas.labels import Item, shuffled
from evalfarm_schemas.prices import price_table
from evalfarm_schemas.registration import ERRANDS, Purpose, Registration, judge_targets
from evalfarm_schemas.runs import ACTIVE_STATES, Cause, RunState
from evalfarm_schemas.scenario import ScenarioInfo, ScenarioMeta
from evalfarm_schemas.suite import SandboxKind
from evalfarm_schemas.trials import Round, TrialState
from evalfarm_store import judgings
from evalfarm_store.blobs import note_uses
from evalfarm_store.database import Transaction
from evalfarm_store.evidence import registration
from evalfarm_store.judge_tables import JudgeTask, RunJudging
from evalfarm_store.tables import Job, Run, Trial

MAX_TASKS = 100_000

_MODES = {JudgeMode.PAIRWISE: [True], JudgeMode.ABSOLUTE: [False], JudgeMode.BOTH: [True, False]}


def register(transaction: Transaction, policy: Policy, run_id: str, wish: JudgeRequest, key: str | None) -> Run:
    """With a `key` that was used before, gives the judging that it made then."""
    parent = runs.locked(transaction, runs.find(transaction, run_id).id)
    return _enter(transaction, policy, parent, *_admitted(transaction, policy, parent, wish), key, registered=False)


def estimate(transaction: Transaction, policy: Policy, run_id: str, wish: JudgeRequest) -> JudgingPlan:
    wish, cases = _admitted(transaction, policy, runs.find(transaction, run_id), wish)
    pairs = sum(len(case.trials) == 2 for case in cases)
    return JudgingPlan.of(wish.judges, pairs, len(cases) - pairs, price_table(policy.project.prices).models)


def _admitted(
    transaction: Transaction, policy: Policy, parent: Run, wish: JudgeRequest
) -> tuple[JudgeRequest, list[Task]]:
    """The wish with its judges named, and what they are to read."""
    if parent.purpose in ERRANDS:
        raise ConfigError(f"Run {parent.id} only served a command ({parent.purpose}). Judge a run of a suite.")
    if parent.state is not RunState.FINISHED:
        raise ConflictError(f"Run {parent.id} is {parent.state}. Let it finish first: evalfarm resume {parent.id}")
    if parent.expired_at is not None:
        raise ConflictError(f"`evalfarm gc` has removed the workspaces of run {parent.id}.")
    plan = registration(transaction, parent.id)
    if not wish.judges:
        if not plan.judges:
            raise ConfigError(f"Run {parent.id} registered no judge. Name one with --judge PROVIDER/MODEL.")
        # They were checked when they were registered.
        wish = wish.model_copy(update={"judges": plan.judges, "allow_same_family": True})
    if not (cases := _cases(transaction, parent, wish, policy)):
        hint = " With one arm, use --mode absolute." if wish.judge_mode is JudgeMode.PAIRWISE else ""
        raise ConfigError(f"Run {parent.id} has no results to judge in the scenarios that have a rubric.{hint}")
    return wish, cases


def order(transaction: Transaction, plan: Registration, job: Job) -> JudgeOrder:
    task = judgings.tasks(transaction, plan.run_id, range(job.number, job.number + 1)).get(job.number)
    place = job.number % len(plan.targets)
    return JudgeOrder(
        judge=plan.judges[place],
        task=task,
        rubric=registration(transaction, task.source).scenarios[task.scenario].meta.judge if task else None,
        offline=not plan.targets[place].providers,
        first=job.first,
        prices=plan.prices,
    )


def current(transaction: Transaction, parent: Run) -> RunJudging | None:
    """The judging that the run registered, unless trials have come in since it began."""
    query = select(RunJudging).filter_by(run_id=parent.id, registered=True).order_by(col(RunJudging.number).desc())
    row = transaction.exec(query.limit(1)).first()
    return row if row and row.covers == _results(transaction, parent) else None


def holds_up(transaction: Transaction, parent: Run) -> bool:
    """Whether the judging that it registered has begun, and is not yet part of its evidence."""
    if (row := current(transaction, parent)) is None:
        return False
    errand = transaction.get_one(Run, row.id)
    return errand.state is not RunState.FINISHED or row.version != errand.version


def begin(transaction: Transaction, policy: Policy, parent: Run) -> bool:
    """For a locked run whose trials are all in. Returns whether it has to wait for its judges."""
    plan = registration(transaction, parent.id)
    if not plan.judges or parent.purpose in ERRANDS or current(transaction, parent):
        return holds_up(transaction, parent)
    policy = replace(policy, caller=parent.payer)
    # Its panel was checked when it was registered.
    wish = JudgeRequest(judges=plan.judges, judge_mode=plan.judge_mode, allow_same_family=True)
    try:
        if not (cases := _cases(transaction, parent, wish, policy)):
            return False
        if (cap := _money_left(transaction, parent)) is not None and cap <= 0:
            runs.stop_over_budget(transaction, parent)
        else:
            _enter(transaction, policy, parent, wish.model_copy(update={"max_usd": cap}), cases, None, registered=True)
    except EvalfarmError as error:
        runs.stop(transaction, parent, RunState.PAUSED, f"It cannot be judged. {error}")
    return True


def keep_in_step(transaction: Transaction, policy: Policy, judging_id: str, run_id: str) -> None:
    """A run and the judging that it waits for stop together, and are resumed together."""
    errand, parent = runs.both_locked(transaction, judging_id, run_id)
    if parent.state not in ACTIVE_STATES:
        if parent.state is not RunState.FINISHED:
            state = RunState.CANCELLED if parent.state is RunState.CANCELLED else RunState.PAUSED
            runs.stop(transaction, errand, state, f"It stops with run {parent.id}. Resume that.")
    elif errand.state in (*ACTIVE_STATES, RunState.FINISHED) or runs.leased(transaction, errand):
        return
    elif parent.progress_at > (errand.ended_at or 0):
        _resume(transaction, replace(policy, caller=parent.payer), errand, parent)
    elif errand.cause is Cause.TOKEN_CAP:
        runs.stop(transaction, parent, errand.state, errand.reason, errand.cause)
    elif errand.state is RunState.OVER_BUDGET:
        runs.stop_over_budget(transaction, parent)
    else:
        runs.stop(transaction, parent, RunState.PAUSED, f"Its judging, run {errand.id}, stopped. {errand.reason}")


def _resume(transaction: Transaction, policy: Policy, errand: Run, parent: Run) -> None:
    cap = _money_left(transaction, parent, errand.id)
    if cap is not None and cap <= errand.spent_usd + errand.estimated_usd:
        return runs.stop_over_budget(transaction, parent)
    try:
        runs.reopen(transaction, policy, errand, cap, f"evalfarm resume {parent.id}")
    except EvalfarmError as error:
        runs.stop(transaction, parent, RunState.PAUSED, f"Its judging cannot go on. {error}")


def _money_left(transaction: Transaction, parent: Run, but_for: str = "") -> float | None:
    """A run's cap covers the judges that it registered."""
    if parent.max_usd is None:
        return None
    return parent.max_usd - parent.spent_usd - parent.estimated_usd - judgings.spent(transaction, parent.id, but_for)


def _results(transaction: Transaction, parent: Run) -> int:
    query = select(func.count()).select_from(Trial).filter_by(run_id=parent.id, round=Round.MAIN, state=TrialState.DONE)
    return transaction.exec(query).one()


def _cases(transaction: Transaction, parent: Run, wish: JudgeRequest, policy: Policy) -> list[Task]:
    """In random order, so that the first few can be anchors."""
    judges.check(wish, registration(transaction, parent.id), policy.project)
    found: dict[Item, Task] = {}
    for pairs in _MODES[wish.judge_mode]:
        found |= judges.cases(transaction, parent, pairs=pairs)
    if (tasks := len(found) * len(wish.judges)) > MAX_TASKS:
        raise LimitError(f"{tasks:,} judgments are more than the limit of {MAX_TASKS:,}. Use fewer judges or one mode.")
    fresh = {"fresh": wish.fresh or wish.reanchor}
    return [found[item].model_copy(update=fresh) for item in shuffled(parent.id, found)]


def _enter(
    transaction: Transaction,
    policy: Policy,
    parent: Run,
    wish: JudgeRequest,
    cases: list[Task],
    key: str | None,
    *,
    registered: bool,
) -> Run:
    judged = registration(transaction, parent.id)
    # A replay calls no provider, so its judges answer from the cache alone.
    offline = registered and judged.is_offline
    dockets: list[list[Task]] = []

    def planned() -> Registration:
        dockets.extend([cases] * len(wish.judges) if offline else _with_anchors(transaction, judged, wish, cases))
        return _plan(transaction, policy, judged, wish, max(map(len, dockets)), offline)

    errand = submission.enter(
        transaction, policy, planned, digest_of(f"{parent.id} {wish.model_dump_json()}".encode()), key
    )
    if dockets:
        earlier = transaction.exec(select(func.count()).where(RunJudging.run_id == parent.id)).one()
        related = json.dumps(judges.check(wish, judged, policy.project))
        row = RunJudging(
            id=errand.id,
            run_id=parent.id,
            number=earlier + 1,
            registered=registered,
            covers=_results(transaction, parent),
            same_family=related,
        )
        transaction.add(row)
        _lay_out(transaction, errand, dockets)
    return errand


def _with_anchors(
    transaction: Transaction, judged: Registration, wish: JudgeRequest, cases: list[Task]
) -> list[list[Task]]:
    """Each judge's tasks. A holdout is never an anchor, since other runs' judgings read those."""
    dockets = []
    for judge in wish.judges:
        if wish.reanchor:
            judgings.drop_anchors(transaction, judge)
        anchors, own = judgings.anchors(transaction, judge), list(cases)
        fit = (place for place, case in enumerate(cases) if not judged.scenarios[case.scenario].meta.holdout)
        for place in islice(fit, MAX_ANCHORS - len(anchors)):
            own[place] = cases[place].model_copy(update={"enrol": True})
        dockets.append([*own, *anchors])
    return dockets


def _plan(
    transaction: Transaction, policy: Policy, judged: Registration, wish: JudgeRequest, size: int, offline: bool
) -> Registration:
    blank = {"meta": ScenarioMeta(turns=1), "has_setup": False, "has_oracle": False, "longest_prompt_bytes": 0}
    plan = Registration(
        **submission.birth(transaction),
        **{name: getattr(wish, name) for name in Panel.model_fields},
        name=judged.name,
        purpose=Purpose.JUDGING,
        parent=judged.run_id,
        repeats=1,
        max_usd=wish.max_usd,
        # It runs nothing, so it needs no sandbox, and any worker will do.
        sandbox=SandboxKind.HOST,
        pool=wish.pool or judged.pool,
        priority=judged.priority if wish.priority is None else wish.priority,
        targets=judge_targets(wish.judges, offline=offline),
        scenarios=[
            ScenarioInfo.model_validate({"name": f"case-{number + 1}", "digest": digest_of(b"%d" % number), **blank})
            for number in range(size)
        ],
        prices=price_table(policy.project.prices),
    )
    if plan.max_usd:
        submission.require_prices(plan)
    return plan


def _lay_out(transaction: Transaction, errand: Run, dockets: Sequence[Sequence[Task]]) -> None:
    rows = [
        JudgeTask(run_id=errand.id, block=number * len(dockets) + place, body=task.model_dump_json())
        for place, docket in enumerate(dockets)
        for number, task in enumerate(docket)
    ]
    transaction.add_missing(rows)
    note_uses(transaction, errand.id, (digest for docket in dockets for task in docket for digest in task.workspaces))
