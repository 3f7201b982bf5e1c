"""The tables. Times are seconds since the epoch, on the database's clock.

A transaction locks rows in the order jobs, attempts or preparations, runs, tokens, providers, each by key, so that no
two can wait for each other. An insert waits for another of the same key, so a run's blob uses are added under its lock.
"""

from enum import StrEnum
from typing import Any

import sqlalchemy as sa
from sqlmodel import Field

from evalfarm_schemas.access import Role
from evalfarm_schemas.deadlines import Cut
from evalfarm_schemas.jobs import JobKind
from evalfarm_schemas.registration import Purpose
from evalfarm_schemas.runs import Cause, RunState
from evalfarm_schemas.selfcheck import Rigour
from evalfarm_schemas.suite import SandboxKind
from evalfarm_schemas.trials import Round, Stop, TrialState
from evalfarm_store.table import Table


def _choice(kind: type[StrEnum], **options: Any) -> Any:
    """Stored as plain text, so that a new member needs no migration."""
    column: Any = sa.Enum(
        kind, native_enum=False, length=32, values_callable=lambda members: [m.value for m in members]
    )
    return Field(sa_type=column, **options)


def _big(**options: Any) -> Any:
    return Field(sa_type=sa.BigInteger, **options)


class Farm(Table, table=True):
    """One row."""

    __tablename__ = "farm"
    id: str = Field(primary_key=True)
    api_seen_at: float = 0
    api_up_since: float = 0


class Token(Table, table=True):
    __tablename__ = "tokens"
    id: str = Field(primary_key=True)
    name: str
    role: Role = _choice(Role)
    hash: str = Field(unique=True)
    created_at: float
    revoked_at: float | None = None
    daily_usd: float | None = None
    spent_usd: float = 0
    spent_on: int = Field(default=0, description="The day of `spent_usd`, counted from the epoch.")


class Transit(StrEnum):
    ARRIVING = "arriving"
    LEAVING = "leaving"


class Blob(Table, table=True):
    """While it is in `transit` its file may be missing, and it counts as trashed."""

    __tablename__ = "blobs"
    digest: str = Field(primary_key=True)
    size: int = _big()
    touched_at: float
    trashed_at: float | None = None
    transit: Transit | None = _choice(Transit, default=None, nullable=True)


class BlobUse(Table, table=True):
    """A run's evidence refers to a blob."""

    __tablename__ = "blob_uses"
    run_id: str = Field(primary_key=True, foreign_key="runs.id")
    digest: str = Field(primary_key=True, index=True)


class Scenario(Table, table=True):
    __tablename__ = "scenarios"
    digest: str = Field(primary_key=True)
    info: str


class Plugin(Table, table=True):
    __tablename__ = "plugins"
    digest: str = Field(primary_key=True)
    name: str


class StoredPack(Table, table=True):
    __tablename__ = "packs"
    digest: str = Field(primary_key=True)
    info: str


class Preparation(Table, table=True):
    __tablename__ = "preparations"
    scenario: str = Field(primary_key=True)
    sandbox: SandboxKind = _choice(SandboxKind, primary_key=True)
    workspace: str | None = Field(index=True)
    truth: str | None = Field(index=True)
    rigour: Rigour = _choice(Rigour, default=Rigour.OFF, description="The hardest selfcheck that it has passed.")
    selfcheck: str | None = Field(default=None, description="That check, if it found anything.")


class Run(Table, table=True):
    __tablename__ = "runs"
    id: str = Field(primary_key=True)
    name: str
    purpose: Purpose = _choice(Purpose)
    replay_of: str | None = None
    state: RunState = _choice(RunState, default=RunState.QUEUED, index=True)
    reason: str | None = None
    cause: Cause | None = _choice(Cause, default=None, nullable=True)
    concurrency_key: str | None = Field(default=None, index=True)
    payer: str | None = Field(default=None, description="The token that last set it going, if that has a daily cap.")
    holder: str | None = Field(description="The embedded process that dispatches it. Null on a cluster.")
    pool: str
    sandbox: SandboxKind = _choice(SandboxKind)
    priority: int
    idempotency_key: str | None = Field(unique=True)
    submission_hash: str
    created_at: float = Field(index=True)
    progress_at: float
    ended_at: float | None = None
    expired_at: float | None = None
    purged: bool = False
    stall_noticed: bool = False
    # The pace is measured from here, so that a pause does not count.
    paced_from: float | None = None
    paced_done: int = 0
    preparing: int
    checking: int = 0
    set_aside: int = 0
    first_blocks: int = 0
    follow_up_blocks: int = 0
    confirm: bool
    sequential: bool
    prefix: int = Field(default=0, description="The scenarios of a sequential run that have been read or passed over.")
    stopped_after: int | None = None
    deadline: float | None = Field(default=None, description="The registered one, for as long as it holds.")
    cut: Cut | None = _choice(Cut, default=None, nullable=True)
    left_out: int = Field(default=0, description="What the cut took off `trials`.")
    trials: int = 0
    done: int = 0
    passed: int = 0
    dropped: int = 0
    max_usd: float | None
    priced: bool
    spent_usd: float = 0
    estimated_usd: float = 0
    answered_by: str = Field(default="", description="The providers that have given it a good call, between spaces.")
    version: int = _big(default=0, description="Rises with every change to its evidence.")


