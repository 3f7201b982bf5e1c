"""Which version of a scenario grades a run's trials."""

from collections.abc import Collection

from sqlmodel import select

from evalfarm_schemas.scenario import ScenarioInfo
from evalfarm_store.database import Transaction
from evalfarm_store.expressions import among
from evalfarm_store.tables import Correction

_AMONG = select(Correction).where(among(Correction.run_id, "runs"), among(Correction.name, "names"))


def of(transaction: Transaction, asked: Collection[tuple[str, str]]) -> dict[tuple[str, str], ScenarioInfo]:
    """By run and scenario's name, the last version that it was regraded with. The others are as registered."""
    terms = {"runs": list({run_id for run_id, _ in asked}), "names": list({name for _, name in asked})}
    rows = transaction.exec(_AMONG, params=terms) if asked else ()
    return {(row.run_id, row.name): ScenarioInfo.model_validate_json(row.info) for row in rows}
