"""What a worker is told to do for a job that it has claimed."""

from collections.abc import Iterable

from sqlmodel import select

from evalfarm_scheduler import expansion, judging, placement, playback, preparation, regrades
from evalfarm_scheduler.holding import Held
from evalfarm_scheduler.policy import Policy
from evalfarm_schemas.fleet import WorkerInfo
from evalfarm_schemas.jobs import BlockOrder, JobKind, Order, PreflightOrder, PrepareOrder
from evalfarm_schemas.registration import Block, Purpose, Registration
from evalfarm_schemas.scenario import Prepared
from evalfarm_schemas.selfcheck import Rigour
from evalfarm_schemas.suite import Isolation, Limits
from evalfarm_store import corrections, evidence
from evalfarm_store.database import Transaction
from evalfarm_store.evidence import registration
from evalfarm_store.expressions import among
from evalfarm_store.tables import Job, Preparation

_PREPARED = select(Preparation).where(among(Preparation.scenario, "scenarios"))


class Writer:
    """Reads once what the orders of all these jobs need."""

    def __init__(self, transaction: Transaction, policy: Policy, jobs: Iterable[Held]) -> None:
        self._transaction, self._policy = transaction, policy
        # As registered, since a regrade gives trials the digest of a version that was never set up.
        blocks = [(held.run.id, _block_of(transaction, held.job)) for held in jobs if held.trials]
        scenarios = {(run_id, block.scenario.name): block.scenario.digest for run_id, block in blocks}
        digests = set(scenarios.values())
        made = transaction.exec(_PREPARED, params={"scenarios": digests}) if digests else ()
        self._prepared = {(row.scenario, row.sandbox): _prepared(row) for row in made}
        self._corrected = corrections.of(transaction, scenarios)

    def order(self, held: Held, worker: WorkerInfo) -> Order:
        transaction, job = self._transaction, held.job
        plan = registration(transaction, job.run_id)
        if plan.purpose is Purpose.JUDGING:
            return judging.order(transaction, plan, job)
        isolation = Isolation(**{name: getattr(plan, name) for name in Isolation.model_fields})
        if job.kind is JobKind.PREPARE:
            return _preparing(transaction, plan, job, isolation)
        if job.kind is JobKind.PREFLIGHT:
            return PreflightOrder(target=plan.targets[job.number], isolation=isolation)
        if job.kind is JobKind.REGRADE:
            return regrades.order(transaction, plan, job, isolation)
        order = self._block(plan, held, isolation)
        if order.scenario.is_benchmark:
            return placement.with_images(transaction, self._policy, job, worker, order)
        return placement.with_arms_images(transaction, job, order) if order.target.has_own_image else order

    def _block(self, plan: Registration, held: Held, isolation: Isolation) -> BlockOrder:
        block, trials = _block_of(self._transaction, held.job), held.pending
        return BlockOrder(
            scenario=self._corrected.get((plan.run_id, block.scenario.name), block.scenario),
            prepared=self._prepared[block.scenario.digest, plan.sandbox],
            isolation=isolation,
            target=block.target,
            trials=[playback.order_of(self._transaction, held.run, trial) for trial in trials],
            first=held.job.first,
            repeat=block.repeat,
            variant=trials[0].variant if trials else 0,
            draw=plan.draw(block),
            fault_rate=plan.fault_rate,
            limits=Limits(**{name: getattr(plan, name) for name in Limits.model_fields}),
            prices=plan.prices,
            is_try=plan.purpose is Purpose.TRY,
        )


def _block_of(transaction: Transaction, job: Job) -> Block:
    return evidence.block(transaction, registration(transaction, job.run_id), job.number)


def _preparing(transaction: Transaction, plan: Registration, job: Job, isolation: Isolation) -> PrepareOrder:
    scenario = plan.scenarios[job.number]
    cached = transaction.get(Preparation, (scenario.digest, plan.sandbox))
    is_checked = cached and scenario.is_benchmark and expansion.covers(cached.rigour, plan.rigour)
    return PrepareOrder(
        scenario=scenario,
        prepared=_prepared(cached) if cached else None,
        rigour=Rigour.OFF if is_checked else plan.rigour,
        entrants=expansion.entrants(plan) if scenario.is_benchmark else [],
        cases=list(preparation.unchecked_cases(transaction, plan, job).values()),
        isolation=isolation,
    )


def _prepared(row: Preparation) -> Prepared:
    return Prepared.model_validate(row, from_attributes=True)