class RunLabel(Table, table=True):
    __tablename__ = "run_labels"
    __table_args__ = (sa.Index("ix_run_labels_pair", "key", "value"),)
    run_id: str = Field(primary_key=True, foreign_key="runs.id")
    key: str = Field(primary_key=True)
    value: str


class RunRegistration(Table, table=True):
    __tablename__ = "registrations"
    run_id: str = Field(primary_key=True, foreign_key="runs.id")
    body: str


class RunDiffs(Table, table=True):
    """What preflight found one target's arms to differ in."""

    __tablename__ = "diffs"
    run_id: str = Field(primary_key=True, foreign_key="runs.id")
    target: int = Field(primary_key=True)
    body: str


class RunCheck(Table, table=True):
    """A selfcheck that found something, by the scenario's place in the registration."""

    __tablename__ = "selfchecks"
    run_id: str = Field(primary_key=True, foreign_key="runs.id")
    number: int = Field(primary_key=True)
    ok: bool
    body: str


class RunArm(Table, table=True):
    """Where a configuration has run. With a `twin`, another arm of the same configuration, that was an A/A run."""

    __tablename__ = "run_arms"
    configuration: str = Field(primary_key=True)
    run_id: str = Field(primary_key=True, foreign_key="runs.id")
    target: str = Field(primary_key=True)
    arm: str
    twin: str | None
    perturbed: bool


class RunArchive(Table, table=True):
    __tablename__ = "archives"
    run_id: str = Field(primary_key=True, foreign_key="runs.id")
    body: str


class RunReport(Table, table=True):
    __tablename__ = "reports"
    run_id: str = Field(primary_key=True, foreign_key="runs.id")
    version: int = _big()
    body: str


class Lane(Table, table=True):
    """How far one target of a run has been expanded. A target that must wait does not hold up the others."""

    __tablename__ = "lanes"
    run_id: str = Field(primary_key=True, foreign_key="runs.id")
    target: int = Field(primary_key=True)
    next_block: int = Field(description="Its turn, which `Registration.nth_block` makes a number.")


class JobState(StrEnum):
    PENDING = "pending"
    QUEUED = "queued"
    LEASED = "leased"
    DONE = "done"


class Job(Table, table=True):
    __tablename__ = "jobs"
    __table_args__ = (
        sa.Index("ix_jobs_state_run", "state", "run_id", "target", "number"),
        sa.Index("ix_jobs_worker", "worker_id", "state"),
    )
    id: str = Field(primary_key=True)
    run_id: str = Field(foreign_key="runs.id")
    kind: JobKind = _choice(JobKind)
    number: int = Field(description="The block's number, or the index of the scenario or target that it is for.")
    target: int | None = None
    first: bool = False
    state: JobState = _choice(JobState, default=JobState.PENDING)
    not_before: float = 0
    setbacks: int = 0
    queue: str | None = None
    queued_at: float | None = None
    waiting_since: float | None = None
    worker_id: str | None = None
    fence: int = 0
    key_hash: str | None = None
    lease_until: float | None = None
    images: str | None = Field(default=None, description="What a task's preparation or a preflight pinned for its run.")


class Trial(Table, table=True):
    __tablename__ = "trials"
    run_id: str = Field(primary_key=True, foreign_key="runs.id")
    block: int = Field(primary_key=True)
    place: int = Field(primary_key=True)
    round: Round = _choice(Round, default=Round.MAIN)
    target: str
    scenario: str
    repeat: int
    arm: str
    configuration: str
    scenario_digest: str
    state: TrialState = _choice(TrialState, default=TrialState.PENDING)
    attempts: int = 0
    faults: int = 0
    strikes: int = Field(default=0, description="The faults that count toward dropping it.")
    passed: bool | None = None
    stop: Stop | None = _choice(Stop, default=None, nullable=True)
    detail: str = ""
    worker: str | None = None
    image_id: str | None = None
    agent_seconds: float | None = None
    usd: float | None = None
    usage: str | None = None
    variant: int = 0
    behaviour: str | None = None
    account: str | None = None
    safety: str | None = None
    network: str | None = None
    rewards: str | None = None
    revised: str | None = None


