"""Grants calls under a cap, and books them. Spend is never fenced: a stale lease's lines count too."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import sqlalchemy as sa
from sqlmodel import col, func, select

from evalfarm_scheduler import allowance, holding, providers, runs
from evalfarm_scheduler.policy import Policy
from evalfarm_schemas.errors import ConfigError, ConflictError
from evalfarm_schemas.jobs import Grant, GrantRequest, LedgerUpdate, OpenCall
from evalfarm_schemas.ledger import LedgerLine, Outcome
from evalfarm_schemas.runs import RunState
from evalfarm_store import judgings
from evalfarm_store.blobs import note_uses
from evalfarm_store.database import Transaction, batches
from evalfarm_store.expressions import among
from evalfarm_store.tables import Attempt, Call, CallState, Run, Token

# By attempt and number.
_Calls = defaultdict[str, dict[int, Call]]

_PLACES_AT_ONCE = 200
_OF = select(Call).where(among(Call.attempt_id, "attempts"))
_WHOLE = _OF.order_by(col(Call.seq))
_AT = _OF.where(
    sa.tuple_(col(Call.attempt_id), col(Call.number)).in_(sa.bindparam("numbers"))
    | sa.tuple_(col(Call.attempt_id), col(Call.seq)).in_(sa.bindparam("seqs"))
)
_IN_FLIGHT = select(func.sum(Call.estimate_usd)).where(Call.run_id == sa.bindparam("run"), Call.state == CallState.OPEN)


class _Pledges:
    """What caps must cover besides what is spent. Read at first need, under the locks, and added to with each grant."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._judged: dict[str, float] = {}
        self._in_flight: dict[str, float] = {}

    def judged(self, run: Run) -> float:
        if run.id not in self._judged:
            self._judged[run.id] = judgings.spent(self._transaction, run.id)
        return self._judged[run.id]

    def in_flight(self, payer: Run | Token) -> float:
        if payer.id not in self._in_flight:
            self._in_flight[payer.id] = (
                allowance.in_flight_usd(self._transaction, payer)
                if isinstance(payer, Token)
                else self._transaction.exec(_IN_FLIGHT, params={"run": payer.id}).one() or 0
            )
        return self._in_flight[payer.id]

    def add(self, call: Call) -> None:
        for payer in self._in_flight.keys() & {call.run_id, call.payer}:
            self._in_flight[payer] += call.estimate_usd


def is_capped(run: Run, attempt: Attempt) -> bool:
    return run.max_usd is not None or attempt.payer is not None


def grant(transaction: Transaction, _: Policy, asked: Sequence[tuple[str, GrantRequest]]) -> list[Grant]:
    """A call starts only while money is left, so the cap is overshot by no more than the calls then in flight."""
    attempts = transaction.lock_all(Attempt, [attempt_id for attempt_id, _ in asked]).values()
    calls = _calls_at(transaction, ((attempt_id, wanted.call) for attempt_id, wanted in asked))
    theirs, pledges = transaction.rows(Run, (attempt.run_id for attempt in attempts)), _Pledges(transaction)
    _lock_payers(transaction, [attempt for attempt in attempts if is_capped(theirs[attempt.run_id], attempt)])
    answers = []
    for attempt_id, wanted in asked:
        attempt = holding.own(transaction, attempt_id, wanted.key)
        run, known = theirs[attempt.run_id], calls[attempt_id]
        if attempt.ended_at is not None or run.state in (RunState.CANCELLED, RunState.FAILED):
            answer = Grant.REFUSED
        elif wanted.call in known:
            answer = Grant.GRANTED
        elif (answer := _room(transaction, run, attempt, pledges)) is Grant.GRANTED:
            pledges.add(_open(transaction, attempt, known, wanted))
        answers.append(answer)
    return answers


def book(transaction: Transaction, _: Policy, updates: Sequence[tuple[str, LedgerUpdate]]) -> list[None]:
    transaction.lock_all(Attempt, [attempt_id for attempt_id, _ in updates])
    attempts = [holding.own(transaction, attempt_id, update.key) for attempt_id, update in updates]
    calls = _calls_at(transaction, ((key, place) for key, update in updates for place in _places(update)))
    _lock_payers(transaction, attempts)
    files, outcomes = defaultdict[str, list[str | None]](list), defaultdict[str, set[Outcome]](set)
    for attempt, (_key, update) in zip(attempts, updates, strict=True):
        for opened in update.opened:
            _open(transaction, attempt, calls[attempt.id], opened)
        for line in (line for line in update.lines if _book_line(transaction, attempt, calls[attempt.id], line)):
            files[attempt.run_id] += line.request, line.response
            if attempt.provider and not line.replayed:
                outcomes[attempt.provider].add(line.outcome)
    for run_id, digests in files.items():
        note_uses(transaction, run_id, digests)
    for provider in sorted(outcomes):
        if Outcome.COMPLETE in outcomes[provider]:
            providers.note_good_call(transaction, provider)
        if Outcome.RATE_LIMITED in outcomes[provider]:
            providers.note_rate_limit(transaction, provider)
    return [None] * len(updates)


