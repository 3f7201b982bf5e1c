from datetime import UTC, datetime

import pytest

from evalfarm_aggregator.fold import fold
from evalfarm_scheduler import holding, labelling, playback, replays, reruns, runs
from evalfarm_schemas.errors import ConfigError, ConflictError, ForbiddenError
from evalfarm_schemas.gc import TrashStep
from evalfarm_schemas.labels import LabelRequest
from evalfarm_schemas.ledger import LedgerLine
from evalfarm_schemas.replay import Cause, ReplayRequest, RerunRequest
from evalfarm_schemas.report import ExitCode, Gate
from evalfarm_schemas.runs import RunState
from evalfarm_schemas.trials import FaultKind
from evalfarm_store import gc
from evalfarm_store.score_tables import ScoreEntry
from evalfarm_store.tables import ProviderHealth, Run, RunArm
from tests.support.scheduling import CALL_USD, PASSED, WRONG, fault


def outcome(attempt):
    """The candidate always fails s0."""
    return WRONG if (attempt.arm, attempt.lease.order.scenario.name) == ("arm1", "s0") else PASSED


def live(attempt):
    attempt.call(tool_calls=["bash"], tool_digests=["same"])
    attempt.call(tool_calls=["bash"], tool_digests=[attempt.arm])
    attempt.call()
    return outcome(attempt)


def recording_of(attempt):
    return attempt.rig.do(lambda t: playback.recording(t, holding.own(t, attempt.id, attempt.lease.key)))


def replayed(attempt):
    fork_at = next(trial.fork_at for trial in attempt.lease.order.trials if trial.arm == attempt.arm)
    for line in recording_of(attempt).lines:
        free = {"usd": 0.0, "replayed": {"call": line.call}} if line.call < (fork_at or 99) else {}
        attempt.call(**free)
    return outcome(attempt)


def recorded(rig, **options):
    run_id = rig.submit(**{"scenarios": 2, "confirm": False} | options)
    rig.join(4)
    rig.finish(run_id, live)
    return run_id


def replay(rig, run_id, key=None, **wish):
    return rig.do(replays.register, rig.policy, run_id, ReplayRequest(**wish), key).id


def rerun(rig, run_id, key=None, scenario="s0", **wish):
    rig.do(reruns.add, rig.policy, run_id, RerunRequest(scenario=scenario, **wish), key)


def test_a_replay_needs_no_provider_reaches_the_same_verdict_and_leaves_no_history(rig):
    first = recorded(rig, confirm=True, max_usd=100)
    rig.do(labelling.add, first, LabelRequest(trials=["t1-1"], passed=True, override=True), "someone")
    rig.workers[0].beat(providers=[])
    health = [row.model_dump() for row in rig.rows(ProviderHealth)]

    status = rig.finish(again := replay(rig, first, "key"), replayed)

    before, after = fold(rig.evidence(first)), fold(rig.evidence(again))
    assert (status.state, status.spend_usd, status.replay_of) == (RunState.FINISHED, 0, first)
    assert after.comparisons[0].gate is Gate.REGRESSION
    assert after.comparisons[0].confirmations == before.comparisons[0].confirmations
    assert (after.replay.same, after.replay.changed, after.replay.live_calls) == (status.trials, [], 0)
    assert {row.run_id for table in (ScoreEntry, RunArm) for row in rig.rows(table)} == {first}
    assert [row.model_dump() for row in rig.rows(ProviderHealth)] == health
    assert replay(rig, first, "key") == again


def test_a_trial_that_diverges_is_neither_retried_nor_failed_nor_a_fault(rig):
    again = replay(rig, recorded(rig, scenarios=1))

    rig.finish(again, lambda attempt: fault(FaultKind.DIVERGED) if attempt.arm == "arm1" else replayed(attempt))

    found = rig.evidence(again)
    trial, report = found.trials[1], fold(found)
    assert (trial.state, trial.passed, trial.attempts, trial.faults) == ("dropped", None, 1, 0)
    assert [(one.trial_id, one.divergence) for one in report.replay.diverged] == [("t1-2", "It met diverged.")]
    assert report.exit_code is ExitCode.INCOMPLETE
    rig.resume(again, retry_faults=True)
    rig.finish(again, replayed)
    assert fold(rig.evidence(again)).replay.diverged == []


def test_a_trial_without_a_recording_is_not_run(rig):
    first = rig.submit(scenarios=2, confirm=False)
    rig.join()
    rig.take()[0].run(live)
    with pytest.raises(ConflictError, match="still going"):
        replay(rig, first)
    rig.steer(runs.cancel, first)

    rig.finish(again := replay(rig, first), replayed)

    assert [trial.attempts for trial in rig.trials(again)] == [1, 1, 0, 0]
    assert fold(rig.evidence(again)).replay.unrecorded == 2


