"""The scheduler on a real database, with a clock that tests move, a list for a broker, and stand-in workers."""

import secrets
import tempfile
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from sqlmodel import SQLModel, select

from evalfarm import publishing
from evalfarm_aggregator import verification
from evalfarm_api.plane import Plane
from evalfarm_api.reports import finish_runs, seal_of
from evalfarm_api.sequential import Reader
from evalfarm_scheduler import attempts, budget, leases, reconciler, runs, superseding, together
from evalfarm_scheduler.dispatch import dispatch
from evalfarm_scheduler.policy import Policy
from evalfarm_schemas.base import digest_of
from evalfarm_schemas.fleet import Heartbeat, HeldLease, WorkerInfo
from evalfarm_schemas.jobs import (
    AttemptReport,
    AttemptStart,
    Claim,
    Grant,
    GrantRequest,
    JobKind,
    LedgerUpdate,
    OpenCall,
    Release,
)
from evalfarm_schemas.ledger import GENESIS, LedgerLine, Outcome, Tokens
from evalfarm_schemas.project import Project
from evalfarm_schemas.registration import Submission
from evalfarm_schemas.runs import ACTIVE_STATES, Resumption, RunState
from evalfarm_schemas.scenario import Prepared, ScenarioInfo
from evalfarm_schemas.selfcheck import Rigour, Selfcheck
from evalfarm_schemas.suite import SandboxKind
from evalfarm_schemas.trials import AttemptEnd, Fault, FaultKind, Result, TrialState, Verdict
from evalfarm_store import evidence, signatures
from evalfarm_store.blobs import Blobs
from evalfarm_store.database import OutOfTurnError, Transaction
from evalfarm_store.tables import Attempt, Blob, Farm, Job, JobState, Notice, Preparation, Run, Scenario, Trial

CALL_USD = 0.1
LOG = digest_of(b"the same log every time")
PASSED = Result(stop="completed", verdict=Verdict(ok=True, detail="ok"), turns=1, agent_seconds=1)
WRONG = PASSED.model_copy(update={"verdict": Verdict(ok=False, detail="wrong")})


def fault(kind):
    return Fault(kind=kind, message=f"It met {kind}.")


def target(name="agent", provider="openai", arms=2, **settings):
    route = {"provider": provider, "model": "priced"} if provider else {}
    plans = [{"name": f"arm{number}", **route, **settings} for number in range(arms)]
    return {"name": name, "agent": "basic" if provider else "nop", "arms": plans}


def policy(project=None, **settings):
    return Policy(Project(prices={"priced": {"input": 1, "output": 1}}, **project or {}), **settings)


class ListBroker:
    def __init__(self):
        self.messages, self.problem = [], None

    def publish(self, jobs):
        self.messages.extend(jobs)


