"""Drives the aggregator: once a round is in, it either adds the next, or folds the report and seals the run."""

import logging
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TYPE_CHECKING

from evalfarm_api import judgings
from evalfarm_api.plane import Plane
from evalfarm_scheduler import expansion, judging, regrades, runs
from evalfarm_schemas import holdouts
from evalfarm_schemas.errors import ConflictError, UnavailableError
from evalfarm_schemas.registration import ERRANDS, Purpose
from evalfarm_schemas.report import Report
from evalfarm_schemas.rounds import WantedBlock
from evalfarm_schemas.runs import ACTIVE_STATES, Evidence, RunState
from evalfarm_schemas.seals import Signed
from evalfarm_store import gc, signatures, trails
from evalfarm_store.database import Transaction
from evalfarm_store.evidence import evidence, registration
from evalfarm_store.tables import Run, RunReport

if TYPE_CHECKING:
    from evalfarm_api.sealing import Draft

log = logging.getLogger(__name__)

# A client that tires of waiting asks again, and must not start the same work twice.
_sealing = threading.Lock()
# A fold holds all of its run's trials, about 5 kB each, so those of runs past this many take turns.
LARGE_RUN = 5000
_folding = threading.Lock()
_ALL_IN = runs.ACTIVE.where(Run.done + Run.dropped >= Run.trials, Run.preparing + Run.checking == 0)


def finish_runs(plane: Plane) -> None:
    for judged in judgings.attach(plane):
        # One that is still going is sealed when it ends.
        with suppress(ConflictError):
            seal_of(plane, judged)
    judgings.keep_in_step(plane)
    with plane.database.read() as transaction:
        ready = transaction.exec(_ALL_IN, params={"holder": plane.policy.holder}).all()
    for run in ready:
        _finish(plane, run)


def report_of(plane: Plane, run_id: str) -> Report:
    judgings.attach(plane, run_id)
    with plane.database.read(snapshot=True) as transaction:
        run = runs.find(transaction, run_id)
        if report := _current_report(transaction, run):
            return report
    with _turn(run):
        with plane.database.read(snapshot=True) as transaction:
            run = runs.find(transaction, run.id)
            if report := _current_report(transaction, run):
                return report
            found = evidence(transaction, run)
        report = _fold(found)
        if run.state not in ACTIVE_STATES:
            with plane.database.write() as transaction:
                if runs.locked(transaction, run.id).version == run.version:
                    transaction.merge(RunReport(run_id=run.id, version=run.version, body=report.model_dump_json()))
    return report


def rebuilt_report(plane: Plane, run_id: str) -> Report:
    """With every trial's figures, and the spend, derived from the ledgers again."""
    from evalfarm_aggregator.derivation import BrokenLedgerError, Derivation

    derivation = Derivation()
    with plane.database.read() as transaction:
        run = runs.find(transaction, run_id)
    with _turn(run):
        with plane.database.read(snapshot=True) as transaction:
            run = runs.find(transaction, run.id)
            found = evidence(transaction, run)
            try:
                for blocks in trails.spans(transaction, run):
                    derivation.add(*trails.read(transaction, run, blocks))
            except BrokenLedgerError as error:
                raise ConflictError(f"{error} The database has been changed or damaged.") from None
        spend = derivation.spend(priced=not found.registration.unpriced_models)
        return _fold(holdouts.of_evidence(found.model_copy(update={"trials": derivation.trials, "spend": spend})))


def seal_of(plane: Plane, run_id: str) -> Signed:
    """The receipt of all that the run has now. One that stopped early, or has had evidence added, is sealed here."""
    judgings.attach(plane, run_id)
    with plane.database.read(snapshot=True) as transaction:
        run = runs.find(transaction, run_id)
        _require_sealable(transaction, run)
        if receipt := _current_receipt(transaction, run):
            return receipt
    with _turn(run, _sealing):
        with plane.database.read(snapshot=True) as transaction:
            run = runs.find(transaction, run.id)
            _require_sealable(transaction, run)
            if receipt := _current_receipt(transaction, run):
                return receipt
            found = evidence(transaction, run)
        draft = _draft(plane, run, found, _fold(found))
        with plane.database.write() as transaction:
            if (now := runs.locked(transaction, run.id)).version == run.version:
                draft.sign(transaction, now)
            receipt = _current_receipt(transaction, now)
    if receipt is None:
        raise UnavailableError(f"Run {run.id} changed while it was being sealed. Try again.")
    return receipt


