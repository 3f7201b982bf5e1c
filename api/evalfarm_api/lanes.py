"""Threads for what workers ask, apart from those that serve everyone else.

A heartbeat or a grant then never queues behind results, and a flood of results never holds up a user's request.
"""

import asyncio
import functools
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, NamedTuple, ParamSpec, TypeVar

Given = ParamSpec("Given")
Where = TypeVar("Where")
Item = TypeVar("Item")
Value = TypeVar("Value")

MAX_TOGETHER = 100


class Lane:
    """Decorates a function that blocks, so that it can be awaited."""

    def __init__(self, name: str, threads: int) -> None:
        self.threads = ThreadPoolExecutor(threads, name)

    def __call__(self, work: Callable[Given, Value]) -> Callable[Given, Awaitable[Value]]:
        @functools.wraps(work)
        async def queued(*arguments: Given.args, **named: Given.kwargs) -> Value:
            call = functools.partial(work, *arguments, **named)
            return await asyncio.get_running_loop().run_in_executor(self.threads, call)

        return queued


class Convoy(Generic[Where, Item, Value]):
    """Decorates a function that blocks and gives a value for each of many items, so that one item can be awaited.

    Items that come while its lane is busy go together. None joins a call that has begun, so no value is out of date.
    """

    def __init__(self, work: Callable[[Where, list[Item]], Sequence[Value]], lane: Lane | None = None) -> None:
        self._work, self._lane = work, lane or Lane(work.__name__, 1)
        self._lock = threading.Lock()
        self._boarding: dict[Where, tuple[list[Item], asyncio.Future[Sequence[Value]]]] = {}

    async def __call__(self, where: Where, item: Item) -> Value:
        with self._lock:
            if where not in self._boarding or len(self._boarding[where][0]) == MAX_TOGETHER:
                items: list[Item] = []
                self._boarding[where] = items, asyncio.wrap_future(self._lane.threads.submit(self._go, where, items))
            items, values = self._boarding[where]
            place = len(items)
            items.append(item)
        # Shielded, or a request that is given up would cancel the others.
        return (await asyncio.shield(values))[place]

    def _go(self, where: Where, items: list[Item]) -> Sequence[Value]:
        with self._lock:
            if self._boarding[where][0] is items:
                del self._boarding[where]
        return self._work(where, items)


class Road(NamedTuple):
    """Groups take one thread, so that more gather meanwhile. A request that must go alone holds up none of them."""

    groups: Lane
    singles: Lane


HEARTBEATS = Road(Lane("heartbeats", 1), Lane("heartbeat", 2))
GRANTS = Road(Lane("grants", 1), Lane("grant", 4))
JOBS = Road(Lane("jobs", 1), Lane("job", 4))
# Many, since each may wait for a distant bucket.
UPLOADS = Lane("uploads", 32)
