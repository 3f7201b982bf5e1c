"""Serves many workers' requests of one kind in one transaction, which costs little more than one of them would."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from evalfarm_scheduler.policy import Policy
from evalfarm_schemas.errors import UnavailableError
from evalfarm_store.database import Database, Transaction

Request = TypeVar("Request")
Answer = TypeVar("Answer")
Step = Callable[[Transaction, Policy, Sequence[Request]], Sequence[Answer]]


def serve(
    database: Database, policy: Policy, step: Step[Request, Answer], requests: Sequence[Request]
) -> Sequence[Answer | Exception]:
    """Each gets the answer or the error that it would have got alone, in its turn."""
    try:
        with database.write(shared=len(requests) > 1) as transaction:
            return step(transaction, policy, requests)
    except UnavailableError:
        raise
    except Exception as error:
        if len(requests) == 1:
            return [error]
    # One of them was refused, or is out of the ordinary. The rest are still served in as few groups as can be.
    half = len(requests) // 2
    return [*serve(database, policy, step, requests[:half]), *serve(database, policy, step, requests[half:])]
