import pytest

from evalfarm_scheduler.faults import SICKNESSES_FORGIVEN
from evalfarm_schemas.trials import Result
from evalfarm_store import revisions
from evalfarm_store.tables import Attempt
from tests.support.scheduling import PASSED, WRONG, failing, fault, succeed, target


@pytest.mark.parametrize(
    ("kind", "attempts"),
    [
        ("key_refused", 1),
        ("credit_gone", 1),
        ("unknown_model", 1),
        ("provider_unreachable", 1),
        ("bad_config", 1),
        ("provider_outage", 4),
        ("engine", 4),
        ("image_missing", 4),
    ],
)
def test_a_run_that_is_set_up_wrongly_fails_within_its_first_block(rig, kind, attempts):
    rig.join(8)
    run = rig.submit(target(arms=1), scenarios=2)
    status = rig.finish(run, failing(kind))
    assert (status.state, status.done, status.dropped) == ("failed", 0, 0)
    assert fault(kind).message in status.reason
    assert [attempt.block for attempt in rig.rows(Attempt)] == [0] * attempts
    rig.resume(run)
    assert rig.finish(run).passed == 2


@pytest.mark.parametrize("kind", ["key_refused", "provider_outage"])
def test_one_targets_good_calls_do_not_vouch_for_anothers_provider(rig, kind):
    rig.join(8, providers=["openai", "deepseek"])
    run = rig.submit(target("good"), target("bad", "deepseek"))
    status = rig.finish(run, failing(kind, lambda order: order.target.name == "bad"))
    assert (status.state, status.done, status.dropped) == ("failed", 2, 0)
    assert {attempt.block for attempt in rig.rows(Attempt)} == {0, 1}


@pytest.mark.parametrize("kind", ["key_refused", "credit_gone", "unknown_model"])
def test_after_a_good_call_an_account_problem_pauses_the_run_unscored(rig, kind):
    rig.join(2)
    run = rig.submit(scenarios=2)
    rig.open_up()
    for _ in range(4):
        status = rig.finish(run, failing(kind))
        assert (status.state, status.reason, status.done, status.dropped) == ("paused", fault(kind).message, 2, 0)
        rig.resume(run)
    assert rig.finish(run).passed == 4


@pytest.mark.parametrize("outcome", [WRONG, Result(stop="timeout", verdict=None, turns=1, agent_seconds=9)])
def test_an_agents_own_failure_is_scored_and_never_retried(rig, outcome):
    rig.join()
    run = rig.submit(scenarios=1)
    rig.finish(run, lambda attempt: attempt.call() and outcome)
    assert [(trial.passed, trial.attempts, trial.usd) for trial in rig.trials(run)] == [(False, 1, 0.1)] * 2


def test_a_trial_is_retried_three_times_then_dropped_until_faults_are_retried(rig):
    def crash_in_the_second_block(attempt):
        outcome, order = succeed(attempt), attempt.lease.order
        return fault("engine") if not order.first and attempt.lease.left else outcome

    rig.join()
    run = rig.submit(scenarios=2)
    status = rig.finish(run, crash_in_the_second_block)
    assert (status.state, status.done, status.dropped) == ("finished", 3, 1)
    dropped = rig.trials(run)[2]
    assert (dropped.state, dropped.passed, dropped.attempts, dropped.faults) == ("dropped", None, 4, 4)
    assert (rig.spend(run).usd, rig.spend(run).overhead_usd) == pytest.approx((0.7, 0.4))

    assert rig.resume(run).state == "finished"
    rig.resume(run, retry_faults=True), rig.resume(run, retry_faults=True)
    status = rig.finish(run)
    assert (status.state, status.done, status.dropped) == ("finished", 4, 0)
    assert [(trial.attempts, trial.usd) for trial in rig.trials(run)] == [(1, 0.1), (1, 0.1), (5, 0.1), (1, 0.1)]


def test_a_trial_revived_after_a_regrade_is_run_and_graded_by_the_corrected_scenario(rig):
    rig.join()
    run = rig.submit(target(arms=1), scenarios=2)
    assert rig.finish(run, failing("engine", lambda order: not order.first)).dropped == 1
    corrected = rig.evidence(run).registration.scenarios[1].model_copy(update={"digest": "c" * 64})
    rig.steer(lambda transaction, locked: revisions.correct(transaction, locked, corrected), run)
    rig.resume(run, retry_faults=True)
    [lease] = rig.take()
    assert lease.order.scenario == corrected
    lease.run()
    assert rig.finish(run).done == 2


def test_a_trial_revived_while_its_block_is_leased_is_run(rig):
    rig.join()
    run = rig.submit(target(arms=1), scenarios=2)
    rig.open_up()
    for _ in range(3):
        rig.take(31)[0].run(failing("engine"))
    [lease] = rig.take(31)
    lease.start().end(fault("engine"))
    assert rig.status(run).dropped == 1
    rig.resume(run, retry_faults=True)
    lease.release()
    assert rig.finish(run).done == 2


def test_retries_back_off_and_skip_the_trials_that_have_a_result(rig):
    rig.join()
    rig.submit()
    rig.take()[0].run(lambda attempt: succeed(attempt) if attempt.lease.left else fault("engine"))
    for seconds in (1, 2, 4):
        assert rig.take(seconds - 0.5) == []
        [lease] = rig.take(0.5)
        assert [trial.order for trial in lease.order.trials] == [2]
        lease.run(failing("engine"))


@pytest.mark.parametrize("death", [False, True])
def test_a_block_that_fails_before_any_attempt_is_dropped_and_the_run_goes_on(rig, death):
    worker = rig.join()
    run = rig.submit(target(arms=1), scenarios=2)
    rig.open_up()
    for _ in range(4):
        [lease] = rig.take(31)
        if death:
            worker.leases.clear()
            rig.tick(61)
        else:
            lease.release(fault=fault("worker_error"))
    status = rig.finish(run)
    assert (status.state, status.done, status.dropped) == ("finished", 1, 1)


@pytest.mark.parametrize("kind", ["worker_sick", "image_missing", "interrupted"])
def test_a_workers_lack_costs_no_retry(rig, kind):
    rig.join()
    run = rig.submit(target(image="mine:1"), scenarios=1)
    rig.take()[0].release(diffs=[])
    for _ in range(SICKNESSES_FORGIVEN):
        rig.take(1)[0].run(failing(kind))
    assert rig.trials(run)[0].strikes == 0
    assert rig.finish(run).passed == 2


def test_a_trial_that_makes_every_worker_sick_is_dropped_in_the_end(rig):
    rig.join()
    run = rig.submit(target(arms=1), scenarios=2)
    status = rig.finish(run, failing("worker_sick", lambda order: not order.first))
    assert (status.dropped, rig.trials(run)[1].attempts) == (1, SICKNESSES_FORGIVEN + 4)


def test_a_result_whose_ledger_did_not_arrive_whole_is_not_scored(rig):
    rig.join()
    run = rig.submit(target(arms=1), scenarios=1)
    [lease] = rig.take()
    attempt = lease.start()
    attempt.call(), attempt.ask()
    attempt.lines.append(attempt.lines[0].chained_to(attempt.lines[0]))
    attempt.end(PASSED)
    lease.release()
    assert (rig.status(run).done, rig.spend(run).lost_calls) == (0, 1)
    assert rig.finish(run).done == 1
