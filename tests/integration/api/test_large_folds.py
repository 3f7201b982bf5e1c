import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import sqlalchemy as sa

from evalfarm_api import reports
from tests.integration.api.rig import Worker, on_both_databases


class Gate:
    """Holds up the folds of runs with more than one trial, which count as large."""

    def __init__(self, fold):
        self._fold, self.open, self.reached, self.folds = fold, threading.Event(), threading.Event(), []

    def __call__(self, evidence):
        if len(evidence.trials) > 1:
            self.folds.append(evidence.registration.run_id)
            self.reached.set()
            assert self.open.wait(30)
        return self._fold(evidence)


@pytest.fixture
def gate(monkeypatch):
    found = Gate(reports._fold)
    found.open.set()
    monkeypatch.setattr(reports, "LARGE_RUN", 1)
    monkeypatch.setattr(reports, "_fold", found)
    yield found
    found.open.set()


def finished(farm, repeats):
    run_id = farm.submit(repeats=repeats)
    Worker(farm).work()
    return run_id


def outdate(farm, *run_ids):
    for run_id in run_ids:
        farm.change(sa.text("UPDATE runs SET version = version + 1 WHERE id = :id").bindparams(id=run_id))


@on_both_databases
def test_large_runs_are_folded_one_at_a_time_and_hold_up_no_small_or_stored_report(farm, gate):
    client, (large, stored, small) = farm.client, (finished(farm, repeats) for repeats in (2, 3, 1))
    outdate(farm, large, small)
    ending = farm.submit(repeats=4)
    gate.open.clear(), gate.reached.clear(), gate.folds.clear()
    with ThreadPoolExecutor(5) as pool:
        asked = [pool.submit(client.report, large) for _ in range(2)]
        assert gate.reached.wait(30)
        rebuilt, receipt = pool.submit(client.report, large, rebuild_ledgers=True), pool.submit(client.receipt, large)
        working = pool.submit(Worker(farm).work)
        while client.status(ending).done < 4:
            time.sleep(0.05)

        assert [client.report(run_id).arms[0].trials for run_id in (small, stored)] == [1, 3]
        assert all(run_id in client.receipt(run_id).text for run_id in (small, stored))
        assert not wait([*asked, rebuilt, receipt, working], 0.5).done
        assert gate.folds == [large]
        gate.open.set()

    assert [found.result().arms[0].trials for found in (*asked, rebuilt)] == [2, 2, 2]
    assert large in receipt.result().text
    assert client.status(ending).settled
    # The second request for the report found the first's.
    assert sorted(gate.folds) == sorted([large] * 3 + [ending])


@pytest.mark.parametrize("ask", ["report", "receipt"])
def test_the_client_waits_for_a_fold_past_its_usual_time_limit(farm, gate, ask):
    outdate(farm, run_id := finished(farm, 2))
    farm.client._http.timeout = 0.1
    gate.open.clear()
    threading.Timer(0.5, gate.open.set).start()

    assert run_id in getattr(farm.client, ask)(run_id).model_dump_json()
