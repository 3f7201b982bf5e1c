"""A worker's life: it joins the farm, claims what the queue brings, renews its leases, and leaves."""

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version

from evalfarm_schemas.errors import AuthenticationError, EvalfarmError, ForbiddenError, UnavailableError
from evalfarm_schemas.fleet import FarmInfo, Heartbeat, HeartbeatReply, HeldLease, Ownership, WorkerInfo, WorkerState
from evalfarm_schemas.jobs import Claim, ClaimReply
from evalfarm_worker import agents, leftovers
from evalfarm_worker.agents import plugins
from evalfarm_worker.cache import Cache
from evalfarm_worker.consumer import Consumer
from evalfarm_worker.depot import Depot
from evalfarm_worker.farm import Farm, patiently
from evalfarm_worker.health import Health
from evalfarm_worker.home import occupy
from evalfarm_worker.lease import Lease
from evalfarm_worker.relay import Relay
from evalfarm_worker.sandbox.base import FaultError
from evalfarm_worker.sandbox.docker import DockerSandbox
from evalfarm_worker.sandbox.pulling import Puller
from evalfarm_worker.slot import Slot
from evalfarm_worker.tasks.prefetch import Prefetcher
from evalfarm_worker.workshop import WorkerSettings, Workshop

log = logging.getLogger(__name__)

_REVIEW_SECONDS = 2
_REAP_SECONDS = 10
_LAST_WORDS_SECONDS = 10


@contextlib.contextmanager
def running(settings: WorkerSettings, say: Callable[[str], None]) -> Iterator["Worker"]:
    """A worker that has joined. On the way out it stops what is still running, and leaves nothing behind."""
    with contextlib.ExitStack() as stack:
        farm = stack.enter_context(contextlib.closing(Farm(settings.url, settings.token)))
        owner = farm.get("/farm", FarmInfo).farm_id
        relays = {
            name: stack.enter_context(contextlib.closing(Relay(provider, settings.keys.get(name))))
            for name, provider in settings.providers.items()
        }
        sandbox = leftovers.open_sandbox(
            settings.sandbox, owner, settings.worker_id, settings.resources, settings.slots
        )
        stack.callback(sandbox.close)
        home = stack.enter_context(occupy(settings.folder / owner, settings.worker_id, settings.sandbox))
        stack.callback(_quietly, lambda: leftovers.vacate(sandbox, home))
        sandbox.set_up(say)
        for problem in plugins.found().problems.values():
            log.warning("%s", problem)
        cache, health = Cache(farm, home.blobs), Health(sandbox, home.folder)
        tasks = settings.project.tasks
        depot = Depot(
            settings.folder / owner / "images", tasks.image_budget_mb << 20, Puller(tasks.pull_patience_s, say)
        )
        shop = Workshop(
            owner,
            farm,
            sandbox,
            home,
            cache,
            health,
            settings.providers,
            relays,
            settings.resources,
            threading.Event(),
            depot,
            settings.project,
            settings.vault,
        )
        yield stack.enter_context(contextlib.closing(Worker(settings, shop)))


