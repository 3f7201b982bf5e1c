"""The scheduler's end of the Celery queue."""

from celery import Celery
from kombu.exceptions import KombuError
from redis.exceptions import RedisError

from evalfarm_schemas.queue import TASK_NAME, celery_settings


class Broker:
    def __init__(self, url: str) -> None:
        self._app = Celery(set_as_current=False)
        self._app.conf.update(celery_settings(url))
        # Or each turn of dispatch would wait some seconds for a broker that is down.
        self._app.conf.broker_transport_options |= {"max_retries": 0}
        self.problem: str | None = None

    def publish(self, jobs: list[tuple[str, str]]) -> None:
        """Sends each job's id to its queue. A failure only sets `problem`: the reconciler takes the jobs back."""
        try:
            with self._app.producer_or_acquire() as producer:
                for job_id, queue in jobs:
                    self._app.send_task(TASK_NAME, [job_id], queue=queue, producer=producer, ignore_result=True)
                    self.problem = None
        except (KombuError, RedisError, OSError) as error:
            self.problem = f"The broker does not answer ({error}). Check Redis and EVALFARM_BROKER_URL."

    def close(self) -> None:
        self._app.close()
