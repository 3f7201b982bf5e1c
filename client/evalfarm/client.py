"""The typed client of the HTTP API."""

import io
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import TracebackType
from typing import IO, TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, RootModel, ValidationError

from evalfarm_schemas import deadlines
from evalfarm_schemas.access import NewToken, Role, TokenInfo, TokenRequest
from evalfarm_schemas.api import PREFIX, Digests, Page
from evalfarm_schemas.base import digest_of, without_nulls
from evalfarm_schemas.contrasts import Contrast, ContrastQuery
from evalfarm_schemas.errors import ConfigError, NotFoundError, UnavailableError
from evalfarm_schemas.fleet import FarmInfo, WorkerStatus
from evalfarm_schemas.gc import DEFAULT_GRACE_SECONDS, Amount, PurgeStep, Selection, StepDone, Survey, TrashStep
from evalfarm_schemas.history import History, HistoryQuery
from evalfarm_schemas.jobs import Output
from evalfarm_schemas.judges import JudgeRequest, JudgingPlan
from evalfarm_schemas.labels import Label, LabelRequest, Offer
from evalfarm_schemas.ledger import LedgerLine
from evalfarm_schemas.matrix import Matrix
from evalfarm_schemas.plans import Plan
from evalfarm_schemas.reading import validated
from evalfarm_schemas.recordings import Requests
from evalfarm_schemas.registration import ArmDiff, ArmDiffs, Registration, Submission
from evalfarm_schemas.regrades import RegradeRequest
from evalfarm_schemas.replay import ReplayRequest, RerunRequest
from evalfarm_schemas.report import Report
from evalfarm_schemas.run_labels import RunFilter
from evalfarm_schemas.runs import Resumption, RunState, RunStatus
from evalfarm_schemas.scenario import ScenarioInfo
from evalfarm_schemas.scorecards import Scorecard, ScorecardQuery
from evalfarm_schemas.seals import KeyInfo, Signed
from evalfarm_schemas.selfcheck import ScenarioCheck, ScenarioChecks
from evalfarm_schemas.trials import TRIAL_ID_PATTERN, AttemptRecord, TrialRecord, block_and_order
from evalfarm_schemas.variables import diffs_of, needs_composing
from evalfarm_schemas.wire import checked, connect, reaching

# Imported where they are used, since a command that only reads has no use for the scenario formats.
if TYPE_CHECKING:
    from evalfarm.suites import LoadedSuite
    from evalfarm_scenarios.cases.packing import Case
    from evalfarm_scenarios.finding import Found

Model = TypeVar("Model", bound=BaseModel)
Value = TypeVar("Value")

# For what may need a fold, which takes minutes for a million trials. Asking again would only queue another.
_FOLDING = httpx.Timeout(3600, connect=5)


