"""Changes a trial's verdict, and all that rests on it, while keeping the earlier ones."""

from sqlmodel import select

from evalfarm_schemas.errors import ConflictError
from evalfarm_schemas.revisions import Revised, Revision
from evalfarm_schemas.scenario import ScenarioInfo
from evalfarm_schemas.trials import AttemptEnd, Result, TrialState, trial_id
from evalfarm_store import evidence, scores
from evalfarm_store.database import Transaction
from evalfarm_store.tables import Attempt, Correction, Run, Trial


def result_of(transaction: Transaction, trial: Trial) -> Result:
    """As its attempt gave it."""
    query = select(Attempt.ending).filter_by(run_id=trial.run_id, block=trial.block, place=trial.place, scored=True)
    ending = transaction.exec(query).first()
    result = AttemptEnd.model_validate_json(ending).outcome if ending else None
    if not isinstance(result, Result):
        raise ConflictError(f"Trial {trial_id(trial.block, trial.place)} has no result, so no verdict to change.")
    return result


def revise(transaction: Transaction, run: Run, trial: Trial, revision: Revision) -> None:
    """Under the run's lock. Seal the run afterwards."""
    plan, first = evidence.registration(transaction, run.id), result_of(transaction, trial)
    before = evidence.record(trial, run)
    revisions = [*(before.revised.revisions if before.revised else []), revision]
    now = first.revised(revisions)
    trial.revised = Revised(passed=first.passed, detail=first.detail, revisions=revisions).model_dump_json()
    trial.passed, trial.detail = now.passed, now.detail
    trial.safety = now.safety.model_dump_json() if now.safety else None
    if run.replay_of is None:
        scores.retract(transaction, [(plan, before)])
        scores.note(transaction, [(plan, evidence.record(trial, run))])
    run.passed += now.passed - bool(before.passed)
    # A scenario that this flags waits for `resume --confirm`: no agent runs unasked.
    run.confirm = False
    run.version += 1


def correct(transaction: Transaction, run: Run, scenario: ScenarioInfo) -> None:
    """Under the run's lock. From now on its trials of that name count as this version's, and are graded by it."""
    plan = evidence.registration(transaction, run.id)
    trials = transaction.exec(select(Trial).filter_by(run_id=run.id, scenario=scenario.name)).all()
    scored = [trial for trial in trials if trial.state is TrialState.DONE and run.replay_of is None]
    scores.retract(transaction, [(plan, evidence.record(trial, run)) for trial in scored])
    transaction.merge(Correction(run_id=run.id, name=scenario.name, info=scenario.model_dump_json()))
    for trial in trials:
        trial.scenario_digest = scenario.digest
    scores.note(transaction, [(plan, evidence.record(trial, run)) for trial in scored])
