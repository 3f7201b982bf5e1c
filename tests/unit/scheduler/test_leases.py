import pytest

from evalfarm_scheduler import leases, reconciler
from evalfarm_schemas.errors import ConfigError, ConflictError, ForbiddenError
from evalfarm_schemas.fleet import Heartbeat, HeldLease, Ownership
from evalfarm_store.tables import Job
from tests.support.scheduling import PASSED, WRONG, fault, policy, succeed, target


def dead(rig, *held):
    asked = Ownership(workers=[worker.info.id for worker in rig.workers], leases=[lease.label for lease in held])
    found = rig.do(reconciler.dead_among, rig.policy, asked)
    return found.workers, found.leases


def test_a_stale_lease_writes_no_result_yet_its_calls_are_booked_once(rig):
    frozen = rig.join()
    run = rig.submit(scenarios=1)
    [stale] = rig.take()
    attempt = stale.start()
    attempt.ask(estimate_usd=0.5)
    frozen.frozen = True
    rig.join()
    rig.tick(61)
    assert (rig.spend(run).lost_calls, rig.spend(run).estimated_usd) == (1, 0.5)
    [fresh] = rig.take(1)

    rig.times = 2
    assert frozen.beat() == [stale]
    attempt.land(), attempt.end(PASSED)
    assert stale.start() is None
    stale.release(fault=fault("engine"))
    assert (rig.status(run).done, rig.status(run).running) == (0, 1)

    fresh.run(lambda attempt: attempt.call() and WRONG)
    assert [(t.passed, t.worker, t.usd) for t in rig.trials(run)] == [(False, "w1", 0.1)] * 2
    spend = rig.spend(run)
    assert (spend.usd, spend.overhead_usd, spend.calls, spend.lost_calls) == pytest.approx((0.3, 0.1, 3, 0))
    rig.check_books(run)


def test_a_lease_that_is_renewed_never_lapses(rig):
    worker = rig.join()
    rig.submit()
    [lease] = rig.take()
    for _ in range(3):
        rig.tick(59)
    assert (worker.beat(), bool(lease.start())) == ([], True)


@pytest.mark.parametrize(("lease_seconds", "outage"), [(60, 100), (60, 45), (2, 1.9)])
def test_after_an_api_outage_workers_get_one_period_to_renew(rig, lease_seconds, outage):
    rig.policy = policy(lease_seconds=lease_seconds)
    rig.join()
    run = rig.submit()
    [lease] = rig.take()
    rig.workers[0].frozen = True
    rig.tick(lease_seconds / 3)
    rig.now += outage
    reconciler.reconcile(rig.database, rig.policy)
    rig.do(reconciler.note_api_alive, rig.policy)
    rig.tick(lease_seconds * 0.99)
    assert (rig.status(run).running, dead(rig, lease)) == (1, ([], []))
    rig.tick(lease_seconds * 0.02)
    assert (rig.status(run).running, dead(rig, lease)) == (0, (["w0"], [lease.label]))


def test_every_request_may_be_repeated(rig):
    def fail_once(attempt):
        outcome = succeed(attempt)
        return fault("engine") if len(rig.billed) == 3 else outcome

    rig.times = 2
    rig.join(2)
    run = rig.submit(scenarios=2, prepared=False, max_usd=5)
    assert rig.finish(run, fail_once).spend_usd == pytest.approx(0.5)
    assert [(trial.attempts, trial.strikes) for trial in rig.trials(run)] == [(1, 0), (1, 0), (2, 1), (1, 0)]


def test_a_claim_repeated_after_its_lease_ended_makes_no_new_lease(rig):
    worker = rig.join()
    rig.submit()
    [lease] = rig.take()
    lease.release()
    rig.tick()
    assert worker.claim(lease.job_id, lease.key) is None
    assert len(worker.take()) == 1


def test_only_the_lease_that_started_an_attempt_writes_about_it(rig):
    rig.join(2)
    rig.submit(target("one"), target("two"))
    ours, theirs = rig.take()
    attempt = ours.start()
    attempt.lease = theirs
    for write in (attempt.call, attempt.end):
        with pytest.raises(ForbiddenError):
            write()


def test_a_booked_line_cannot_be_changed(rig):
    rig.join()
    run = rig.submit()
    attempt = rig.take()[0].start()
    attempt.call()
    changed = attempt.lines[0].model_copy(update={"usd": 0.0})
    with pytest.raises(ConfigError, match="hash"):
        attempt.send(lines=[changed])
    with pytest.raises(ConflictError, match="already booked"):
        attempt.send(lines=[changed.chained_to(None)])
    assert rig.status(run).spend_usd == 0.1


def test_no_live_lease_and_no_worker_that_holds_one_is_named_dead(rig):
    worker = rig.join()
    rig.submit()
    [old] = rig.take()
    old.release()
    rig.tick(9)
    worker.frozen = True
    rig.now += 5
    [live] = worker.take()
    assert dead(rig, old, live) == ([], [old.label])
    # The worker has been silent for a whole period, but its claim came later than its last heartbeat.
    rig.tick(58)
    assert dead(rig, live) == ([], [])
    rig.tick(3)
    assert dead(rig, live) == (["w0"], [live.label])


def test_a_lease_lasts_as_long_as_each_heartbeat_promises_though_few_of_them_write_to_it(rig):
    worker = rig.join()
    rig.submit()
    [lease], untils = rig.take(), set()
    beat = Heartbeat(worker=worker.info, leases=[HeldLease(job_id=lease.job_id, key=lease.key)])
    for _ in range(20):
        rig.now += 0.5
        reply = rig.serve(leases.renew, (beat, "token"))
        [job] = rig.rows(Job, Job.id == lease.job_id)
        assert not reply.stop
        assert rig.now + reply.lease_seconds <= job.lease_until <= rig.now + rig.policy.lease_seconds
        untils.add(job.lease_until)
    assert len(untils) <= 4
