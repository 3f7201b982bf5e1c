"""Requests that share a transaction get what they would have got one by one, for far fewer statements."""

import itertools
import random
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from sqlmodel import SQLModel

from evalfarm_scheduler import attempts, budget, leases, together
from evalfarm_schemas.errors import EvalfarmError
from evalfarm_schemas.fleet import Heartbeat, HeldLease
from evalfarm_schemas.jobs import AttemptReport, AttemptStart, Claim, GrantRequest, LedgerUpdate, OpenCall, Release
from evalfarm_schemas.ledger import GENESIS, LedgerLine, Outcome, Tokens
from evalfarm_schemas.trials import AttemptEnd
from evalfarm_store.database import OutOfTurnError
from evalfarm_store.tables import Job, Run
from tests.support.scheduling import CALL_USD, LOG, PASSED, WRONG, fault, target
from tests.unit.scheduler.test_allowance import act_as


class Crowd:
    """Makes every slot's next request of one kind. A share of them is `odd`: doubled, late, wrong or failed."""

    def __init__(self, rig, seed, odd):
        self.rig, self.random, self.odd = rig, random.Random(seed), odd
        self.names = (f"n{number}" for number in itertools.count())
        self.worker = rig.workers[0].info

    def block(self):
        """Each step of the blocks that are queued, with its requests."""
        self.rig.tick(4)
        queued, self.rig.broker.messages = [job_id for job_id, _ in self.rig.broker.messages], []
        claims = [
            leases.Claiming(job_id, Claim(key=next(self.names), worker_id=self.worker.id), self._or("token", "other"))
            for job_id in self._mixed(queued)
        ]
        yield leases.claim, (claims := self._mixed(claims))
        held = {wanted.claim.key: wanted.job_id for wanted in claims}
        named = [HeldLease(job_id=job_id, key=key) for key, job_id in held.items()]
        self.rig.now += 4
        yield leases.renew, [(Heartbeat(worker=self.worker, leases=[one]), self._or("token", "other")) for one in named]
        for order in (1, 2):
            yield from self._trials(held, order)
        parting = [(job_id, Release(key=key, fault=self._or(None, fault("engine")))) for key, job_id in held.items()]
        yield leases.release, self._mixed(parting)

    def _trials(self, held, order):
        starts = [(next(self.names), AttemptStart(key=key, job_id=held[key], order=order)) for key in self._mixed(held)]
        yield attempts.start, self._mixed(starts)
        keys, last = {attempt: start.key for attempt, start in starts}, {}
        asked = [(one, GrantRequest(key=self._or(key, "other"), call=1, estimate_usd=0.3)) for one, key in keys.items()]
        yield budget.grant, self._mixed(asked)
        updates = []
        for attempt, key in keys.items():
            last[attempt] = line = self._line(self._or(Outcome.COMPLETE, Outcome.RATE_LIMITED, Outcome.BROKEN))
            updates.append((attempt, LedgerUpdate(key=key, lines=[line], opened=[OpenCall(call=2, estimate_usd=0.25)])))
        yield budget.book, self._mixed(updates)
        reports = []
        for attempt, key in keys.items():
            outcome = self._or(self.random.choice([PASSED, WRONG]), fault("engine"), fault("provider_outage"))
            end = AttemptEnd(outcome=outcome, ledger_head=self._or(last[attempt].hash, GENESIS), agent_log=LOG)
            reports.append((attempt, AttemptReport(key=key, end=end)))
        yield attempts.end, self._mixed(reports)

    def _line(self, outcome):
        usual = {"seq": 1, "call": 1, "turn": 1, "dialect": "chat", "stream": False, "model": "priced", "priced": True}
        usual |= {"started_at": datetime(2027, 1, 1, tzinfo=UTC), "duration_ms": 1, "estimate_usd": 0.125}
        if outcome is Outcome.COMPLETE:
            usual |= {"usd": CALL_USD, "usd_fixed": CALL_USD, "tokens": Tokens(input_uncached=1, output=1)}
        return LedgerLine(**usual, outcome=outcome, request=LOG).chained_to(None)

    def _or(self, usual, *others):
        return self.random.choice(others) if self.random.random() < self.odd else usual

    def _mixed(self, requests):
        mixed = [request for request in requests for _ in range(self._or(1, 0, 2, 2, 2))]
        return self.random.sample(mixed, len(mixed))