def calls_of(transaction: Transaction, attempt_ids: list[str]) -> defaultdict[str, list[Call]]:
    """All those of these locked attempts. Those that have a line are in the ledger's order."""
    calls = defaultdict(list)
    for call in transaction.exec(_WHOLE, params={"attempts": attempt_ids}):
        calls[call.attempt_id].append(call)
    return calls


def write_off(transaction: Transaction, attempt: Attempt) -> None:
    """The attempt's worker is lost: its calls in flight count at their estimate unless their lines still arrive."""
    for call in transaction.exec(select(Call).filter_by(attempt_id=attempt.id, state=CallState.OPEN)).all():
        _lose(transaction, call)


def forget_unmade(transaction: Transaction, calls: list[Call]) -> None:
    """An attempt's whole ledger is in, so a call without a line was granted but never made."""
    for call in calls:
        if call.line is None:
            _find(transaction, call)
            transaction.delete(call)
    calls[:] = [call for call in calls if call.line is not None]


def _lock_payers(transaction: Transaction, attempts: Sequence[Attempt]) -> None:
    """A token's lock makes the grants of all its runs take turns."""
    transaction.lock_all(Run, {attempt.run_id for attempt in attempts})
    transaction.lock_all(Token, {attempt.payer for attempt in attempts if attempt.payer})


def _room(transaction: Transaction, run: Run, attempt: Attempt, pledges: _Pledges) -> Grant:
    if run.max_usd is not None:
        if runs.out_of_money(run, pledges.judged(run)):
            runs.stop_over_budget(transaction, run)
            return Grant.REFUSED
        if runs.out_of_money(run, pledges.judged(run) + pledges.in_flight(run)):
            return Grant.WAIT
    if attempt.payer:
        token = allowance.locked(transaction, attempt.payer)
        if allowance.is_spent(transaction, token):
            runs.stop_over_allowance(transaction, run, token)
            return Grant.REFUSED
        if allowance.is_spent(transaction, token, pledges.in_flight(token)):
            return Grant.WAIT
    return Grant.GRANTED


def _places(update: LedgerUpdate) -> Iterable[int]:
    yield from (opened.call for opened in update.opened)
    for line in update.lines:
        if line.hash != line.content_hash():
            raise ConfigError(f"Ledger line {line.seq} does not match its hash.")
        yield from (line.call, line.seq)


def _calls_at(transaction: Transaction, places: Iterable[tuple[str, int]]) -> _Calls:
    """The calls of locked attempts that have one of these numbers, as their own or as their line's."""
    calls: _Calls = defaultdict(dict)
    for batch in batches(set(places), _PLACES_AT_ONCE):
        asked = {"attempts": list({attempt_id for attempt_id, _ in batch}), "numbers": batch, "seqs": batch}
        for call in transaction.exec(_AT, params=asked):
            calls[call.attempt_id][call.number] = call
    return calls


def _open(transaction: Transaction, attempt: Attempt, calls: dict[int, Call], opened: OpenCall) -> Call:
    if (call := calls.get(opened.call)) is None:
        call = calls[opened.call] = Call(
            attempt_id=attempt.id,
            number=opened.call,
            run_id=attempt.run_id,
            state=CallState.OPEN,
            estimate_usd=opened.estimate_usd,
            payer=attempt.payer,
        )
        transaction.add(call)
        if attempt.ended_at is not None:
            _lose(transaction, call)
    return call


def _book_line(transaction: Transaction, attempt: Attempt, calls: dict[int, Call], line: LedgerLine) -> bool:
    earlier = next((call for call in calls.values() if call.seq == line.seq), None)
    call = earlier or _open(transaction, attempt, calls, OpenCall(call=line.call, estimate_usd=line.estimate_usd))
    if call.line is not None:
        if LedgerLine.model_validate_json(call.line).hash != line.hash:
            raise ConflictError(f"Line {line.seq} or call {line.call} of this attempt is already booked otherwise.")
        return False
    _find(transaction, call)
    call.state, call.seq, call.line = CallState.BOOKED, line.seq, line.model_dump_json()
    call.usd, call.unmetered, call.estimate_usd = line.usd, line.unmetered, line.estimate_usd
    run = runs.locked(transaction, attempt.run_id)
    run.spent_usd += line.usd or 0
    run.estimated_usd += line.estimate_usd if line.unmetered else 0
    allowance.charge(transaction, call, (line.usd or 0) + (line.estimate_usd if line.unmetered else 0))
    run.priced = run.priced and (line.priced or not line.outcome.billable)
    run.version += 1
    if attempt.provider and line.outcome is Outcome.COMPLETE and not line.replayed:
        run.answered_by = " ".join(sorted({*run.answered_by.split(), attempt.provider}))
    return True


def _lose(transaction: Transaction, call: Call) -> None:
    run = runs.locked(transaction, call.run_id)
    call.state = CallState.LOST
    run.estimated_usd += call.estimate_usd
    allowance.charge(transaction, call, call.estimate_usd)
    run.version += 1


def _find(transaction: Transaction, call: Call) -> None:
    if call.state is CallState.LOST:
        run = runs.locked(transaction, call.run_id)
        run.estimated_usd = max(0, run.estimated_usd - call.estimate_usd)
        allowance.refund(transaction, call, call.estimate_usd)
        run.version += 1
