import pytest

from evalfarm_scheduler import budget, runs
from evalfarm_schemas.errors import ConfigError, ConflictError, ForbiddenError
from evalfarm_schemas.jobs import Grant, GrantRequest
from evalfarm_schemas.ledger import Outcome
from tests.support.scheduling import fault, succeed, target


def running_attempts(rig, count, **options):
    """The attempts of a run that has spent 0.1 on its first block."""
    rig.join(count)
    run = rig.submit(target(arms=1), scenarios=count + 1, **options)
    rig.open_up()
    return run, [lease.start() for lease in rig.take()]


def test_a_run_stops_at_its_cap_and_goes_on_under_a_raised_one(rig):
    rig.join()
    run = rig.submit(scenarios=6, max_usd=1)
    status = rig.finish(run)
    assert (status.state, status.done, status.dropped, status.spend_usd) == ("over_budget", 10, 0, pytest.approx(1))
    for wish in ({}, {"max_usd": 0.5}):
        with pytest.raises(ConfigError, match="--max-usd"):
            rig.resume(run, **wish)
    rig.resume(run, max_usd=1.2)
    status = rig.finish(run)
    assert (status.state, status.passed, status.spend_usd) == ("finished", 12, pytest.approx(1.2))


def test_the_cap_counts_retried_killed_and_unmetered_calls(rig):
    run, [retried, killed, cut] = running_attempts(rig, 3, max_usd=1)
    retried.call(), retried.end(fault("engine"))
    killed.ask(estimate_usd=0.4)
    killed.lease.worker.leases.remove(killed.lease)
    rig.tick(61)
    cut.ask(estimate_usd=0.3), cut.land(Outcome.BROKEN)
    assert (cut.call(), cut.call()) == (True, False)
    spend = rig.spend(run)
    assert (spend.usd, spend.estimated_usd, spend.lost_calls, spend.unmetered_calls) == pytest.approx((0.3, 0.7, 1, 1))
    assert rig.status(run).state == "over_budget"


def test_the_cap_is_overshot_only_by_the_calls_in_flight_and_no_one_fails_for_it(rig):
    run, attempts = running_attempts(rig, 4, max_usd=0.15)
    assert [attempt.ask(estimate_usd=0.02) for attempt in attempts] == [Grant.GRANTED] * 3 + [Grant.WAIT]
    for attempt in attempts[:3]:
        attempt.land()
    for attempt in attempts:
        attempt.end(succeed(attempt)), attempt.lease.release()
    status = rig.finish(run)
    assert (status.state, status.done, status.spend_usd) == ("over_budget", 1, pytest.approx(0.1 + 3 * 0.1))
    assert {(trial.faults, trial.strikes) for trial in rig.trials(run)} == {(0, 0)}


def test_calls_take_turns_when_each_estimate_is_larger_than_the_cap(rig):
    run, attempts = running_attempts(rig, 3, max_usd=1)
    while attempts:
        assert [attempt.ask(estimate_usd=50) for attempt in attempts] == [Grant.GRANTED] + [Grant.WAIT] * (
            len(attempts) - 1
        )
        attempt = attempts.pop(0)
        attempt.land(), attempt.end(), attempt.lease.release()
    assert rig.finish(run).state == "finished"


def test_a_grant_that_was_never_used_is_given_back(rig):
    run, [idle, waiting] = running_attempts(rig, 2, max_usd=1)
    assert (idle.ask(estimate_usd=50), waiting.ask()) == (Grant.GRANTED, Grant.WAIT)
    idle.end()
    assert (waiting.ask(), rig.spend(run).estimated_usd) == (Grant.GRANTED, 0)


def test_a_lost_lease_gets_no_grant(rig):
    _, [attempt] = running_attempts(rig, 1, max_usd=1)
    attempt.lease.worker.frozen = True
    rig.tick(61)
    assert attempt.ask() is Grant.REFUSED


@pytest.mark.parametrize("cap", ["max_usd", "max_usd_per_trial"])
def test_a_cap_on_an_unpriced_model_is_refused(rig, cap):
    with pytest.raises(ConfigError, match="`mystery` has no price"):
        rig.submit(target(model="mystery"), **{cap: 1})
    run = rig.submit(target(model="mystery"))
    assert rig.status(run).spend_usd is None
    with pytest.raises(ConfigError, match="`mystery` has no price"):
        rig.resume(run, max_usd=1)


def test_a_run_whose_agent_called_an_unpriced_model_has_no_total_and_takes_no_cap(rig):
    run, [attempt] = running_attempts(rig, 1)
    attempt.call(model="mystery", priced=False, usd=None), attempt.end(), attempt.lease.release()
    assert (rig.status(run).spend_usd, rig.spend(run).usd) == (None, None)
    with pytest.raises(ConfigError, match="no price"):
        rig.resume(run, max_usd=1)


def test_a_first_cap_waits_for_the_trials_that_would_not_heed_it(rig):
    run, [attempt] = running_attempts(rig, 1)
    rig.steer(runs.pause, run)
    with pytest.raises(ConflictError, match="began with no cap"):
        rig.resume(run, max_usd=1)
    attempt.end(), attempt.lease.release()
    assert rig.resume(run, max_usd=1).max_usd == 1


def test_without_a_cap_a_call_is_granted_unless_its_attempt_or_run_has_ended(rig):
    def granted(attempt, call=1, key=None):
        wanted = GrantRequest(key=key or attempt.lease.key, call=call, estimate_usd=0.4)
        return rig.serve(budget.grant, (attempt.id, wanted)) is Grant.GRANTED

    run, [lost, ended, cancelled] = running_attempts(rig, 3)
    with pytest.raises(ForbiddenError):
        granted(lost, key="another")
    assert [granted(lost), granted(lost)] == [True, True]
    lost.lease.release()
    assert (rig.spend(run).lost_calls, rig.spend(run).estimated_usd) == (1, 0.4)
    assert granted(ended)
    ended.end()
    assert not granted(ended, 2)
    assert rig.spend(run).lost_calls == 1
    rig.steer(runs.cancel, run)
    assert not granted(cancelled)