def three_runs(rig, scenarios, cap):
    """One is uncapped, one has a cap of its own, and one its token's. Each is past its first block."""
    rig.join(3 * scenarios)
    made = [rig.submit(target(), scenarios=scenarios, max_usd=max_usd) for max_usd in (None, cap)]
    act_as(rig, cap)
    made.append(rig.submit(target(), scenarios=scenarios))
    rig.open_up()
    return made


def contents(rig):
    with rig.database.read() as transaction:
        read = transaction.connection().execute
        return {
            table: [row._asdict() for row in read(sa.select(table).order_by(*table.primary_key))]
            for table in SQLModel.metadata.sorted_tables
        }


def restore(rig, tables):
    with rig.database.write() as transaction:
        for table in reversed(tables):
            transaction.exec(sa.delete(table))
        for table, rows in tables.items():
            if rows:
                transaction.connection().execute(sa.insert(table), rows)


def comparable(tables):
    """Without the ids that are drawn at random, or counted out in whatever order."""
    named = {table.name: rows for table, rows in tables.items()}
    digests = {row["id"]: row["digest"] for row in named["score_scenarios"]}

    def text(name, row):
        row = row | {"id": None} if name in ("notices", "score_scenarios") else row
        row = row | {"scenario_id": digests[row["scenario_id"]]} if "scenario_id" in row else row
        return repr([round(value, 9) if isinstance(value, float) else value for value in row.values()])

    return {name: sorted(text(name, row) for row in rows) for name, rows in named.items()}


def one_by_one(rig, step, requests):
    for request in requests:
        try:
            yield repr(together.alone(rig.database, rig.policy, step, request))
        except EvalfarmError as error:
            yield repr(error)


def in_groups(rig, step, requests):
    """One that cannot share a transaction is halved, so that as many groups as can be are tried."""
    try:
        yield from map(repr, together.as_group(rig.database, rig.policy, step, requests))
    except OutOfTurnError:
        half = len(requests) // 2
        for part in filter(None, (requests[:half], requests[half:])):
            yield from (in_groups if len(part) > 1 else one_by_one)(rig, step, part)


@pytest.mark.parametrize(("seed", "odd", "cap"), [(0, 0.1, 1.3), (1, 0.2, 0.45)])
def test_answers_and_rows_are_those_of_the_same_requests_one_by_one(rig, seed, odd, cap):
    made, heard = three_runs(rig, 5, cap), set()
    for step, requests in Crowd(rig, seed + 10 * (rig.database.dialect == "sqlite"), odd).block():
        before = contents(rig)
        alone = list(one_by_one(rig, step, requests))
        expected = comparable(contents(rig))
        restore(rig, before)
        assert list(in_groups(rig, step, requests)) == alone
        assert comparable(contents(rig)) == expected
        heard.update(alone)
    for run in made:
        rig.check_books(run)
    assert not [word for word in ("GRANTED", "WAIT", "go=False", "Error") if word not in str(heard)]


def test_ordinary_requests_share_their_statements(rig):
    rig.join(60)
    act_as(rig, 1000)
    run, counts = rig.submit(target(), repeats=20, max_usd=1000), []
    rig.open_up()

    def count(*_):
        counts[-1] += 1

    sa.event.listen(sa.Engine, "before_cursor_execute", count)
    try:
        counts.append(0)
        for step, requests in Crowd(rig, 0, 0).block():
            counts.append(0)
            together.as_group(rig.database, rig.policy, step, requests)
            assert len(requests) == 59
            assert 0 < counts[-1] < 30, step
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", count)
    assert rig.status(run).done == 120
    rig.check_books(run)


def test_a_shared_transaction_takes_no_lock_out_of_turn(rig):
    run = rig.submit()
    [job] = rig.rows(Job)
    with rig.database.write(shared=True) as transaction:
        assert transaction.lock_all(Run, [run, "unknown"]) == {run: transaction.lock(Run, run)}
        with pytest.raises(OutOfTurnError):
            transaction.lock(Job, job.id)
