"""Makes what a judging has found part of the judged run's evidence, with its ledgers as files for the bundle."""

import io
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence

from sqlalchemy.orm import aliased
from sqlmodel import col, select

from evalfarm_api.plane import Plane
from evalfarm_scheduler import judging, runs
from evalfarm_schemas import holdouts
from evalfarm_schemas.base import digest_of
from evalfarm_schemas.judges import Judged, Judgment, Task
from evalfarm_schemas.runs import ACTIVE_STATES, Judging, RunState
from evalfarm_schemas.seals import Entry, Part, Trail
from evalfarm_schemas.trials import block_and_order
from evalfarm_store import evidence, judgings, trails
from evalfarm_store.blobs import note_uses
from evalfarm_store.database import Transaction
from evalfarm_store.judge_tables import RunJudging
from evalfarm_store.tables import Run

# Every farm asks these several times a second, and building one takes longer than running it.
_DUE = (
    select(RunJudging.id)
    .join(Run, col(Run.id) == RunJudging.id)
    .where(col(Run.state).not_in(ACTIVE_STATES), col(RunJudging.version).is_distinct_from(Run.version))
)
_ERRAND, _PARENT = aliased(Run), aliased(Run)
_APART = (
    select(RunJudging.id, RunJudging.run_id, _PARENT.holder, col(_PARENT.state).in_(ACTIVE_STATES))
    .join(_ERRAND, col(_ERRAND.id) == RunJudging.id)
    .join(_PARENT, col(_PARENT.id) == RunJudging.run_id)
    .where(col(RunJudging.registered), _ERRAND.state != RunState.FINISHED, _PARENT.state != RunState.FINISHED)
    .where(col(_ERRAND.state).in_(ACTIVE_STATES) != col(_PARENT.state).in_(ACTIVE_STATES))
)


def attach(plane: Plane, run_id: str | None = None) -> set[str]:
    """Of one run or of all, each judging that has settled since it was last copied. Returns the runs that changed."""
    with plane.database.read() as transaction:
        ours = _DUE.where(RunJudging.run_id == runs.find(transaction, run_id).id) if run_id else _DUE
        found = transaction.exec(ours).all()
    return {parent for judging_id in found if (parent := _attach(plane, judging_id))}


def keep_in_step(plane: Plane) -> None:
    with plane.database.read() as transaction:
        found = transaction.exec(_APART).all()
    for judging_id, run_id, holder, waits in found:
        if holder == plane.policy.holder or not waits:
            with plane.database.write() as transaction:
                judging.keep_in_step(transaction, plane.policy, judging_id, run_id)


class _Findings:
    """`files` are the judging's own in a bundle, and `recordings` the blobs that those list."""

    def __init__(self, transaction: Transaction, errand: Run, row: RunJudging) -> None:
        self._plan, self._judged = (evidence.registration(transaction, name) for name in (errand.id, row.run_id))
        self.files: dict[str, bytes] = {}
        self.recordings: set[str] = set()
        self.heard: list[tuple[int, Task, Judged]] = []
        self._judgments: list[Judgment] = []
        for blocks in trails.spans(transaction, errand):
            tasks = judgings.tasks(transaction, errand.id, blocks)
            self._add(transaction, blocks, tasks, *trails.read(transaction, errand, blocks))
        self.judging = Judging(
            run_id=errand.id,
            state=errand.state,
            reason=errand.reason,
            cause=errand.cause,
            registered=row.registered,
            judges=self._plan.judges,
            mode=self._plan.judge_mode,
            same_family=json.loads(row.same_family),
            spend=evidence.spend(transaction, errand),
            tasks=errand.trials,
            judgments=self._judgments,
        )

    def _add(
        self,
        transaction: Transaction,
        blocks: range,
        tasks: Mapping[int, Task],
        found: Sequence[Trail],
        entries: Sequence[Entry],
    ) -> None:
        from evalfarm_aggregator import bundle

        recorded: defaultdict[str, list[str | None]] = defaultdict(list)
        parts: defaultdict[Part, set[str | None]] = defaultdict(set)
        for entry in entries:
            recorded[entry.attempt] += [entry.line.request, entry.line.response]
        for trail in found:
            block, _ = block_and_order(trail.trial.id)
            task, judged, judge = tasks.get(block), trail.judged, block % len(self._plan.judges)
            if task and judged:
                trials = [] if task.frozen else task.trials
                self.heard.append((judge, task, judged))
                self._judgments.append(
                    Judgment(task=trail.trial.id, judge=judge, trials=trials, judged=judged, frozen=task.frozen)
                )
            # An anchor may be another run's work, which is not this run's to publish.
            if task and not task.frozen:
                part = Part.HOLDOUT if self._judged.scenarios[task.scenario].meta.holdout else Part.CONTENT
                parts[part].update(digest for attempt in trail.attempts for digest in recorded[attempt.id])
                parts[part].update(answer.response for answer in (judged.answers if judged else ()))
        listing: dict[str, str] = {}
        for part, digests in parts.items():
            self.recordings |= (arrived := trails.arrived(transaction, set(filter(None, digests))))
            listing |= bundle.optional(part, arrived)
        if found:
            unquoted = [holdouts.unquoted(trail) for trail in found]
            self.files |= bundle.judging_shard(self._plan.run_id, blocks.start, unquoted, entries, listing)


def _attach(plane: Plane, judging_id: str) -> str | None:
    with plane.database.read(snapshot=True) as transaction:
        errand, row = transaction.get_one(Run, judging_id), transaction.get_one(RunJudging, judging_id)
        if errand.state in ACTIVE_STATES or (
            errand.state is not RunState.FINISHED and runs.leased(transaction, errand)
        ):
            return None
        found = _Findings(transaction, errand, row)
    files = {path: digest_of(content) for path, content in found.files.items()}
    for path, content in found.files.items():
        plane.blobs.put(files[path], io.BytesIO(content), len(content))
    with plane.database.write() as transaction:
        now, parent = runs.both_locked(transaction, judging_id, row.run_id)
        row = transaction.get_one(RunJudging, judging_id)
        if now.version != errand.version or row.version == errand.version:
            return None
        row.version, row.body, row.files = errand.version, found.judging.model_dump_json(), json.dumps(files)
        parent.version += 1
        note_uses(transaction, parent.id, [*files.values(), *found.recordings])
        own = [(place, task, judged) for place, task, judged in found.heard if not task.frozen]
        judgings.remember(transaction, judging_id, (answer for *_, judged in own for answer in judged.answers))
        for seat, judge in sorted(enumerate(found.judging.judges), key=lambda member: str(member[1])):
            judgings.freeze(transaction, judge, ((task, judged) for place, task, judged in own if place == seat))
    return parent.id