class Rig:
    """With `times` above 1, every request of a worker's is made that often, and must get the same answer."""

    def __init__(self, database, monkeypatch=None):
        self.database, self.broker, self.policy = database, ListBroker(), policy()
        self.workers, self.times, self.billed, self.now = [], 1, [], 1_800_000_000.0
        self.check, self.reader = lambda order: Selfcheck(), None
        if monkeypatch:
            monkeypatch.setattr(Transaction, "now", lambda _: self.now)
        with database.write() as transaction:
            for table in reversed(SQLModel.metadata.sorted_tables):
                transaction.exec(sa.delete(table))
            transaction.add(Farm(id="farm", api_seen_at=transaction.now()))
            signatures.make_key(transaction)
        self._folder = tempfile.TemporaryDirectory()

    def do(self, function, *arguments):
        with self.database.write() as transaction:
            return function(transaction, *arguments)

    def serve(self, step, asked):
        with suppress(OutOfTurnError):
            return together.as_group(self.database, self.policy, step, [asked])[0]
        return together.alone(self.database, self.policy, step, asked)

    def request(self, step, asked):
        answers = [self.serve(step, asked) for _ in range(self.times)]
        assert answers == answers[:1] * self.times
        return answers[0]

    def rows(self, table, *conditions):
        with self.database.read() as transaction:
            return transaction.exec(select(table).where(*conditions)).all()

    def submit(self, *targets, scenarios=3, repeats=1, prepared=True, key=None, tasks=False, **options):
        digests = [digest_of(b"%d" % number) for number in range(scenarios)]
        with self.database.write() as transaction:
            transaction.add_missing([Blob(digest=digest, size=1, touched_at=0) for digest in digests])
            transaction.add_missing([Scenario(digest=d, info=_info(f"s{n}", d, tasks)) for n, d in enumerate(digests)])
            if prepared:
                empty = {"sandbox": SandboxKind.DOCKER, "workspace": None, "truth": None, "rigour": Rigour.BASIC}
                transaction.add_missing([Preparation(scenario=digest, **empty) for digest in digests])
        wanted = Submission(targets=targets or [target()], scenarios=digests, repeats=repeats, **options)
        return self.do(superseding.register, self.policy, wanted, key).id

    def join(self, slots=1, **info):
        self.workers.append(worker := Worker(self, slots, info))
        worker.beat()
        return worker

    def dispatch(self):
        dispatch(self.database, self.policy, self.broker)

    def tick(self, seconds=0):
        """Time passes with the API up and the workers that are not frozen beating. Then each loop takes a turn."""
        self.now += seconds
        if seconds:
            self.do(lambda transaction: transaction.exec(sa.update(Farm).values(api_seen_at=self.now)))
            for worker in self.workers:
                if not worker.frozen:
                    worker.beat()
            reconciler.reconcile(self.database, self.policy)
        self.dispatch()

    def aggregate(self):
        self.reader = self.reader or Reader(self.plane)
        self.reader.step()
        finish_runs(self.plane)

    @property
    def plane(self):
        return Plane(self.database, Blobs(self._folder.name, self.database), self.policy)

    def take(self, seconds=0):
        """The leases that the workers get from one turn of the loops."""
        self.tick(seconds)
        return [lease for worker in self.workers if not worker.frozen for lease in worker.take()]

    def open_up(self):
        """Runs the first blocks, and leaves the rest."""
        for lease in self.take():
            lease.run()

    def finish(self, run_id, behaviour=None, seconds=31, turns=200):
        """Works until the run stops. Time passes only while there is nothing to do."""
        for _ in range(turns):
            taken = self.take()
            for lease in taken:
                lease.run(behaviour)
            if not taken:
                self.aggregate()
                if (status := self.status(run_id)).state not in ACTIVE_STATES:
                    self.check_books(run_id)
                    return status
                self.tick(seconds)
        raise AssertionError(f"The run does not stop: {self.status(run_id)}")

    def status(self, run_id):
        with self.database.read() as transaction:
            return runs.status(transaction, runs.find(transaction, run_id))

    def spend(self, run_id):
        with self.database.read() as transaction:
            return evidence.spend(transaction, runs.find(transaction, run_id))

    def evidence(self, run_id):
        with self.database.read() as transaction:
            return evidence.evidence(transaction, runs.find(transaction, run_id))

    def verify(self, run_id):
        """Its sealed bundle, as a reader who trusts the farm's key finds it."""
        plane = self.plane
        farm = SimpleNamespace(
            receipt=lambda run: seal_of(plane, run),
            download=lambda digest, file: file.write_bytes(b"".join(plane.blobs.get(digest))),
        )
        with tempfile.TemporaryDirectory() as folder:
            publishing._download(farm, run_id, Path(folder), [])
            return verification.verify(Path(folder), [self.do(signatures.key_info).key])

    def trials(self, run_id):
        return sorted(self.rows(Trial, Trial.run_id == run_id), key=lambda trial: (trial.block, trial.place))

    def events(self, run_id):
        return sorted(notice.event for notice in self.rows(Notice, Notice.run_id == run_id))

    def steer(self, change, run_id):
        self.do(lambda transaction: change(transaction, runs.locked(transaction, run_id)))

    def resume(self, run_id, **wish):
        return self.do(runs.resume, self.policy, run_id, Resumption(**wish))

    def check_books(self, run_id):
        """The run's counters equal its rows, and the trials that are done have one scored attempt each."""
        [run], trials, spend = self.rows(Run, Run.id == run_id), self.trials(run_id), self.spend(run_id)
        done = [(trial.block, trial.place) for trial in trials if trial.state is TrialState.DONE]
        made, jobs = self.rows(Attempt, Attempt.run_id == run_id), self.rows(Job, Job.run_id == run_id)
        assert sorted((attempt.block, attempt.place) for attempt in made if attempt.scored) == done
        assert Counter((a.block, a.place) for a in made) == Counter({(t.block, t.place): t.attempts for t in trials})
        assert (run.done, run.passed) == (len(done), sum(trial.passed is True for trial in trials))
        assert run.dropped == sum(trial.state is TrialState.DROPPED for trial in trials)
        unfinished = [job for job in jobs if job.state is not JobState.DONE]
        assert run.first_blocks == sum(job.first for job in unfinished)
        assert run.preparing == sum(job.kind is JobKind.PREPARE for job in unfinished)
        if run.stopped_after is None and run.cut is None:
            assert {t.block for t in trials if t.state is TrialState.PENDING} <= {job.number for job in unfinished}
        assert run.state is not RunState.FINISHED or run.trials == run.done + run.dropped
        assert run.estimated_usd == pytest.approx(spend.estimated_usd)
        assert not run.priced or run.spent_usd == pytest.approx(spend.usd)


