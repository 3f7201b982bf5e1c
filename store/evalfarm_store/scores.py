"""Adds each result to the sums that queries across runs read, and tells which scenarios separate arms."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlmodel import col, func, select

from evalfarm_schemas.base import clipped, digest_of
from evalfarm_schemas.history import MAX_SEARCHED
from evalfarm_schemas.project import SIMULATED
from evalfarm_schemas.registration import ArmPlan, Purpose, Registration, TargetPlan
from evalfarm_schemas.scenario import ScenarioInfo
from evalfarm_schemas.suite import Limits
from evalfarm_schemas.tallies import Spread, Tally
from evalfarm_schemas.trials import Round, TrialRecord, block_and_order
from evalfarm_store import corrections
from evalfarm_store.database import Transaction, as_datetime, batches, insert
from evalfarm_store.expressions import among
from evalfarm_store.score_tables import Score, ScoreEntry, ScoreScenario, ScoreTag

Query = sa.Select[*tuple[Any, ...]]

_COUNTED = (Purpose.SUITE, Purpose.BENCH, Purpose.COST_ONLY)
# PostgreSQL refuses to index a text of a few kilobytes.
_MAX_LABEL = 200

_ENTRIES = sa.select(col(ScoreEntry.run_id), col(ScoreEntry.target), col(ScoreEntry.arm), col(ScoreEntry.id)).where(
    among(ScoreEntry.run_id, "runs")
)
_SCENARIOS = select(ScoreScenario.digest, ScoreScenario.id).where(among(ScoreScenario.digest, "digests"))

Results = Sequence[tuple[Registration, TrialRecord]]


def note(transaction: Transaction, results: Results) -> None:
    """Called once for each result, of every round and purpose, in the transaction that commits it.

    That transaction holds the locks of their runs, so no other adds to the same sums.
    """
    _add(transaction, results, 1)


def retract(transaction: Transaction, results: Results) -> None:
    """Undoes `note`, for results that are about to change."""
    for entry, scenario in _add(transaction, results, -1):
        transaction.connection().execute(sa.delete(Score).filter_by(entry_id=entry, scenario_id=scenario, trials=0))


def _add(transaction: Transaction, results: Results, sign: int) -> Iterable[tuple[int | None, int]]:
    """Returns the sums that it changed."""
    counted = [(plan, trial) for plan, trial in results if plan.purpose in _COUNTED and trial.round is Round.MAIN]
    if not counted:
        return []
    # Its query also flushes what the ones below must see.
    corrected = corrections.of(transaction, {(plan.run_id, trial.scenario) for plan, trial in counted})
    blocks = [plan.block(block_and_order(trial.id)[0]) for plan, trial in counted]
    versions = [
        corrected.get((plan.run_id, trial.scenario), block.scenario)
        for (plan, trial), block in zip(counted, blocks, strict=True)
    ]
    execute, scenarios = transaction.connection().execute, _scenario_ids(transaction, versions)
    entries = {row[:3]: row[3] for row in execute(_ENTRIES, {"runs": list({plan.run_id for plan, _ in counted})})}
    tallies = defaultdict(list)
    for (plan, trial), block, version in zip(counted, blocks, versions, strict=True):
        if (arm := (plan.run_id, trial.target, trial.arm)) not in entries:
            entries[arm] = _new_entry(transaction, plan, block.target, trial.arm)
        tallies[entries[arm], scenarios[version.digest]].append(Tally.of(trial))
    sums = [
        {"entry_id": entry, "scenario_id": scenario}
        | {name: sign * amount for name, amount in Tally.total(parts)._asdict().items()}
        for (entry, scenario), parts in tallies.items()
    ]
    execute(_adding(transaction.dialect), sums)
    return tallies


def signal_to_noise(transaction: Transaction, scenario_digests: list[str]) -> dict[str, float]:
    """Of those that have enough history. Higher tells arms apart better."""
    found = spreads(transaction, scenario_digests).items()
    return {digest: ratio for digest, spread in found if (ratio := spread.signal_to_noise) is not None}


def spreads(transaction: Transaction, digests: Sequence[str]) -> dict[str, Spread]:
    found: dict[str, Spread] = {}
    for batch in batches(digests):
        rows = transaction.connection().execute(_spreads(batch))
        found |= {digest: Spread(b, int(b_df), w, int(w_df), *rest) for digest, b, b_df, w, w_df, *rest in rows}
    return found


def family(target: TargetPlan, arm: ArmPlan) -> str:
    return digest_of(json.dumps([target.agent, target.command, arm.provider, arm.model]).encode())


def price(plan: Registration, arm: ArmPlan) -> str | None:
    rates = plan.prices.models.get(arm.model) if arm.model else None
    return digest_of(rates.model_dump_json(exclude={"off_peak"}, exclude_none=True).encode()) if rates else None


def searchable(text: str) -> str:
    """Folded here, since the two databases disagree on letter case."""
    return " ".join(text.casefold().split())


@cache
def _adding(dialect: str) -> sa.Insert:
    first = insert(dialect, Score)
    sums = {name: getattr(Score, name) + first.excluded[name] for name in Tally._fields}
    return first.on_conflict_do_update(index_elements=["entry_id", "scenario_id"], set_=sums)


def _new_entry(transaction: Transaction, plan: Registration, target: TargetPlan, name: str) -> int:
    place, arm = next((place, arm) for place, arm in enumerate(target.arms) if arm.name == name)
    entry = ScoreEntry(
        run_id=plan.run_id,
        created_at=plan.created_at.timestamp(),
        day=as_datetime(plan.created_at.timestamp()).date().isoformat(),
        target=target.name,
        arm=name,
        place=place,
        configuration=target.configuration(arm),
        family=family(target, arm),
        model=arm.model,
        price=price(plan, arm),
        simulated=arm.provider == SIMULATED,
        cost_only=plan.purpose is Purpose.COST_ONLY,
        fault_rate=plan.fault_rate,
        conditions=_conditions(plan),
    )
    transaction.add(entry)
    transaction.flush()
    assert entry.id is not None
    return entry.id


def _conditions(plan: Registration) -> str:
    limits = [f"{name} {value:g}" for name in Limits.model_fields if (value := getattr(plan, name))]
    return ", ".join([f"{plan.sandbox} sandbox", *["paraphrased prompts"] * plan.perturb, *limits])


def _scenario_ids(transaction: Transaction, versions: Sequence[ScenarioInfo]) -> dict[str, int]:
    wanted = {version.digest: version for version in versions}
    known = {row.digest: row.id for row in transaction.connection().execute(_SCENARIOS, {"digests": list(wanted)})}
    # In order, since an insert waits for another of the same key.
    return known | {digest: _new_scenario(transaction, wanted[digest]) for digest in sorted(wanted.keys() - known)}


def _new_scenario(transaction: Transaction, scenario: ScenarioInfo) -> int:
    meta, connection = scenario.meta, transaction.connection()
    row = {
        "digest": scenario.digest,
        "name": scenario.name,
        "title": _label(meta.title),
        "category": _label(meta.category),
        "words": searchable(f"{scenario.name} {(meta.title or '')[:MAX_SEARCHED]}"),
    }
    # Another run may be adding the same scenario.
    connection.execute(insert(transaction.dialect, ScoreScenario).on_conflict_do_nothing(), row)
    known = transaction.exec(select(col(ScoreScenario.id)).filter_by(digest=scenario.digest)).one()
    assert known is not None
    tags = sorted(filter(None, set(map(_label, meta.tags))))
    transaction.add_missing([ScoreTag(scenario_id=known, tag=tag) for tag in tags])
    return known


def _label(text: str | None) -> str | None:
    return clipped((text or "").strip(), _MAX_LABEL) or None


def _spreads(digests: Sequence[str]) -> Query:
    """Only arms of one run and target are set against each other, so that neither drift nor the agent is signal."""
    side_by_side = (col(ScoreScenario.digest), col(ScoreEntry.run_id), col(ScoreEntry.target))
    graded_passes = func.sum(Score.passed).filter(~col(ScoreEntry.cost_only))
    arms = (
        sa.select(
            *side_by_side,
            func.nullif(sa.cast(func.sum(Score.cost_n), sa.Float), 0, type_=sa.Float).label("n"),
            func.sum(Score.cost_logs).label("logs"),
            func.sum(Score.cost_squares).label("squares"),
            (sa.cast(graded_passes, sa.Float) / sa.cast(func.sum(Score.trials), sa.Float)).label("rate"),
        )
        .join_from(Score, ScoreScenario)
        .join_from(Score, ScoreEntry)
        .where(col(ScoreScenario.digest).in_(digests), col(ScoreEntry.fault_rate) == 0)
        .group_by(*side_by_side, col(ScoreEntry.configuration))
        .subquery()
        .c
    )
    n, explained = func.sum(arms.n), func.sum(arms.logs * arms.logs / arms.n)
    targets = (
        sa.select(
            arms.digest,
            (explained - func.sum(arms.logs) * func.sum(arms.logs) / n).label("between"),
            (func.nullif(func.count(arms.n), 0) - 1).label("between_df"),
            (func.sum(arms.squares) - explained).label("within"),
            (n - func.count(arms.n)).label("within_df"),
            (n - func.sum(arms.n * arms.n) / n).label("weight"),
            sa.case((func.count(arms.rate) > 1, func.max(arms.rate) - func.min(arms.rate))).label("pass_spread"),
        )
        .group_by(arms.digest, arms.run_id, arms.target)
        .subquery()
        .c
    )
    sums = (func.coalesce(func.sum(targets[name]), 0) for name in Spread._fields[:-1])
    return sa.select(targets.digest, *sums, func.avg(targets.pass_spread)).group_by(targets.digest)
