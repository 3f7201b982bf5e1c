"""A report and a scorecard from PostgreSQL, through the API. The results are invented, and written straight into it."""

import contextlib
import random
import statistics
import time
from collections.abc import Callable, Iterator

import sqlalchemy as sa
from sqlmodel import select

from benchmarks.speed import stand_ins
from benchmarks.speed.control import SCENARIOS, suite_of
from benchmarks.speed.measures import Bench, Figure, peak_mb, require, seconds
from evalfarm import Client, LoadedSuite
from evalfarm_scheduler import runs
from evalfarm_schemas.behaviour import Behaviour
from evalfarm_schemas.ledger import Usage
from evalfarm_schemas.registration import Registration
from evalfarm_schemas.runs import RunState
from evalfarm_schemas.safety import Safety
from evalfarm_schemas.trials import Account, Stop, TrialState
from evalfarm_store import evidence, scores
from evalfarm_store.database import Database, Transaction, batches
from evalfarm_store.score_tables import Score, ScoreEntry
from evalfarm_store.tables import Trial
from tests.support.cluster import Cluster
from tests.support.provider import FlatProvider

Fill = Callable[[Transaction, Registration], None]

_LINES = [stand_ins.ledger_line()]
_USAGE, _BEHAVIOUR = Usage.of(_LINES), Behaviour.of(_LINES).model_dump_json()
_NIGHTS = 20


def fold(bench: Bench) -> Iterator[Figure]:
    def timed(trials: int) -> float:
        with _farm(bench, trials // 10, trials, 1, _with_trials) as client:
            client.scorecard()
            taken = seconds(lambda: client.report("latest"))
            require(sum(arm.trials for arm in client.report("latest").arms) == trials, "the report lacks trials")
        return taken

    yield _growth("A report on", bench.scaled(100_000), timed)


def scorecard(bench: Bench) -> Iterator[Figure]:
    def timed(trials: int) -> float:
        with _farm(bench, trials // _NIGHTS // 10, trials // _NIGHTS, _NIGHTS, _with_scores) as client:
            require(sum(row.trials for row in client.scorecard().rows) == trials, "the scorecard lacks trials")
            return statistics.median(seconds(client.scorecard) for _ in range(3))

    yield _growth("A scorecard over", bench.scaled(1_000_000), timed)


def finish(bench: Bench) -> Iterator[Figure]:
    """From a run's last result to its sealed report, while the same process is asked how the run is."""
    trials = bench.scaled(1_000_000)
    with contextlib.closing(FlatProvider()) as provider, bench.cluster(provider) as cluster:
        serve, client = cluster.serve("--only", "api", "--only", "aggregator"), cluster.client
        [run_id] = _filled(cluster, suite_of(cluster.project, SCENARIOS, trials), 1, _with_trials, RunState.RUNNING)
        started, waits, settled = time.monotonic(), [], False
        while not settled:
            time.sleep(0.1)
            asked = time.monotonic()
            settled = client.status(run_id).settled
            waits.append(time.monotonic() - asked)
        yield Figure(f"{trials:,} trials folded and sealed", time.monotonic() - started, "s")
        yield Figure("Longest wait for an answer meanwhile", max(waits), "s")
        yield Figure("Peak of serve", peak_mb(serve.pid), "MB")
        yield Figure("The stored report", seconds(lambda: client.report(run_id)), "s")
        require(sum(arm.trials for arm in client.report(run_id).arms) == trials, "the report lacks trials")
        require("could not be folded or sealed" not in "".join(cluster.logs().values()), "the run was not sealed")


def _growth(what: str, trials: int, timed: Callable[[int], float]) -> Figure:
    tenth = Figure("a tenth", timed(trials // 10), "s")
    return Figure(f"{what} {trials:,} trials", timed(trials), "s", tenth)


@contextlib.contextmanager
def _farm(bench: Bench, scenarios: int, trials: int, count: int, fill: Fill) -> Iterator[Client]:
    """With `count` finished runs, each of two arms and 5 repeats."""
    own = bench.apart(trials)
    with contextlib.closing(FlatProvider()) as provider, own.cluster(provider) as cluster:
        cluster.serve("--only", "api")
        _filled(cluster, suite_of(cluster.project, scenarios, trials), count, fill, RunState.FINISHED)
        yield cluster.client


def _filled(cluster: Cluster, suite: LoadedSuite, count: int, fill: Fill, state: RunState) -> list[str]:
    run_ids = [cluster.client.submit(suite).run_id for _ in range(count)]
    with contextlib.closing(Database(cluster.database_url)) as database, database.write() as transaction:
        for run_id in run_ids:
            fill(transaction, evidence.registration(transaction, run_id))
            run = runs.locked(transaction, run_id)
            run.state, run.done, run.preparing = state, run.trials, 0
        # As autovacuum would have by then.
        transaction.connection().execute(sa.text("ANALYZE"))
    return run_ids


def _results(plan: Registration, blocks: range) -> Iterator[Trial]:
    rng = random.Random(1)
    for block in map(plan.block, blocks):
        for trial in evidence.trial_rows(plan, block):
            trial.state, trial.stop, trial.attempts, trial.worker = TrialState.DONE, Stop.COMPLETED, 1, "w"
            trial.passed, trial.usd, trial.agent_seconds = rng.random() < 0.8, rng.lognormvariate(-3, 0.5), 20
            trial.usage = _USAGE.model_copy(
                update=dict.fromkeys(("usd", "usd_fixed", "usd_cold"), trial.usd)
            ).model_dump_json()
            trial.behaviour, trial.account, trial.safety = (
                _BEHAVIOUR,
                Account().model_dump_json(),
                Safety().model_dump_json(),
            )
            yield trial


def _with_trials(transaction: Transaction, plan: Registration) -> None:
    for start in range(0, plan.block_count, 5000):
        transaction.add_missing(list(_results(plan, range(start, min(start + 5000, plan.block_count)))))


def _with_scores(transaction: Transaction, plan: Registration) -> None:
    """The first night's results are noted, and later nights copy their sums."""
    run, first = runs.find(transaction, plan.run_id), transaction.exec(select(ScoreEntry).limit(2)).all()
    for trials in batches(_results(plan, range(0 if first else plan.block_count))):
        scores.note(transaction, [(plan, evidence.record(trial, run)) for trial in trials])
    for entry in first:
        copy = ScoreEntry(**entry.columns())
        copy.id, copy.run_id = None, run.id
        transaction.add(copy)
        transaction.flush()
        sums = [getattr(Score, name) for name in Score.model_fields if name != "entry_id"]
        rows = sa.select(sa.literal(copy.id), *sums).filter_by(entry_id=entry.id)
        transaction.connection().execute(sa.insert(Score).from_select(list(Score.model_fields), rows))