class Client:
    """Once the farm has answered, an outage of up to `patience` seconds is waited out. `latest` is a run id too."""

    def __init__(self, url: str, token: str, *, patience: float = 300) -> None:
        self._http = connect(url, token)
        self._patience = patience
        self._has_answered = False

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def farm(self) -> FarmInfo:
        return self._call("GET", "/farm", FarmInfo)

    def plan(self, suite: "LoadedSuite") -> Plan:
        self._upload(suite)
        return self._call("POST", "/plans", Plan, suite.submission)

    def diff(self, suite: "LoadedSuite") -> list[ArmDiff]:
        """What each candidate differs in. A dsh target needs a worker, which checks and composes its arms."""
        targets = suite.submission.targets
        if not any(map(needs_composing, targets)):
            return [diff for target in targets for diff in diffs_of(target)]
        run_id = self.submit(suite.for_diff()).run_id
        *_, status = self.watch(run_id)
        if status.state is not RunState.FINISHED:
            raise ConfigError(status.reason or f"Run {run_id} is {status.state}.")
        return self.diffs(run_id)

    def diffs(self, run_id: str) -> list[ArmDiff]:
        return self._call("GET", _path("runs", run_id, "diffs"), ArmDiffs).diffs

    def selfchecks(self, run_id: str) -> list[ScenarioCheck]:
        """Of the run's scenarios that have been checked so far."""
        return self._call("GET", _path("runs", run_id, "selfchecks"), ScenarioChecks).checks

    def submit(
        self,
        suite: "LoadedSuite",
        *,
        idempotency_key: str | None = None,
        labels: Mapping[str, str | int] | None = None,
        concurrency_key: str | None = None,
        deadline: str | datetime | timedelta | None = None,
    ) -> RunStatus:
        """The same `idempotency_key` gives the same run again. A `concurrency_key` cancels older runs that have it."""
        due = deadlines.parse(deadline, datetime.now(UTC)) if isinstance(deadline, str) else deadline
        terms: dict[str, object] = {"labels": labels, "concurrency_key": concurrency_key}
        terms |= {"deadline_s": due.total_seconds()} if isinstance(due, timedelta) else {"deadline": due}
        submission = validated(Submission, dict(suite.submission) | _given(terms), "The run")
        self._upload(suite)
        return self._call("POST", "/runs", RunStatus, submission, _once(idempotency_key))

    def replay(
        self,
        run_id: str,
        *,
        fork_at: int | None = None,
        max_usd: float | None = None,
        pool: str | None = None,
        priority: int | None = None,
        idempotency_key: str | None = None,
    ) -> RunStatus:
        """A new run that is answered from this one's recordings, or with `fork_at` only before that call."""
        given = {"fork_at": fork_at, "max_usd": max_usd, "pool": pool, "priority": priority}
        # `latest` would name the replay itself, were the request sent twice.
        path = _path("runs", self.status(run_id).run_id, "replay")
        return self._call("POST", path, RunStatus, validated(ReplayRequest, given, "replay"), _once(idempotency_key))

    def rerun(
        self,
        run_id: str,
        scenario: str,
        *,
        fork: bool = False,
        repeats: int | None = None,
        target: str | None = None,
        arm: str | None = None,
        trial: str | None = None,
        max_usd: float | None = None,
    ) -> RunStatus:
        """Adds fresh trials of one scenario to a finished run. `wait` gives the report that reads them."""
        given = {
            "scenario": scenario,
            "fork": fork,
            "repeats": repeats,
            "target": target,
            "arm": arm,
            "trial": trial,
            "max_usd": max_usd,
        }
        wish = validated(RerunRequest, without_nulls(RerunRequest, given), "rerun")
        return self._call("POST", _path("runs", run_id, "rerun"), RunStatus, wish, _once(None))

    def regrade(self, run_id: str, scenarios: Iterable["str | Path | Found"], *, pool: str | None = None) -> RunStatus:
        """`scenarios` are the folders of corrected ones. Once the run that this gives has finished, read `run_id`."""
        from evalfarm_scenarios import finding

        found = finding.find((one if isinstance(one, finding.Found) else str(one) for one in scenarios), Path())
        folders = {one.info.digest: one.folder for one in found}
        wish = validated(RegradeRequest, {"scenarios": sorted(folders), "pool": pool}, "regrade")
        self._upload_scenarios(folders, finding.cases_of(found))
        return self._call("POST", _path("runs", run_id, "regrade"), RunStatus, wish, _once(None))

    def judge(self, run_id: str, judges: Iterable[str] = (), *, mode: str = "pairwise", **options: object) -> RunStatus:
        """`judges` are PROVIDER/MODEL, or else the run's own. Once the run that this gives has stopped, read `run_id`.

        Takes `allow_same_family`, `fresh`, `reanchor`, `max_usd`, `pool` and `priority`.
        """
        wish = _judge_request(judges, mode, options)
        return self._call("POST", _path("runs", run_id, "judge"), RunStatus, wish, _once(None))

    def plan_judging(
        self, run_id: str, judges: Iterable[str] = (), *, mode: str = "pairwise", **options: object
    ) -> JudgingPlan:
        """What `judge` would ask. It spends nothing."""
        wish = _judge_request(judges, mode, options)
        return self._call("POST", _path("runs", run_id, "judge", "plan"), JudgingPlan, wish)

    def label(self, run_id: str, trials: str | Iterable[str], **verdict: object) -> Label:
        """Takes `passed` for a trial or `winner` for a pair; and `override`, `by` and `note`."""
        named = [trials] if isinstance(trials, str) else list(trials)
        wish = validated(LabelRequest, _given(verdict) | {"trials": named}, "The label")
        return self._call("POST", _path("runs", run_id, "labels"), Label, wish)

    def labels(self, run_id: str) -> Iterator[Label]:
        return self._pages(_path("runs", self.status(run_id).run_id, "labels"), Page[Label])

    def next_to_label(self, run_id: str, *, pairs: bool = False) -> Offer:
        """In the random order in which labels count toward a judge's figures."""
        return _parsed(
            Offer, self._request("GET", _path("runs", run_id, "labels", "next"), params={"pairs": pairs}).content
        )

    def runs(
        self,
        *,
        purpose: str | None = None,
        name: str | None = None,
        label: Mapping[str, str | int] | Sequence[str] | None = None,
    ) -> Iterator[RunStatus]:
        """Newest first. `label` is a mapping, or a list of KEY=VALUE."""
        pairs = validated(RunFilter, _given({"label": label}), "The runs").label
        return self._pages("/runs", Page[RunStatus], purpose=purpose, name=name, label=pairs)

    def status(self, run_id: str) -> RunStatus:
        return self._call("GET", _path("runs", run_id), RunStatus)

    def watch(self, run_id: str) -> Iterator[RunStatus]:
        """The run's status now and at each change. The last is settled."""
        status = self.status(run_id)
        yield status
        while not status.settled:
            events = PREFIX + _path("runs", status.run_id, "events")
            with suppress(UnavailableError), reaching(self._http), self._http.stream("GET", events) as stream:
                for line in checked(stream).iter_lines():
                    if line.startswith("data:"):
                        yield (status := _parsed(RunStatus, line.removeprefix("data:")))
            if not status.settled:
                # Also after a clean end, or a proxy that ends every stream at once would make this spin.
                time.sleep(0.5)
                yield (status := self.status(status.run_id))

    def wait(self, run_id: str) -> Report:
        for status in self.watch(run_id):
            run_id = status.run_id
        return self.report(run_id)

    def pause(self, run_id: str) -> RunStatus:
        return self._call("POST", _path("runs", run_id, "pause"), RunStatus)

    def cancel(self, run_id: str) -> RunStatus:
        return self._call("POST", _path("runs", run_id, "cancel"), RunStatus)

    def resume(
        self, run_id: str, *, max_usd: float | None = None, retry_faults: bool = False, confirm: bool = False
    ) -> RunStatus:
        wish = validated(Resumption, {"max_usd": max_usd, "retry_faults": retry_faults, "confirm": confirm}, "resume")
        return self._call("POST", _path("runs", run_id, "resume"), RunStatus, wish)

    def registration(self, run_id: str) -> Registration:
        return self._call("GET", _path("runs", run_id, "registration"), Registration)

    def report(self, run_id: str, *, rebuild_ledgers: bool = False) -> Report:
        """With `rebuild_ledgers`, every figure is derived from the ledgers again."""
        query = {"rebuild_ledgers": True} if rebuild_ledgers else {}
        answer = self._request("GET", _path("runs", run_id, "report"), params=query, timeout=_FOLDING)
        return _parsed(Report, answer.content)

    def key(self) -> KeyInfo:
        """The public half of the key that the farm signs with."""
        return self._call("GET", "/key", KeyInfo)

    def contract(self, run_id: str) -> Signed:
        return self._call("GET", _path("runs", run_id, "contract"), Signed)

    def receipt(self, run_id: str) -> Signed:
        """Of all the evidence that the run has now."""
        return _parsed(Signed, self._request("GET", _path("runs", run_id, "receipt"), timeout=_FOLDING).content)

    def trials(self, run_id: str, *, scenario: str | None = None, outcome: str | None = None) -> Iterator[TrialRecord]:
        path = _path("runs", self.status(run_id).run_id, "trials")
        return self._pages(path, Page[TrialRecord], scenario=scenario, outcome=outcome)

    def block(self, run_id: str, trial_id: str) -> list[TrialRecord]:
        """A trial, and those of the other arms that share its target, scenario and repeat."""
        if re.fullmatch(TRIAL_ID_PATTERN, trial_id) and (block := block_and_order(trial_id)[0]) >= 0:
            answer = self._request("GET", _path("runs", run_id, "trials"), params={"cursor": block, "limit": 1})
            trials = _parsed(Page[TrialRecord], answer.content).items
            if any(trial.id == trial_id for trial in trials):
                return trials
        raise NotFoundError(f"Run {run_id} has no trial {trial_id:.100}. `evalfarm trials {run_id}` lists them.")

    def matrix(self, run_id: str, *, first: int = 0, scenarios: int | None = None) -> Matrix:
        """The main round's trials, counted by scenario and arm, from the scenario at `first` on."""
        query = _given({"first": first, "scenarios": scenarios})
        return _parsed(Matrix, self._request("GET", _path("runs", run_id, "matrix"), params=query).content)

    def scenarios(self) -> Iterator[ScenarioInfo]:
        """Every version that the farm holds and that has passed a selfcheck, the one last submitted at the end."""
        return self._pages("/scenarios", Page[ScenarioInfo])

    def attempts(self, run_id: str, trial_id: str) -> list[AttemptRecord]:
        path = _path("runs", run_id, "trials", trial_id, "attempts")
        return self._call("GET", path, RootModel[list[AttemptRecord]]).root

    def ledger(self, attempt_id: str, *, after: int = 0) -> Iterator[LedgerLine]:
        """`after` is the `seq` of the last line that is not wanted."""
        return self._pages(_path("attempts", attempt_id, "ledger"), Page[LedgerLine], cursor=str(after))

    def output(self, attempt_id: str) -> str:
        """What the agent of a `try` has printed so far, until its attempt ends."""
        return self._call("GET", _path("attempts", attempt_id, "output"), Output).text

    def blob(self, digest: str) -> bytes:
        """A log, a workspace, or a recorded response. For requests, see `requests`."""
        return self._request("GET", _path("blobs", digest)).content

    def requests(self, attempt_id: str) -> Iterator[tuple[LedgerLine, bytes]]:
        """Each of an attempt's ledger lines, with its request as the provider got it."""
        recorded = Requests(self.blob)
        return ((line, recorded.read(line.request)) for line in self.ledger(attempt_id) if line.request)

    def scorecard(self, **query: object) -> Scorecard:
        """Takes the options of `evalfarm scorecard`, as in `scorecard(by=["model", "tag"], target="dsh")`."""
        return self._ask("/scorecard", Scorecard, validated(ScorecardQuery, _given(query), "The scorecard"))

    def history(self, **query: object) -> History:
        """Takes `task`, `scenario`, `target`, `arm` and `limit`."""
        return self._ask("/history", History, validated(HistoryQuery, _given(query), "The history"))

    def compare(self, run_id: str, **query: str | None) -> Contrast:
        """Takes the candidates' `target` and `arm`, and `baseline_run`, `baseline_target` and `baseline_arm`."""
        return self._ask(_path("runs", run_id, "contrast"), Contrast, validated(ContrastQuery, query, "The comparison"))

    def download(self, digest: str, file: Path) -> None:
        """Writes a blob to a file, without holding it in memory."""

        def fetch() -> None:
            with reaching(self._http), self._http.stream("GET", PREFIX + _path("blobs", digest)) as stream:
                chunks = checked(stream).iter_bytes()
                with file.open("wb") as content:
                    content.writelines(chunks)

        self._patiently(fetch)

    def workers(self) -> Iterator[WorkerStatus]:
        return self._pages("/workers", Page[WorkerStatus])

    def metrics(self) -> str:
        """In Prometheus's text format."""
        with reaching(self._http):
            return checked(self._http.get("/metrics")).text

    def create_token(self, name: str, role: Role | str, *, daily_usd: float | None = None) -> NewToken:
        wanted = validated(TokenRequest, {"name": name, "role": role, "daily_usd": daily_usd}, "The token")
        return self._call("POST", "/tokens", NewToken, wanted)

    def tokens(self) -> Iterator[TokenInfo]:
        return self._pages("/tokens", Page[TokenInfo])

    def revoke_token(self, token_id: str) -> TokenInfo:
        return self._call("DELETE", _path("tokens", token_id), TokenInfo)

    def survey_storage(self, *, older_than_s: float | None = None, grace_s: float = DEFAULT_GRACE_SECONDS) -> Survey:
        """What `trash_garbage` would move, and what the trash holds. Changes nothing."""
        selection = validated(Selection, {"older_than_s": older_than_s, "grace_s": grace_s}, "gc")
        return self._call("POST", "/gc/survey", Survey, selection)

    def trash_garbage(self, *, older_than_s: float | None = None, grace_s: float = DEFAULT_GRACE_SECONDS) -> Amount:
        """Trashes the files that no run uses, or only runs that ended over `older_than_s` ago."""
        return self._steps("/gc/trash", validated(TrashStep, {"older_than_s": older_than_s, "grace_s": grace_s}, "gc"))

    def restore_trash(self) -> Amount:
        return self._call("POST", "/gc/restore", Amount)

    def purge_trash(self, confirmed: Survey) -> Amount:
        """Deletes for good what was in the trash at the time of that survey."""
        return self._steps("/gc/purge", PurgeStep(trashed_by=confirmed.as_of))

    def _steps(self, path: str, step: TrashStep | PurgeStep) -> Amount:
        total = Amount()
        while True:
            done = self._call("POST", path, StepDone, step)
            total += done.amount
            if done.next_cursor is None:
                return total
            step = step.model_copy(update={"cursor": done.next_cursor})

    def _upload_scenarios(self, folders: Mapping[str, Path], cases: Mapping[str, "Case"]) -> None:
        from evalfarm_scenarios.cases.packing import batches
        from evalfarm_scenarios.formats import packed

        missing = self._call("POST", "/missing-scenarios", Digests, Digests(digests=list(folders))).digests
        for digest in missing:
            if digest not in cases:
                with packed(folders[digest]) as archive:
                    self._request("PUT", _path("scenarios", digest), file=archive)
        for batch in batches(cases[digest] for digest in missing if digest in cases):
            self._request("PUT", _path("scenario-batches", digest_of(batch)), file=io.BytesIO(batch))

    def _upload(self, suite: "LoadedSuite") -> None:
        self._upload_scenarios(suite.folders, suite.cases)
        for kind, archives in (("plugins", suite.plugins), ("packs", suite.packs)):
            if archives:
                for digest in self._call("POST", f"/missing-{kind}", Digests, Digests(digests=list(archives))).digests:
                    self._request("PUT", _path(kind, digest), file=io.BytesIO(archives[digest]))

    def _pages(self, path: str, kind: type[Page[Value]], **filters: str | list[str] | None) -> Iterator[Value]:
        query = {key: value for key, value in filters.items() if value}
        while True:
            page = _parsed(kind, self._request("GET", path, params=query).content)
            yield from page.items
            if page.next_cursor is None:
                return
            query |= {"cursor": page.next_cursor}

    def _ask(self, path: str, reply: type[Model], query: BaseModel) -> Model:
        params = query.model_dump(mode="json", exclude_defaults=True)
        return _parsed(reply, self._request("GET", path, params=params).content)

    def _call(
        self,
        method: str,
        path: str,
        reply: type[Model],
        body: BaseModel | None = None,
        headers: dict[str, str] | None = None,
    ) -> Model:
        sent = body.model_dump(mode="json") if body else None
        return _parsed(reply, self._request(method, path, json=sent, headers=headers).content)

    def _request(self, method: str, path: str, file: IO[bytes] | None = None, **options: Any) -> httpx.Response:
        def send() -> httpx.Response:
            if file:
                file.seek(0)
            with reaching(self._http):
                return checked(self._http.request(method, PREFIX + path, content=file, **options))

        return self._patiently(send)

    def _patiently(self, send: Callable[[], Value]) -> Value:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                answer = send()
            except UnavailableError:
                if not self._has_answered or time.monotonic() >= deadline:
                    raise
                time.sleep(0.5)
            else:
                self._has_answered = True
                return answer


def _once(key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": quote(key or uuid.uuid4().hex)}


def _parsed(kind: type[Model], answer: bytes | str) -> Model:
    try:
        return kind.model_validate_json(answer)
    except ValidationError:
        raise ConfigError(
            "The answer is not one that this evalfarm can read. "
            "Check that EVALFARM_URL is the farm's address, and that both have the same version."
        ) from None


def _judge_request(judges: Iterable[str], mode: str, options: dict[str, object]) -> JudgeRequest:
    named = judges if isinstance(judges, str) else list(judges)
    return validated(JudgeRequest, _given(options) | {"judges": named, "judge_mode": mode}, "judge")


def _given(query: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in query.items() if value is not None}


def _path(*parts: str) -> str:
    for part in parts:
        if not part.replace("-", "").isalnum() or not part.isascii():
            raise NotFoundError(f"{part!r:.100} is not an id. `evalfarm runs` and `evalfarm trials RUN` list them.")
    return "/" + "/".join(parts)
