"""A token's daily cap."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from evalfarm_aggregator.fold import fold
from evalfarm_api import tokens
from evalfarm_scheduler import budget, replays, reruns
from evalfarm_schemas.access import TokenRequest
from evalfarm_schemas.errors import ConfigError, ConflictError
from evalfarm_schemas.jobs import Grant, GrantRequest
from evalfarm_schemas.ledger import Outcome
from evalfarm_schemas.replay import ReplayRequest, RerunRequest
from tests.support.past import DAY
from tests.support.scheduling import CALL_USD, fault, succeed, target
from tests.unit.scheduler.test_replicas import until_one_waits

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def act_as(rig, daily_usd):
    token = rig.do(tokens.create, TokenRequest(name="ci", role="submit", daily_usd=daily_usd))
    rig.policy = replace(rig.policy, caller=token.id)
    return lambda: next(t.spent_today_usd for t in rig.do(listing) if t.id == token.id)


def listing(transaction):
    return tokens.listing(transaction, after="", limit=10)


@on_sqlite
def test_runs_share_the_cap_say_what_stopped_them_and_go_on_the_next_day(rig):
    rig.join(2)
    spent = act_as(rig, 0.7)
    made = [rig.submit(max_usd=100), rig.submit()]
    statuses = [rig.finish(run) for run in made]
    assert [(status.state, status.cause) for status in statuses] == [("over_budget", "token_cap")] * 2
    assert (sum(rig.billed), spent()) == pytest.approx((0.7, 0.7))
    report = fold(rig.evidence(made[0]))
    assert "`ci` reached its daily cap of $0.7. Go on from 2027-01-16 00:00 UTC" in report.reason
    assert (report.exit_code, report.next_step.command) == (2, f"evalfarm resume {made[0]}")
    with pytest.raises(ConflictError, match="daily cap"):
        rig.resume(made[0], max_usd=200)
    assert rig.finish(late := rig.submit()).spend_usd == 0
    assert (rig.status(late).cause, rig.finish(rig.submit(target(provider=None))).state) == ("token_cap", "finished")

    rig.tick(DAY)
    assert spent() == 0
    for run in made:
        rig.resume(run)
    assert [(status.state, status.cause) for status in map(rig.finish, made)] == [("finished", None)] * 2
    assert spent() == pytest.approx(0.5)


@on_sqlite
def test_whoever_sets_a_run_going_pays(rig):
    rig.join()
    rig.finish(run := rig.submit(scenarios=1))
    first = act_as(rig, 0.3)
    rig.do(reruns.add, rig.policy, run, RerunRequest(scenario="s0", repeats=3), None)
    assert (rig.finish(run).cause, first()) == ("token_cap", pytest.approx(0.3))
    replay = rig.do(replays.register, rig.policy, run, ReplayRequest(), None)
    fork = rig.do(replays.register, rig.policy, run, ReplayRequest(fork_at=1), None)
    assert (replay.payer, fork.payer) == (None, rig.policy.caller)
    rig.steer(lambda _, locked: setattr(locked, "state", "cancelled"), replay.id)
    assert rig.finish(fork.id).cause == "token_cap"
    second = act_as(rig, 1)
    rig.resume(run)
    assert (rig.finish(run).state, first(), second()) == ("finished", pytest.approx(0.3), pytest.approx(0.3))


@on_sqlite
def test_an_unpriced_model_is_refused(rig):
    run = rig.submit(target(model="mystery"))
    act_as(rig, 1)
    for ask in (lambda: rig.submit(target(model="mystery")), lambda: rig.resume(run)):
        with pytest.raises(ConfigError, match=r"token `ci` cannot hold.*`mystery` has no price"):
            ask()


@on_sqlite
@pytest.mark.parametrize("later", [0, DAY])
def test_a_lost_call_counts_at_its_estimate_until_its_line_comes(rig, later):
    worker, spent = rig.join(), act_as(rig, 1)
    rig.submit()
    attempt = rig.take()[0].start()
    attempt.ask(estimate_usd=0.4)
    worker.leases.clear()
    rig.tick(61)
    assert spent() == pytest.approx(0.4)
    rig.take(31 + later)[0].start().call()
    attempt.land()
    assert spent() == pytest.approx(0.2)


@on_sqlite
@pytest.mark.parametrize("seed", range(2))
def test_however_calls_interleave_the_cap_holds_and_the_count_is_the_runs_own(rig, seed):
    chance, spent = random.Random(seed), act_as(rig, 1.2)
    rig.join(3)
    made = [rig.submit(target(arms=1)) for _ in range(3)]
    attempts = [lease.start() for lease in rig.take()]
    while spent() < 1.2 - 1e-9:
        attempt = chance.choice(attempts)
        if attempt.flying and chance.random() < 0.4:
            attempt.land(chance.choice([Outcome.COMPLETE, Outcome.BROKEN, Outcome.RATE_LIMITED]))
        else:
            attempt.ask()
        assert spent() + CALL_USD * sum(len(one.flying) for one in attempts) <= 1.2 + 1e-9
    for attempt in attempts:
        assert succeed(attempt) == fault("interrupted")
    assert spent() == pytest.approx(sum(rig.spend(run).usd + rig.spend(run).estimated_usd for run in made))


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_two_replicas_do_not_both_grant_the_last_of_it(rig):
    rig.join(2)
    act_as(rig, CALL_USD)
    rig.submit(), rig.submit()
    one, other = (lease.start() for lease in rig.take())
    with ThreadPoolExecutor() as pool, rig.database.write() as transaction:
        wanted = GrantRequest(key=one.lease.key, call=1, estimate_usd=CALL_USD)
        assert budget.grant(transaction, rig.policy, [(one.id, wanted)]) == [Grant.GRANTED]
        asked = pool.submit(other.ask)
        until_one_waits(rig.database)
    assert asked.result() is Grant.WAIT
