"""Workers, and what they tell the farm about themselves."""

import json
from enum import StrEnum
from functools import lru_cache

from pydantic import AwareDatetime, Field

from evalfarm_schemas.access import Role
from evalfarm_schemas.base import Id, Name, Record, ShortText, digest_of
from evalfarm_schemas.suite import Image, SandboxKind

MAX_SLOTS = 1024
MAX_HELD_TASKS = 500


def task_key(digest: str) -> str:
    """Short, since every heartbeat has hundreds. Two tasks with one key cost at worst a pull."""
    return digest[:8]


class WorkerState(StrEnum):
    READY = "ready"
    DRAINING = "draining"
    SICK = "sick"
    GONE = "gone"


class WorkerInfo(Record):
    id: Id
    name: ShortText
    version: ShortText
    pool: Name
    sandbox: SandboxKind
    slots: int = Field(ge=1, le=MAX_SLOTS)
    providers: list[Name] = Field(max_length=1000)
    agents: list[Name] = Field(max_length=1000)
    embedded: bool = False
    state: WorkerState = WorkerState.READY
    problem: ShortText | None = None
    missing_images: list[Image] = Field([], max_length=1000)
    held_tasks: list[Id] = Field([], max_length=MAX_HELD_TASKS, description="Those whose images it has.")

    @property
    def own_queue(self) -> str:
        """For jobs that should go to it rather than to its like."""
        return self.queue if self.embedded else f"evalfarm.worker:{self.id}"

    @property
    def queue(self) -> str:
        """Workers share a queue only if any of them could take what another could."""
        if self.embedded:
            return f"evalfarm.embedded.{self.id}"
        return f"evalfarm.{self.pool}.{_abilities(self.sandbox, tuple(self.providers), tuple(self.agents))}"

    @property
    def beat_seconds(self) -> float:
        """A cancel reaches a trial with the next beat. Each beat names every lease, so a large worker makes fewer."""
        return 0.5 if self.slots <= 16 else 1


@lru_cache
def _abilities(sandbox: SandboxKind, providers: tuple[str, ...], agents: tuple[str, ...]) -> str:
    return digest_of(json.dumps([sandbox, sorted(providers), sorted(agents)]).encode())[:8]


class WorkerStatus(WorkerInfo):
    busy: int
    seen_at: AwareDatetime


class HeldLease(Record):
    job_id: Id
    key: Id


class Heartbeat(Record):
    worker: WorkerInfo
    leases: list[HeldLease] = Field([], max_length=MAX_SLOTS)


class HeartbeatReply(Record):
    lease_seconds: float
    stop: list[str] = Field(description="The keys of leases that are lost, or whose run was cancelled or failed.")


class Ownership(Record):
    """The workers and leases that containers are labelled with."""

    workers: list[Id] = Field([], max_length=10_000)
    leases: list[Id] = Field([], max_length=10_000)


class FarmInfo(Record):
    farm_id: str
    version: str
    role: Role = Field(description="Of the token that asked.")
