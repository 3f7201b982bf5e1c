import asyncio
import threading

import pytest

from evalfarm_api.lanes import MAX_TOGETHER, Convoy, Lane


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


def test_a_convoy_takes_only_so_many_and_an_error_goes_to_its_own_item_alone():
    sizes, lane, go_on = [], Lane("busy", 1), threading.Event()

    def checked(_, items):
        sizes.append(len(items))
        return [ValueError(item) if item == 7 else item for item in items]

    async def ask():
        convoy = Convoy(checked, lane)
        lane.threads.submit(go_on.wait, 10)
        asked = [asyncio.create_task(convoy(None, item)) for item in range(MAX_TOGETHER + 5)]
        await asyncio.sleep(0)
        go_on.set()
        return await asyncio.gather(*asked, return_exceptions=True)

    answers = asyncio.run(ask())
    assert isinstance(answers.pop(7), ValueError)
    assert (answers, sizes) == ([*range(7), *range(8, MAX_TOGETHER + 5)], [MAX_TOGETHER, 5])
