import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from evalfarm_api.lanes import MAX_TOGETHER, Convoy, Lane
from evalfarm_store.tables import Run
from tests.integration.api.rig import CALL_USD, Worker, on_postgres
from tests.unit.scheduler.test_replicas import until_one_waits


def test_items_that_come_while_a_convoy_is_busy_go_together_and_never_join_the_call_that_has_begun():
    calls, begun, go_on = [], threading.Event(), threading.Event()

    @Convoy
    def doubled(where, items):
        calls.append((where, list(items)))
        begun.set()
        go_on.wait(10)
        return [2 * item for item in items]

    async def ask():
        first = asyncio.create_task(doubled("here", 1))
        await asyncio.to_thread(begun.wait, 10)
        later = [asyncio.create_task(doubled(*asked)) for asked in (("here", 2), ("there", 3), ("here", 4))]
        await asyncio.sleep(0)
        later.pop(0).cancel()
        await asyncio.sleep(0)
        go_on.set()
        return await asyncio.gather(first, *later)

    assert asyncio.run(ask()) == [2, 6, 8]
    assert calls == [("here", [1]), ("here", [2, 4]), ("there", [3])]


def test_a_convoy_goes_on_after_a_failure():
    inverted = Convoy(lambda _, items: [1 / item for item in items])
    with pytest.raises(ZeroDivisionError):
        asyncio.run(inverted(None, 0))
    assert asyncio.run(inverted(None, 2)) == 0.5


def test_a_convoy_takes_only_so_many():
    lane, go_on = Lane("busy", 1), threading.Event()

    async def ask():
        convoy = Convoy(lambda _, items: [(item, len(items)) for item in items], lane)
        lane.threads.submit(go_on.wait, 10)
        asked = [asyncio.create_task(convoy(None, item)) for item in range(MAX_TOGETHER + 5)]
        await asyncio.sleep(0)
        go_on.set()
        return await asyncio.gather(*asked)

    assert asyncio.run(ask()) == list(enumerate([MAX_TOGETHER] * MAX_TOGETHER + [5] * 5))


@on_postgres
def test_a_run_that_stays_locked_holds_up_its_own_results_and_no_other(farm):
    stuck, other = Worker(farm), Worker(farm)
    run_id = farm.submit()
    stuck.claim_block(), stuck.start()
    farm.submit()
    other.claim_block(), other.start()
    with ThreadPoolExecutor() as pool, farm.database.write() as transaction:
        transaction.lock(Run, run_id)
        booked = pool.submit(stuck.call)
        until_one_waits(farm.database)
        other.call(), other.end()
        assert not booked.done()
    booked.result()
    assert [(run.done, run.spend_usd) for run in farm.client.runs()] == [(1, CALL_USD), (0, CALL_USD)]