def test_only_the_attempt_that_replays_a_recording_can_read_it_and_gc_spares_it(rig):
    first = rig.submit(scenarios=1, confirm=False)
    rig.join()

    def refused(attempt):
        with pytest.raises(ForbiddenError):
            recording_of(attempt)
        return live(attempt)

    rig.finish(first, refused)
    replay(rig, first)
    attempt = rig.take(100)[0].start()
    rig.do(gc.trash, TrashStep(older_than_s=1))
    assert [run.expired_at for run in rig.rows(Run)] == [None, None]
    assert len(recording_of(attempt).lines) == 3
    attempt.end()
    with pytest.raises(ForbiddenError):
        recording_of(attempt)


def test_a_forked_rerun_pays_from_where_the_arms_parted_and_leaves_the_gate(rig):
    run_id = recorded(rig)
    spent = rig.spend(run_id).usd
    for _ in range(2):
        rerun(rig, run_id, "key", fork=True, repeats=4)

    rig.finish(run_id, replayed)

    report = fold(rig.evidence(run_id))
    (reading,) = report.reruns
    assert (reading.fork_step, reading.cause, reading.passed) == (2, Cause.FOLLOWS, {"arm0": 4, "arm1": 0})
    assert report.spend_usd - spent == pytest.approx(8 * 2 * CALL_USD)
    assert report.comparisons[0].gate is Gate.SUSPECTED


def test_a_rerun_confirms_a_suspected_regression_and_confirming_then_buys_nothing(rig):
    run_id = recorded(rig)
    rerun(rig, run_id)
    trials = rig.finish(run_id, live).trials
    assert fold(rig.evidence(run_id)).comparisons[0].regressions == ["s0"]
    rig.resume(run_id, confirm=True)
    assert rig.finish(run_id).trials == trials == 4 + 16


def test_a_rerun_that_cannot_be_made_says_why_and_changes_nothing(rig):
    run_id = recorded(rig, max_usd=12 * CALL_USD)
    for wish, complaint in [
        ({"scenario": "s00"}, "no scenario `s00`. Did you mean `s0`"),
        ({"arm": "arm0"}, "no candidate `arm0`"),
        ({"scenario": "s1", "fork": True}, "no pair to fork"),
        ({}, f"Raise it: evalfarm rerun {run_id} s0 --max-usd"),
    ]:
        with pytest.raises(ConfigError, match=complaint):
            rerun(rig, run_id, **wish)
    assert (rig.status(run_id).state, rig.status(run_id).trials) == (RunState.FINISHED, 4)
    with pytest.raises(ConfigError, match="is a replay"):
        rerun(rig, replay(rig, run_id))
    rerun(rig, run_id, max_usd=100)
    with pytest.raises(ConflictError, match="Let it finish"):
        rerun(rig, run_id)


def ledger(steps):
    """A letter is a tool call, `.` a reply that ends its turn, `-` one that does not, and `!` a failed call."""
    usual = {"seq": 1, "started_at": datetime.now(UTC), "dialect": "chat", "stream": False, "model": "m"}
    return [
        LedgerLine(
            **usual | {"duration_ms": 1, "priced": True, "outcome": "server_error" if step == "!" else "complete"},
            call=place + 1,
            turn=steps[:place].count("."),
            tool_digests=[step] if step.isalpha() else None,
        )
        for place, step in enumerate(steps)
    ]


@pytest.mark.parametrize(
    ("one", "other", "step"),
    [
        ("abc.", "abd.", 3),
        ("a!bc.", "ab.", 3),
        ("ab.", "ab.", 3),
        ("a.b.", "a.c.", 3),
        ("--.", "--.", 1),
        ("ab", "abc.", 2),
        ("", "a.", 1),
    ],
)
def test_arms_part_at_the_first_step_not_known_to_be_the_same(one, other, step):
    assert reruns.parting(ledger(one), ledger(other)) == reruns.parting(ledger(other), ledger(one)) == step


def test_a_fork_takes_the_pair_of_the_trial_that_is_named(rig):
    run_id = recorded(rig, repeats=2)
    failed = [trial.id for trial in rig.evidence(run_id).trials if not trial.passed]
    elsewhere = next(trial.id for trial in rig.evidence(run_id).trials if trial.scenario != "s0")
    with pytest.raises(ConfigError, match=f"Trial {elsewhere} is not in a pair of `s0`"):
        rerun(rig, run_id, fork=True, trial=elsewhere)
    rerun(rig, run_id, fork=True, trial=failed[1])
    assert rig.evidence(run_id).reruns[0].pair.failed_trial == failed[1]
