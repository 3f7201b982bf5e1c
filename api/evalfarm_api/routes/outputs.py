"""What the agent of a `try` has printed while it runs. The attempt's log takes its place at the end."""

from evalfarm_api.guard import ThePlane, router
from evalfarm_scheduler import holding
from evalfarm_schemas.access import Role
from evalfarm_schemas.base import Id
from evalfarm_schemas.errors import NotFoundError
from evalfarm_schemas.jobs import Output, OutputUpdate
from evalfarm_store.tables import Attempt

_working = router("work", Role.WORKER)
_reading = router("runs", Role.READ)
ROUTERS = (_working, _reading)


@_working.post("/attempts/{attempt_id}/output", status_code=204)
def keep_output(attempt_id: Id, update: OutputUpdate, plane: ThePlane) -> None:
    with plane.database.write() as transaction:
        if (attempt := holding.own(transaction, attempt_id, update.key)).ended_at is None:
            attempt.output = update.text


@_reading.get("/attempts/{attempt_id}/output")
def get_output(attempt_id: Id, plane: ThePlane) -> Output:
    """The start of what the agent has printed so far. It is empty unless the attempt is a `try` that is under way."""
    with plane.database.read() as transaction:
        if (attempt := transaction.get(Attempt, attempt_id)) is None:
            raise NotFoundError(f"There is no attempt {attempt_id}.")
        return Output(text=attempt.output or "")
