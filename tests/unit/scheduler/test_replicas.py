"""Transactions that really overlap, on PostgreSQL and its own clock."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import sqlalchemy as sa

from evalfarm_scheduler import reconciler, runs
from evalfarm_scheduler.dispatch import dispatch
from evalfarm_schemas.base import digest_of
from evalfarm_schemas.jobs import Grant
from evalfarm_schemas.ledger import Outcome
from evalfarm_schemas.runs import Resumption
from evalfarm_store.blobs import note_uses
from evalfarm_store.tables import Job, JobState
from tests.support.machine import eventually
from tests.support.scheduling import PASSED, Rig, failing, fault, policy, target

pytestmark = pytest.mark.parametrize("database", ["postgresql"], indirect=True)

LIMIT = 6


def until_one_waits(database):
    waiting = sa.text("SELECT 1 FROM pg_locks WHERE NOT granted")
    eventually(lambda: database.at_once(waiting, {}), what="a transaction waits for a lock")


def test_ending_an_attempt_does_not_deadlock_with_another_that_keeps_the_same_blob(rig):
    rig.join()
    run, log = rig.submit(), digest_of(b"ok")
    attempt = rig.take()[0].start()
    with ThreadPoolExecutor() as pool, rig.database.write() as other:
        runs.locked(other, run)
        ended = pool.submit(attempt.end, PASSED, log)
        until_one_waits(rig.database)
        note_uses(other, run, [log])
    ended.result()
    assert rig.status(run).done == 1


def test_retrying_faults_revives_no_trial_without_its_job(rig):
    rig.join(2)
    run = rig.submit(target(arms=1))
    rig.open_up()
    for _ in range(3):
        for lease in rig.take(31):
            lease.run(failing("engine"))
    early, late = rig.take(31)
    early.run(failing("engine"))
    with ThreadPoolExecutor() as pool, rig.database.write() as other:
        other.lock(Job, early.job_id)
        resumed = pool.submit(rig.resume, run, retry_faults=True)
        until_one_waits(rig.database)
        late.run(failing("engine"))
    resumed.result()
    assert rig.finish(run).state == "finished"


def test_two_dispatchers_and_many_workers_make_no_deadlock_and_no_second_result(database):
    """A deadlock would raise in one of the threads."""
    rig, over, peaks, lost = Rig(database), Event(), [], []
    rig.policy = policy({"providers": {"openai": {"max_concurrent": LIMIT}}}, retry_seconds=0.01, republish_seconds=1)
    workers = [rig.join() for _ in range(8)]
    submitted = [rig.submit(scenarios=4, repeats=2, prepared=False, max_usd=cap) for cap in (None, 1000)]
    draws = random.Random(0)

    def behave(attempt):
        if attempt.ask() is not Grant.GRANTED:
            return fault("interrupted")
        if (draw := draws.random()) < 0.15:
            # Its lease lapses now, and the reconciler races it for the attempt.
            lost.append(attempt.id)
            rig.do(lambda t: t.exec(sa.update(Job).where(Job.id == attempt.lease.job_id).values(lease_until=0)))
            time.sleep(draws.random() / 5)
        attempt.land(Outcome.SERVER_ERROR if draw > 0.95 else Outcome.COMPLETE)
        return fault("provider_outage") if draw > 0.95 else fault("engine") if draw > 0.85 else PASSED

    def work(worker):
        try:
            job_id, _ = rig.broker.messages.pop(0)
        except IndexError:
            return
        if lease := worker.claim(job_id):
            worker.beat()
            lease.run(behave)

    def schedule():
        dispatch(database, rig.policy, rig.broker)
        peaks.append(len(rig.rows(Job, Job.target == 0, Job.state.in_([JobState.QUEUED, JobState.LEASED]))))
        rig.do(reconciler.note_api_alive, rig.policy)
        reconciler.reconcile(database, rig.policy)

    def steer():
        for worker in workers:
            worker.beat()
        rig.steer(draws.choice([runs.cancel, runs.pause]), run := draws.choice(submitted))
        rig.do(runs.resume, rig.policy, run, Resumption(retry_faults=True))

    def repeat(step, seconds, *arguments):
        try:
            while not over.wait(seconds):
                step(*arguments)
        finally:
            over.set()

    def all_done():
        return over.is_set() or all(rig.status(run).done == 16 for run in submitted)

    with ThreadPoolExecutor(12) as pool:
        threads = [pool.submit(repeat, work, 0.01, worker) for worker in workers]
        threads += [pool.submit(repeat, schedule, 0.05) for _ in range(2)] + [pool.submit(repeat, steer, 0.5)]
        try:
            eventually(all_done, seconds=200, what="both runs are done")
        finally:
            over.set()
    for thread in threads:
        thread.result()
    for run in submitted:
        rig.check_books(run)
    assert [rig.status(run).done for run in submitted] == [16, 16]
    assert sum(rig.status(run).spend_usd for run in submitted) == pytest.approx(sum(rig.billed))
    assert lost
    assert 1 < max(peaks) <= LIMIT
