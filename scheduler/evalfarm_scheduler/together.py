"""Serves many workers' requests of one kind in one transaction, which costs little more than one of them would."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from evalfarm_scheduler.policy import Policy
from evalfarm_schemas.errors import UnavailableError
from evalfarm_store.database import Database, OutOfTurnError, Transaction

Request = TypeVar("Request")
Answer = TypeVar("Answer")
Step = Callable[[Transaction, Policy, Sequence[Request]], Sequence[Answer]]


def as_group(
    database: Database, policy: Policy, step: Step[Request, Answer], requests: Sequence[Request]
) -> Sequence[Answer]:
    """What they would have got one by one. After OutOfTurnError nothing is done, and each must go `alone`."""
    try:
        with database.write(shared=True) as transaction:
            return step(transaction, policy, requests)
    except UnavailableError:
        raise
    except Exception as error:
        # Whatever is wrong with one of them is not the others' answer.
        raise OutOfTurnError from error


def alone(database: Database, policy: Policy, step: Step[Request, Answer], request: Request) -> Answer:
    with database.write() as transaction:
        return step(transaction, policy, [request])[0]
