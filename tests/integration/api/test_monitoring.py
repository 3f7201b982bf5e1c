import json
import logging
from concurrent.futures import ThreadPoolExecutor

import sqlalchemy as sa
from prometheus_client.parser import text_string_to_metric_families
from sqlmodel import update

from evalfarm.logs import JsonFormatter
from evalfarm_api import faults, metrics
from evalfarm_api.notices import Courier
from evalfarm_scheduler import holding, leases
from evalfarm_schemas.trials import Fault, FaultKind
from evalfarm_store.tables import Job, ProviderHealth
from tests.integration.api.rig import CALL_USD, Worker, on_both_databases


def scrape(farm):
    families = text_string_to_metric_families(farm.http.get(f"{farm.url}/metrics").raise_for_status().text)
    return {
        " ".join([sample.name.removeprefix("evalfarm_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


def lose_lease(farm, worker):
    with farm.database.write() as transaction:
        held = holding.jobs(transaction, [worker.job])[worker.job]
        leases.take_back(transaction, farm.plane.policy, held, Fault(kind=FaultKind.WORKER_LOST, message="Gone."))
        held.job.not_before = 0


@on_both_databases
def test_replicas_give_the_same_true_figures(farm):
    replica, worker = farm.replica(), Worker(farm)
    farm.submit()
    worker.work()
    farm.submit(repeats=10, arms=[{"name": "a"}, {"name": "b"}])
    worker.claim_block()
    worker.start()
    worker.call()
    lose_lease(farm, worker)
    worker.claim_block()
    farm.submit(pool="gpu")
    Worker(farm, pool="gpu", slots=3)
    Worker(farm, state="sick", slots=5)
    farm.dispatch()
    farm.change(update(Job).values(waiting_since=Job.waiting_since - 100))
    with farm.database.write() as transaction:
        transaction.add(ProviderHealth(name="openai", failures=2, retry_at=transaction.now() + 60))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(faults.tally, [farm.database, replica.database] * 2))

    found, other = scrape(farm), scrape(replica)
    assert 100 <= found.pop("queue_age_seconds gpu") <= other.pop("queue_age_seconds gpu") < 130
    assert found == other
    assert {name: value for name, value in found.items() if value not in (0, float("inf"))} == {
        "queue_depth gpu": 1,
        "jobs_undispatched default": 9,
        "trials_remaining default": 20,
        "trials_remaining gpu": 1,
        "slots default ready": 1,
        "slots default sick": 5,
        "slots gpu ready": 3,
        "slots_busy default": 1,
        "runs queued": 1,
        "runs running": 1,
        "runs finished": 1,
        "spend_usd_total": 2 * CALL_USD,
        "faults_total worker_lost": 1,
        "webhook_pending": 1,
        "provider_limit local": 7,
        "provider_busy local": 2,
        "provider_down openai": 1,
    }
    assert (found["provider_limit openai"], found["provider_limit deepseek"]) == (0, float("inf"))


def test_neither_a_scrape_nor_the_tally_scans_a_table_that_grows_with_each_trial(farm):
    farm.submit()
    Worker(farm).claim_block()
    queries = []
    sa.event.listen(farm.database.engine, "before_cursor_execute", lambda *event: queries.append(event[2:4]))
    scrape(farm)
    faults.tally(farm.database)
    with farm.database.read() as transaction:
        explain = transaction.connection().exec_driver_sql
        selects = [(sql, values) for sql, values in queries if sql.startswith("SELECT")]
        steps = [
            step.detail.split() for sql, values in selects for step in explain(f"EXPLAIN QUERY PLAN {sql}", values)
        ]
    assert {"jobs", "attempts"} <= {step[1] for step in steps if step[0] == "SEARCH"}
    assert {step[1] for step in steps if step[0] == "SCAN"} <= {"runs", "providers", "fault_tallies", "workers"}


def test_the_log_tells_what_happened_once_and_holds_no_token(farm, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "evalfarm_api")
    suite, worker = farm.suite(), Worker(farm)
    run_id, _ = (farm.client.submit(suite, idempotency_key="once").run_id for _ in range(2))
    worker.claim_block()
    worker.start()
    lose_lease(farm, worker)
    worker.work()
    for _ in range(2):
        faults.tally(farm.database)
        Courier(farm.database, None).step()
    reader = farm.client.create_token("reader", "read")
    farm.http_with(reader.token).post(f"/runs/{reader.token}/cancel?token={reader.token}")
    monkeypatch.setattr(metrics, "scrape", None)
    crashed = farm.http.get(f"{farm.url}/metrics")
    assert (crashed.status_code, list(crashed.json())) == (500, ["detail"])

    lines = [JsonFormatter().format(record) for record in caplog.records]
    ours = [entry for entry in map(json.loads, lines) if entry["logger"].startswith("evalfarm_api")]
    expected = [
        {"message": "Run submitted", "run_id": run_id, "trials": 1},
        {"message": "Lease lost", "run_id": run_id, "trial": "t1-1", "worker": "w"},
        {"message": "Run finished", "run_id": run_id},
        {"message": "Token created", "id": reader.id},
        {"message": "Request refused", "route": "cancel_run", "status": 403, "token_id": reader.id},
        {"level": "error", "route": "get_metrics", "status": 500},
    ]
    assert [{key: entry.get(key) for key in want} for entry, want in zip(ours, expected, strict=True)] == expected
    assert not any(secret in line for line in lines for secret in (farm.token, reader.token, worker.key))