class Worker:
    def __init__(self, rig, slots, info):
        name = f"w{len(rig.workers)}"
        usual = {
            "id": name,
            "pool": "default",
            "sandbox": "docker",
            "providers": ["openai"],
            "agents": ["basic", "nop"],
        }
        self.info = WorkerInfo(**usual | info, name=name, version="1", slots=slots)
        self.rig, self.leases, self.frozen = rig, [], False

    def beat(self, **changes):
        """Returns the leases that it is told to stop."""
        self.info = WorkerInfo(**self.info.model_dump() | changes)
        ours = list(self.leases)
        beat = Heartbeat(worker=self.info, leases=[HeldLease(job_id=lease.job_id, key=lease.key) for lease in ours])
        stop = self.rig.request(leases.renew, (beat, "token")).stop
        return [lease for lease in ours if lease.key in stop]

    def claim(self, job_id, key=None):
        claim = Claim(key=key or secrets.token_hex(8), worker_id=self.info.id)
        if assignment := self.rig.request(leases.claim, leases.Claiming(job_id, claim, "token")):
            self.leases.append(lease := Lease(self, job_id, claim.key, assignment))
            return lease
        return None

    def take(self):
        taken = []
        for message in list(self.rig.broker.messages):
            if message[1] in (self.info.queue, self.info.own_queue) and len(self.leases) < self.info.slots:
                self.rig.broker.messages.remove(message)
                taken.append(self.claim(message[0]))
        return list(filter(None, taken))


class Lease:
    def __init__(self, worker, job_id, key, assignment):
        self.worker, self.rig, self.job_id, self.key = worker, worker.rig, job_id, key
        self.label, self.order, self.run_id = assignment.lease, assignment.order, job_id.rpartition("-")[0]
        self.left = [trial.order for trial in self.order.trials] if self.order.kind is JobKind.BLOCK else []

    def start(self):
        """An attempt at the next trial, or None if the farm says no."""
        attempt_id, start = secrets.token_hex(8), AttemptStart(key=self.key, job_id=self.job_id, order=self.left.pop(0))
        reply = self.rig.request(attempts.start, (attempt_id, start))
        arm = next(trial.arm for trial in self.order.trials if trial.order == start.order)
        return Try(self, attempt_id, reply.capped, arm) if reply.go else None

    def release(self, **given):
        for _ in range(self.rig.times):
            self.rig.serve(leases.release, (self.job_id, Release(key=self.key, **given)))
        self.worker.leases.remove(self)

    def run(self, behaviour=None):
        """As a slot does. `behaviour` makes an attempt's calls and gives its outcome."""
        if self.order.kind is JobKind.PREPARE:
            return self.release(prepared=Prepared(), selfcheck=self.rig.check(self.order))
        while self.left and (attempt := self.start()):
            attempt.end(outcome := (behaviour or succeed)(attempt))
            if isinstance(outcome, Fault):
                break
        return self.release()


