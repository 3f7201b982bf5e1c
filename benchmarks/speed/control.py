"""The control plane on PostgreSQL and Redis: a very large submission, and very many slots."""

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import psycopg

from benchmarks.speed import stand_ins
from benchmarks.speed.measures import Bench, Figure, cpu_seconds, peak_mb, require, status
from evalfarm import LoadedSuite, load_suite
from tests.support import machine
from tests.support.cluster import Cluster
from tests.support.projects import Project
from tests.support.provider import FlatProvider, calling_target

SCENARIOS = 1000
WORKERS, SLOTS, SPAN_SECONDS = 20, 100, 20
_SO_FAR = """
    SELECT done, (SELECT count(*) FROM jobs WHERE state = 'leased'), (SELECT count(*) FROM fault_tallies),
        pg_database_size(current_database())
    FROM runs
"""


def suite_of(project: Project, scenarios: int, trials: int, **keys: object) -> LoadedSuite:
    rows = "".join(f"q{number},Question {number}?,Hello.\n" for number in range(scenarios))
    project.write("scenarios/quiz/cases.csv", "id,prompt,expected\n" + rows)
    project.write("scenarios/quiz/verify.py", "def verify(root, case, reply):\n    return case['expected'] in reply\n")
    arms, repeats = [{"name": "a"}, {"name": "b"}], max(1, trials // scenarios // 2)
    return load_suite(project.suite(calling_target(), arms=arms, repeats=repeats, **keys))


def submit(bench: Bench) -> Iterator[Figure]:
    tenth, whole = (_submissions(bench, bench.scaled(trials)) for trials in (100_000, 1_000_000))
    for small, large in zip(tenth, whole, strict=True):
        yield replace(large, beside=replace(small, what="a tenth of the trials"))


def _submissions(bench: Bench, trials: int) -> list[Figure]:
    """On a new farm, which has to be sent the scenarios and prepare them, and then on one that has them."""
    own, found = bench.apart(trials), []
    with contextlib.closing(FlatProvider()) as provider, own.cluster(provider) as cluster:
        serve = cluster.serve()
        cluster.worker("one", "--slots", 2)
        cluster.wait_for("ready", "one")
        suite = suite_of(cluster.project, bench.scaled(SCENARIOS), trials)
        for kind in ("new", "known"):
            provider.served.clear()
            started = time.monotonic()
            run = cluster.client.submit(suite)
            answered = time.monotonic() - started
            require(run.trials == trials, f"{run.trials} trials were registered")
            first = machine.eventually(lambda: provider.served, 600)[0].at - started
            _reach(cluster, run.run_id, 4)
            cluster.client.cancel(run.run_id)
            list(cluster.client.watch(run.run_id))
            what = f"{trials:,} trials of {bench.scaled(SCENARIOS):,} {kind} scenarios"
            found += [Figure(f"{what}, answered", answered, "s"), Figure(f"{what}, first call", first, "s")]
        return [*found, Figure("Peak of serve", peak_mb(serve.pid), "MB")]


def commit(bench: Bench) -> Iterator[Figure]:
    """A trial is committed without its files, which any replica may take, so they are measured apart."""
    start, third, two_thirds, end, with_files = _marks(bench)
    early, late = third.since(start), end.since(two_thirds)
    first = Figure("in the first", early.trials / early.seconds, "")
    yield Figure("Trials committed a second in the last third", late.trials / late.seconds, "", first)
    for name, span in (("Without files", end.since(start)), ("With four files a trial", with_files.since(end))):
        yield Figure(f"{name}, trials committed a second", span.trials / span.seconds, "")
        for what, amount, unit in (
            ("CPU of serve", 1000 * span.serve_cpu, "ms"),
            ("CPU of PostgreSQL", 1000 * span.database_cpu, "ms"),
            ("CPU of the stand-ins", 1000 * span.own_cpu, "ms"),
            ("Requests, heartbeats included,", span.requests, ""),
            ("Growth of the database", span.stored / 1000, "kB"),
        ):
            yield Figure(f"  {what} for each", amount / span.trials, unit)


class _Mark(NamedTuple):
    trials: float
    seconds: float
    serve_cpu: float
    database_cpu: float
    own_cpu: float
    requests: float
    stored: float

    def since(self, earlier: "_Mark") -> "_Mark":
        return _Mark(*(now - then for now, then in zip(self, earlier, strict=True)))


def _marks(bench: Bench) -> list[_Mark]:
    """At the start, and after each of four equal spans. Files are uploaded in the last."""
    with (
        contextlib.closing(FlatProvider()) as provider,
        bench.cluster(provider) as cluster,
        psycopg.connect(cluster.database_url, autocommit=True) as database,
    ):
        serve, token = cluster.serve(), cluster.client.create_token("stand-ins", "worker").token
        fleet = stand_ins.Fleet(cluster.url, token, cluster.broker_url, bench.scaled(WORKERS), SLOTS)
        run_id = cluster.client.submit(suite_of(cluster.project, 100, 400_000)).run_id
        marks: list[_Mark] = []
        postgres, slots = status(database.info.backend_pid, "PPid"), fleet.workers * SLOTS
        with stand_ins.working(fleet):
            # The run's first block goes alone.
            fleet.ending.set()
            _reach(cluster, run_id, 2)
            fleet.ending.clear()
            machine.eventually(lambda: fleet.calling == slots or fleet.closing.is_set(), 600, "every slot is in a call")
            fleet.ending.set()
            for number in range(5):
                fleet.with_files = number == 4
                require(not fleet.closing.wait(SPAN_SECONDS if number else 5), "the stand-ins failed")
                ((done, leased, faults, stored),) = database.execute(_SO_FAR)
                require(not faults, "leases were lost")
                require(not marks or done > marks[-1].trials, "no trial was committed")
                require(leased >= 0.9 * slots - 100, f"only {leased} slots were kept busy")
                used = cpu_seconds(serve.pid), _family_cpu_seconds(postgres), time.process_time()
                marks.append(_Mark(done, time.monotonic(), *used, fleet.requests, stored))
    return marks


def _family_cpu_seconds(pid: int) -> float:
    """With its children, dead or alive."""
    total = sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
    seconds = total / os.sysconf("SC_CLK_TCK")
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        with contextlib.suppress(OSError):
            seconds += cpu_seconds(int(child))
    return seconds


def _reach(cluster: Cluster, run_id: str, done: int) -> None:
    while (run := cluster.client.status(run_id)).done < done:
        require(not run.settled, f"the run is {run.state}: {run.reason}")
        time.sleep(0.5)