def _turn(run: Run, if_small: AbstractContextManager[object] | None = None) -> AbstractContextManager[object]:
    """Not to be entered in a transaction, since the wait may be minutes."""
    return _folding if run.done > LARGE_RUN else if_small or nullcontext()


def _finish(plane: Plane, listed: Run) -> None:
    query = _ALL_IN.where(Run.id == listed.id)
    with _turn(listed):
        with plane.database.read(snapshot=True) as transaction:
            run = transaction.exec(query, params={"holder": plane.policy.holder}).first()
            if run is None or _awaits_reading(transaction, run) or judging.holds_up(transaction, run):
                return
            found = evidence(transaction, run).model_copy(update={"state": RunState.FINISHED, "reason": None})
        if run.purpose is not Purpose.REGRADE:
            _conclude(plane, run, found)
            return
    # Past the turn, since sealing the parent takes one of its own.
    _conclude_regrade(plane, run, found.registration.parent or "")


def _current_report(transaction: Transaction, run: Run) -> Report | None:
    stored = transaction.get(RunReport, run.id)
    return Report.model_validate_json(stored.body) if stored and stored.version == run.version else None


def _current_receipt(transaction: Transaction, run: Run) -> Signed | None:
    seals = signatures.seals(transaction, run.id)
    return Signed(**seals[-1].model_dump()) if seals and seals[-1].version == run.version else None


def _require_sealable(transaction: Transaction, run: Run) -> None:
    if run.purpose in ERRANDS:
        raise ConflictError(f"Run {run.id} compares nothing, and is not sealed.")
    if run.expired_at is not None:
        raise ConflictError(f"`evalfarm gc` has removed the sealed files of run {run.id}.")
    if run.state in ACTIVE_STATES or (run.state is not RunState.FINISHED and runs.leased(transaction, run)):
        raise ConflictError(f"Run {run.id} is still going, and is sealed when it ends. Wait with `evalfarm watch`.")


def _awaits_reading(transaction: Transaction, run: Run) -> bool:
    """A sequential run ends where its reading does, however fast its trials came, and when no more is being spent."""
    if run.stopped_after is not None:
        return runs.leased(transaction, run) > 0
    return run.sequential and run.trials > 0 and run.prefix < len(registration(transaction, run.id).scenarios)


def _conclude(plane: Plane, seen: Run, found: Evidence) -> None:
    wanted: list[WantedBlock] = []
    report = draft = None
    try:
        if seen.trials and not (wanted := _wanted(found)):
            if _goes_to_judges(plane, seen, found):
                return
            report = _fold(found)
            draft = None if seen.purpose in ERRANDS else _draft(plane, seen, found, report)
    except Exception:
        # Its trials are all in either way, and one run's report must not hold up the others.
        log.exception("The report could not be folded or sealed", extra={"run_id": seen.id})
    with plane.database.write() as transaction:
        run = runs.locked(transaction, seen.id)
        if run.version != seen.version:
            return
        if wanted:
            expansion.add_follow_up(transaction, run, wanted)
            runs.note_progress(transaction, run)
        else:
            runs.stop(transaction, run, RunState.FINISHED, None)
        if draft:
            draft.sign(transaction, run)
        if report:
            transaction.merge(RunReport(run_id=run.id, version=run.version, body=report.model_dump_json()))
    if not wanted:
        plane.finished.append(run.id)
    plane.changed.set()


def _conclude_regrade(plane: Plane, seen: Run, parent: str) -> None:
    with plane.database.write() as transaction:
        run, graded = runs.both_locked(transaction, seen.id, parent)
        if run.version != seen.version:
            return
        regrades.apply(transaction, run, graded)
        runs.stop(transaction, run, RunState.FINISHED, None)
    # A parent that is going again is sealed when it ends.
    with suppress(ConflictError):
        seal_of(plane, parent)


def _goes_to_judges(plane: Plane, seen: Run, found: Evidence) -> bool:
    if not found.registration.judges:
        return False
    with plane.database.write() as transaction:
        gc.hold_off(transaction)
        run = runs.locked(transaction, seen.id)
        waits = run.version != seen.version or judging.begin(transaction, plane.policy, run)
    plane.changed.set()
    return waits


def _wanted(found: Evidence) -> list[WantedBlock]:
    from evalfarm_aggregator.follow_up import wanted

    return wanted(found)


def _draft(plane: Plane, run: Run, found: Evidence, report: Report) -> "Draft":
    from evalfarm_api.sealing import Draft

    return Draft(plane, run, found, report)


def _fold(found: Evidence) -> Report:
    # Imported here so that commands which fold nothing do not load numpy and scipy.
    from evalfarm_aggregator.fold import fold

    return fold(found)