class Try:
    def __init__(self, lease, attempt_id, capped, arm):
        self.lease, self.rig, self.id, self.capped = lease, lease.rig, attempt_id, capped
        self.arm, self.lines, self.calls, self.flying = arm, [], 0, []

    def ask(self, estimate_usd=CALL_USD):
        """Starts a call, if it is granted."""
        wanted, grant = OpenCall(call=self.calls + 1, estimate_usd=estimate_usd), Grant.GRANTED
        if self.capped:
            grant = self.rig.request(budget.grant, (self.id, GrantRequest(key=self.lease.key, **dict(wanted))))
        else:
            self.send(opened=[wanted])
        if grant is Grant.GRANTED:
            self.calls += 1
            self.flying.append(wanted)
        return grant

    def land(self, outcome=Outcome.COMPLETE, **fields):
        """Ends the oldest call in flight, and books its line."""
        call, costs = self.flying.pop(0), {"usd": 0.0}
        if outcome is Outcome.COMPLETE:
            costs = {"usd": CALL_USD, "usd_fixed": CALL_USD, "tokens": Tokens(input_uncached=1, output=1)}
        elif outcome.billable:
            costs = {"estimate_usd": call.estimate_usd}
        usual = {"seq": 1, "turn": 1, "dialect": "chat", "stream": False, "model": "priced", "duration_ms": 1}
        given = (
            usual | {"started_at": datetime(2027, 1, 1, tzinfo=UTC), "priced": True, "request": LOG} | costs | fields
        )
        line = LedgerLine(**given, call=call.call, outcome=outcome).chained_to(self.lines[-1] if self.lines else None)
        self.lines.append(line)
        self.rig.billed.append(line.usd or 0)
        self.send(lines=[line])

    def call(self, outcome=Outcome.COMPLETE, **fields):
        if granted := self.ask() is Grant.GRANTED:
            self.land(outcome, **fields)
        return granted

    def send(self, **update):
        self.rig.request(budget.book, (self.id, LedgerUpdate(key=self.lease.key, **update)))

    def end(self, outcome=PASSED, log=LOG):
        end = AttemptEnd(outcome=outcome, ledger_head=self.lines[-1].hash if self.lines else GENESIS, agent_log=log)
        self.rig.request(attempts.end, (self.id, AttemptReport(key=self.lease.key, end=end)))


def succeed(attempt):
    return PASSED if not attempt.lease.order.target.providers or attempt.call() else fault(FaultKind.INTERRUPTED)


def failing(kind, when=lambda order: True):
    """A behaviour: attempts of the blocks that `when` picks meet this fault before any good call."""
    return lambda attempt: fault(kind) if when(attempt.lease.order) else succeed(attempt)


def breaking(scenario):
    """A behaviour: the first candidate fails this scenario every time."""

    def behaviour(attempt):
        outcome, place = succeed(attempt), (attempt.lease.order.scenario.name, attempt.arm)
        return WRONG if outcome is PASSED and place == (scenario, "arm1") else outcome

    return behaviour


def _info(name, digest, is_task):
    flags = {"has_setup": True, "has_oracle": True, "longest_prompt_bytes": 1}
    meta = {"turns": 1, "runtime": "container" if is_task else "host"}
    return ScenarioInfo(name=name, digest=digest, meta=meta, **flags).model_dump_json()