class Correction(Table, table=True):
    """The version of a scenario that a run was last regraded with."""

    __tablename__ = "corrections"
    run_id: str = Field(primary_key=True, foreign_key="runs.id")
    name: str = Field(primary_key=True)
    info: str


class Regrading(Table, table=True):
    """A trial of another run that this one grades again. `outcome` waits here until all are in."""

    __tablename__ = "regradings"
    run_id: str = Field(primary_key=True, foreign_key="runs.id")
    block: int = Field(primary_key=True)
    place: int = Field(primary_key=True)
    workspace: str = Field(index=True)
    facts: str | None = Field(index=True)
    outcome: str | None = None


class Attempt(Table, table=True):
    __tablename__ = "attempts"
    __table_args__ = (
        sa.UniqueConstraint("run_id", "block", "place", "number", name="uq_attempts_number"),
        sa.Index("ix_attempts_untallied", "scored", "tallied"),
        sa.Index("ix_attempts_started", "run_id", "started_at"),
    )
    id: str = Field(primary_key=True)
    run_id: str = Field(foreign_key="runs.id")
    job_id: str = Field(foreign_key="jobs.id", index=True)
    block: int
    place: int
    number: int
    provider: str | None
    payer: str | None = None
    key_hash: str
    worker: str
    started_at: float
    ended_at: float | None = None
    ending: str | None = None
    output: str | None = Field(default=None, description="What the agent of a `try` has printed, until it ends.")
    scored: bool = False
    tallied: bool = False


class TrialPlayback(Table, table=True):
    """The attempt whose recording answers a trial's calls, or those before `fork_at`."""

    __tablename__ = "playbacks"
    run_id: str = Field(primary_key=True, foreign_key="runs.id")
    block: int = Field(primary_key=True)
    place: int = Field(primary_key=True)
    attempt_id: str | None = None
    fork_at: int | None = None
    divergence: str | None = None


class RunRerun(Table, table=True):
    __tablename__ = "reruns"
    run_id: str = Field(primary_key=True, foreign_key="runs.id")
    number: int = Field(primary_key=True)
    asked: str | None = Field(description="A hash of the request and its idempotency key.")
    body: str


class FaultTally(Table, table=True):
    """How many attempts have ended in each kind of fault, so that a scrape need not read them all."""

    __tablename__ = "fault_tallies"
    kind: str = Field(primary_key=True)
    attempts: int = _big(default=0)


class CallState(StrEnum):
    OPEN = "open"
    BOOKED = "booked"
    LOST = "lost"


class Call(Table, table=True):
    """A provider call, from before it is made. Once booked, it holds its ledger line."""

    __tablename__ = "calls"
    __table_args__ = (
        sa.UniqueConstraint("attempt_id", "seq", name="uq_calls_seq"),
        sa.Index("ix_calls_run_state", "run_id", "state"),
        sa.Index("ix_calls_payer_state", "payer", "state"),
    )
    attempt_id: str = Field(primary_key=True, foreign_key="attempts.id")
    number: int = Field(primary_key=True)
    run_id: str
    state: CallState = _choice(CallState)
    estimate_usd: float
    seq: int | None = None
    usd: float | None = None
    unmetered: bool = False
    line: str | None = None
    payer: str | None = None
    charged_on: int | None = None


class Worker(Table, table=True):
    __tablename__ = "workers"
    id: str = Field(primary_key=True)
    token_id: str
    info: str
    seen_at: float = Field(index=True)


class ProviderHealth(Table, table=True):
    __tablename__ = "providers"
    name: str = Field(primary_key=True)
    failures: int = 0
    failed_job: str | None = None
    failed_scenario: str | None = Field(default=None, description="Set while its failures may all be this one's doing.")
    failing_since: float | None = None
    retry_at: float = 0
    problem: str | None = None
    rate_limited_at: float = 0
    throttle: int | None = None
    throttled_at: float = 0


class Notice(Table, table=True):
    """An event that the webhook has yet to hear of, or has heard of."""

    __tablename__ = "notices"
    id: str = Field(primary_key=True)
    run_id: str = Field(foreign_key="runs.id")
    event: str
    reason: str | None
    created_at: float
    tries: int = 0
    due_at: float | None = Field(index=True)