class Worker:
    def __init__(self, settings: WorkerSettings, shop: Workshop) -> None:
        self._settings, self._shop = settings, shop
        self._version = version("evalfarm")
        self._agents = agents.available()
        self._changed = threading.Condition()
        self._leases: list[Lease] = []
        self._draining = self._abandoning = self._gone = False
        self._closed = threading.Event()
        self._beating = threading.Lock()
        self._refusal: EvalfarmError | None = None
        self._prefetcher = Prefetcher(shop, settings.slots)
        self._slots = [Slot(shop, self._prefetcher) for _ in range(settings.slots)]
        self._idle: queue.LifoQueue[Slot] = queue.LifoQueue()
        for slot in self._slots:
            self._idle.put(slot)
        shop.health.review()
        lease_seconds, info = self._beat(), self._info()
        queues = {info.queue, info.own_queue}
        self._consumer = Consumer(settings.broker_url, queues, info.slots, self._take, self._wants_work)
        chores = [
            # However short a lease is, it outlasts two beats that fail.
            (self._keep_beating, min(info.beat_seconds, lease_seconds / 4)),
            (shop.health.review, _REVIEW_SECONDS),
            (self._tidy, _REAP_SECONDS),
        ]
        for chore, seconds in chores:
            threading.Thread(target=self._repeat, args=(chore, seconds), name="worker", daemon=True).start()

    def check(self) -> None:
        """Raises why this worker can never work again, if it cannot."""
        if self._refusal:
            raise self._refusal
        if not self._consumer.alive:
            raise UnavailableError("The worker's Celery consumer has stopped. Check EVALFARM_BROKER_URL.")

    def drain(self) -> None:
        """Takes no more jobs. The blocks under way run to their end."""
        self._draining = True

    def wait_idle(self, seconds: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._leases, seconds)

    def close(self) -> None:
        with self._changed:
            self._draining = self._abandoning = True
            for lease in self._leases:
                lease.stop()
        self._consumer.close()
        self._prefetcher.close()
        self.wait_idle(_LAST_WORDS_SECONDS)
        self._shop.leaving.set()
        self.wait_idle(None)
        self._closed.set()
        self._gone = True
        _quietly(self._beat)
        closing = [threading.Thread(target=slot.close) for slot in self._slots]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in closing:
                step(thread)

    def _wants_work(self) -> bool:
        return self._state() is WorkerState.READY

    def _take(self, job_id: str) -> None:
        """The Celery task."""
        lease = Lease(job_id)
        with self._changed:
            if self._abandoning:
                return
            self._leases.append(lease)
        slot = self._idle.get()
        try:
            claim, asked_at = Claim(key=lease.key, worker_id=self._settings.worker_id), time.monotonic()
            reply = patiently(lambda: self._shop.farm.ask(f"/jobs/{job_id}/claim", claim, ClaimReply), lease.stopped)
            if reply.assignment:
                lease.renewed(asked_at, reply.assignment.lease_seconds)
                lease.label = reply.assignment.lease
                log.info("Running a job", extra={"lease": lease.label})
                slot.run(lease, reply.assignment.order)
        except EvalfarmError as error:
            log.warning("A job could not be claimed: %s", error, extra={"job_id": job_id})
        finally:
            self._idle.put(slot)
            with self._changed:
                self._leases.remove(lease)
                self._changed.notify_all()

    def _state(self) -> WorkerState:
        if self._draining:
            return WorkerState.GONE if self._gone else WorkerState.DRAINING
        return WorkerState.SICK if self._shop.health.problem else WorkerState.READY

    def _info(self) -> WorkerInfo:
        settings, health = self._settings, self._shop.health
        return WorkerInfo(
            id=settings.worker_id,
            name=settings.name,
            version=self._version,
            pool=settings.pool,
            sandbox=settings.sandbox,
            slots=settings.slots,
            providers=sorted(settings.providers),
            agents=self._agents,
            embedded=settings.embedded,
            state=self._state(),
            problem=health.problem,
            missing_images=health.missing_images,
            held_tasks=self._shop.depot.held_tasks,
        )

    def _beat(self) -> float:
        """Returns for how long leases were renewed."""
        with self._beating:
            with self._changed:
                claimed = [lease for lease in self._leases if lease.label]
            beat = Heartbeat(
                worker=self._info(), leases=[HeldLease(job_id=held.job_id, key=held.key) for held in claimed]
            )
            asked_at = time.monotonic()
            reply = self._shop.farm.ask("/heartbeats", beat, HeartbeatReply, seconds=5)
        for lease in claimed:
            if lease.key in reply.stop:
                lease.stop()
            else:
                lease.renewed(asked_at, reply.lease_seconds)
        return reply.lease_seconds

    def _keep_beating(self) -> None:
        try:
            self._beat()
        except (AuthenticationError, ForbiddenError) as error:
            self._refusal = error

    def _tidy(self) -> None:
        shop = self._shop
        with self._changed:
            in_use_since = min((lease.started_at for lease in self._leases), default=time.time())
        shop.cache.trim(in_use_since)
        # An embedded farm clears up when a command starts, and knows its dead by their locks alone.
        if not self._settings.embedded:
            leftovers.clear_up(shop.farm, shop.owner, shop.home.folder.parent)
            shop.sandbox.reap(self._dead_among)
        if isinstance(shop.sandbox, DockerSandbox):
            shop.depot.trim(shop.sandbox.api)

    def _dead_among(self, seen: Ownership) -> Ownership:
        others = [worker_id for worker_id in seen.workers if worker_id != self._settings.worker_id]
        return self._shop.farm.ask("/orphans", Ownership(workers=others, leases=seen.leases), Ownership)

    def _repeat(self, chore: Callable[[], None], seconds: float) -> None:
        failing = False
        while not self._closed.is_set():
            try:
                chore()
                failing = False
            except Exception as error:
                if not failing and not self._closed.is_set():
                    log.warning("%s", error, exc_info=not isinstance(error, EvalfarmError | FaultError))
                failing = True
            self._closed.wait(seconds)


def _quietly(step: Callable[[], object]) -> None:
    try:
        step()
    except (EvalfarmError, FaultError) as error:
        log.info("%s", error)
