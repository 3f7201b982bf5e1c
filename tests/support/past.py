"""Finished runs, written straight into the scheduler's rig, and the routes that read across them."""

from evalfarm_api.plane import Plane
from evalfarm_api.routes import plans, scorecards
from evalfarm_scheduler import submission
from evalfarm_schemas.base import digest_of
from evalfarm_schemas.contrasts import ContrastQuery
from evalfarm_schemas.history import HistoryQuery
from evalfarm_schemas.registration import Submission
from evalfarm_schemas.scenario import ScenarioInfo
from evalfarm_schemas.scorecards import ScorecardQuery
from evalfarm_schemas.trials import TrialRecord, trial_id
from evalfarm_store import evidence, scores
from evalfarm_store.tables import Blob, Scenario

DAY = 24 * 3600


def agent(name="agent", model="priced", **efforts):
    """A target with an arm for each keyword, whose value is its effort."""
    route = {"provider": "openai", "model": model}
    arms = [{"name": arm, "effort": effort, **route} for arm, effort in (efforts or {"a": "low", "b": "high"}).items()]
    return {"name": name, "agent": "basic", "arms": arms}


def scenario(name, **meta):
    flags = {"has_setup": True, "has_oracle": True, "longest_prompt_bytes": 1}
    return ScenarioInfo(name=name, digest=digest_of(repr([name, meta]).encode()), meta={"turns": 1, **meta}, **flags)


def numbered(count):
    return [scenario(f"s{number}") for number in range(count)]


class Past:
    def __init__(self, rig):
        self.rig = rig

    @property
    def _plane(self):
        return Plane(self.rig.database, None, self.rig.policy)

    def submission(self, *targets, scenarios=None, repeats=1, **options):
        scenarios = scenarios or numbered(2)
        with self.rig.database.write() as transaction:
            transaction.add_missing([Blob(digest=each.digest, size=1, touched_at=0) for each in scenarios])
            transaction.add_missing([Scenario(digest=each.digest, info=each.model_dump_json()) for each in scenarios])
        digests = [each.digest for each in scenarios]
        return Submission(targets=targets or [agent()], scenarios=digests, repeats=repeats, **options)

    def run(self, *targets, fields=lambda trial: {}, state="finished", **options):
        """A day after the last. Its trials pass for $1 in 10 s, but for what `fields` says of each."""
        self.rig.now += DAY
        wanted = self.submission(*targets, **options)
        with self.rig.database.write() as transaction:
            run = submission.register(transaction, self.rig.policy, wanted, None)
            run.state, run.ended_at = state, self.rig.now
            plan = evidence.registration(transaction, run.id)
            for block in map(plan.block, range(plan.block_count)):
                for arm in block.arms:
                    place = {"target": block.target.name, "scenario": block.scenario.name, "repeat": block.repeat}
                    place |= {"id": trial_id(block.number, 1), "order": 1, "arm": arm.name}
                    usual = TrialRecord(passed=True, usd_fixed=1, agent_seconds=10, **place)
                    trial = TrialRecord.model_validate(usual.model_dump() | fields(usual))
                    scores.note(transaction, [(plan, trial)])
        return run.id

    def scorecard(self, **query):
        return scorecards.get_scorecard(ScorecardQuery(**query), self._plane)

    def history(self, **query):
        return scorecards.get_history(HistoryQuery(**query), self._plane)

    def compare(self, run_id="latest", **query):
        return scorecards.get_contrast(run_id, ContrastQuery(**query), self._plane)

    def plan(self, *targets, **options):
        return plans.plan_run(self.submission(*targets, **options), self._plane)


def caveats(found):
    return {caveat.code.value: caveat.names for caveat in found.caveats}
