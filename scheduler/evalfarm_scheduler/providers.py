"""How many trials each provider may have at once, over the whole farm."""

from collections import Counter

from sqlalchemy import bindparam
from sqlmodel import col, select, update

from evalfarm_scheduler.policy import Policy
from evalfarm_schemas.trials import Fault, FaultKind
from evalfarm_store.database import Transaction
from evalfarm_store.tables import ProviderHealth

# One block's failures may be its own. Two blocks' in a row, with no good call between, are the provider's.
_OUTAGE_AT = 2
# Unless both are of one scenario, whose requests the provider may never answer. That doubt is borne this long.
DOUBT_SECONDS = 600
THROTTLE_STEP_SECONDS = 5
THROTTLE_KEPT_SECONDS = 60
_DUE = (
    select(ProviderHealth)
    .where(
        (col(ProviderHealth.rate_limited_at) > ProviderHealth.throttled_at) | col(ProviderHealth.throttle).is_not(None)
    )
    .where(col(ProviderHealth.throttled_at) <= bindparam("before"))
    .with_for_update(skip_locked=True)
)
_RECOVERED = (
    update(ProviderHealth)
    .where(col(ProviderHealth.name) == bindparam("provider"), col(ProviderHealth.failures) > 0)
    .values(failures=0, retry_at=0, failed_job=None, failed_scenario=None, failing_since=None, problem=None)
)


def locked(transaction: Transaction, name: str) -> ProviderHealth:
    transaction.add_missing([ProviderHealth(name=name)])
    return transaction.lock_all(ProviderHealth, [name])[name]


def is_down(health: ProviderHealth) -> bool:
    return health.failures >= _OUTAGE_AT


def is_to_blame(health: ProviderHealth, now: float) -> bool:
    """Whether its failures are an outage, which costs no trial a retry."""
    return is_down(health) and (health.failed_scenario is None or now - (health.failing_since or 0) <= DOUBT_SECONDS)


def note_good_call(transaction: Transaction, name: str) -> None:
    transaction.connection().execute(_RECOVERED, {"provider": name})


def note_rate_limit(transaction: Transaction, name: str) -> None:
    locked(transaction, name).rate_limited_at = transaction.now()


def note_failure(health: ProviderHealth, policy: Policy, scenario: str, job_id: str, fault: Fault, now: float) -> None:
    unreachable = fault.kind is FaultKind.PROVIDER_UNREACHABLE
    alone = not unreachable and (not health.failures or health.failed_scenario == scenario)
    if is_down(health):
        # The trials that were running when it went down all fail together, and count as one failed try.
        health.failures += now >= health.retry_at
    elif unreachable:
        health.failures = _OUTAGE_AT
    elif health.failed_job != job_id:
        health.failures += 1
    health.failed_job, health.failed_scenario, health.problem = job_id, scenario if alone else None, fault.message
    health.failing_since = health.failing_since or now
    if is_down(health):
        health.retry_at = now + policy.backoff(health.failures - 1)


def adjust_throttles(transaction: Transaction, busy: Counter[str]) -> None:
    """Halves a provider's share after a 429, and gives it back step by step once they cease."""
    now = transaction.now()
    for health in transaction.exec(_DUE, params={"before": now - THROTTLE_STEP_SECONDS}).all():
        health.throttle, health.throttled_at = _next_throttle(health, busy[health.name], now), now


def allowance(policy: Policy, name: str, health: ProviderHealth | None, now: float) -> int | None:
    """None is no limit. During an outage one block at a time tries the provider again."""
    if health and is_down(health):
        return int(now >= health.retry_at)
    configured = policy.project.providers.get(name)
    limits = [configured.max_concurrent if configured else None, health.throttle if health else None]
    return min(filter(None, limits), default=None)


def _next_throttle(health: ProviderHealth, in_use: int, now: float) -> int | None:
    throttle, recent = health.throttle, now - health.rate_limited_at <= THROTTLE_KEPT_SECONDS
    if recent and health.rate_limited_at > health.throttled_at:
        # Blocks take minutes to drain, and until they have, a 429 says nothing about the last cut.
        return throttle if throttle and in_use > throttle else max(1, in_use // 2)
    if throttle and in_use >= throttle:
        return throttle + max(1, throttle // 4)
    return throttle if recent else None
