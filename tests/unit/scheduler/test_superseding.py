from concurrent.futures import ThreadPoolExecutor

import pytest

from evalfarm_aggregator.fold import fold
from evalfarm_scheduler import runs, superseding
from evalfarm_schemas.errors import ConfigError
from tests.support.scheduling import target
from tests.unit.scheduler.test_replicas import until_one_waits

KEY = {"concurrency_key": "pr-7"}


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_only_a_new_run_cancels_and_only_what_has_its_key_and_has_not_ended(rig):
    worker = rig.join()
    rig.finish(ended := rig.submit(scenarios=1, **KEY))
    rig.steer(runs.pause, paused := rig.submit(**KEY))
    older = rig.submit(key="first", **KEY)
    [lease] = rig.take()
    others = [rig.submit(), rig.submit(concurrency_key="pr-8")]
    with pytest.raises(ConfigError):
        rig.submit(target(model="mystery"), max_usd=1, **KEY)
    assert rig.status(older).state == "running"

    newer = rig.submit(key="second", **KEY)
    assert (rig.submit(key="first", **KEY), rig.submit(key="second", **KEY)) == (older, newer)
    states = [rig.status(run).state for run in (ended, paused, older, newer, *others)]
    assert states == ["finished", "cancelled", "cancelled", "queued", "queued", "queued"]
    assert (worker.beat(), rig.events(older), rig.status(older).cause) == ([lease], ["run.cancelled"], "superseded")
    report = fold(rig.evidence(older))
    assert report.reason == f"The newer run {newer} has the same concurrency key, `pr-7`."
    assert (report.exit_code, report.next_step) == (2, None)

    rig.resume(older)
    assert rig.submit(key="second", **KEY) == newer
    assert [rig.status(run).state for run in (older, newer)] == ["running", "queued"]


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_of_two_that_replicas_register_at_once_the_later_is_left(rig, past):
    wanted = past.submission(**KEY)
    with ThreadPoolExecutor() as pool, rig.database.write() as transaction:
        first = superseding.register(transaction, rig.policy, wanted, None)
        second = pool.submit(rig.do, superseding.register, rig.policy, wanted, None)
        until_one_waits(rig.database)
    later = second.result()
    assert [rig.status(run.id).state for run in (first, later)] == ["cancelled", "queued"]
