"""`python -m tests.released.keep` records what this version offers and stores, for later ones to be tested against."""

import inspect
import json
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from unittest import mock

from pydantic import BaseModel
from typer.main import get_command

import evalfarm
import evalfarm.agents
from evalfarm.cli import app
from evalfarm_api.app import create_app
from evalfarm_schemas.project import Project as Settings
from evalfarm_schemas.scenario import ScenarioMeta
from evalfarm_schemas.signing import as_pem
from evalfarm_schemas.suite import Suite
from tests.support.projects import Project
from tests.support.provider import FlatProvider, calling_target, shell_target

FOLDER = Path(__file__).parent


def surface():
    """One line for each command, flag, export, parameter, route and key. What may be left out has a line for that."""
    files = {model.__name__: model.model_json_schema() for model in (Suite, Settings, ScenarioMeta)}
    described = create_app(None).openapi()
    return {
        *_commands(get_command(app), "evalfarm"),
        *(line for module in (evalfarm, evalfarm.agents) for line in _exports(module)),
        *_routes(described["paths"]),
        *_keys("api", described["components"]["schemas"]),
        *(line for name, schema in files.items() for line in _keys("file", schema.get("$defs", {}) | {name: schema})),
    }


def answers(client):
    """What a user can read of each stored run."""
    found = {"scorecard": client.scorecard()}
    for run in client.runs():
        trials = list(client.trials(run.run_id))
        attempts = [attempt for trial in trials for attempt in client.attempts(run.run_id, trial.id)]
        ledgers = [list(client.ledger(attempt.id)) for attempt in attempts]
        found[run.run_id] = [run, client.report(run.run_id), trials, attempts, ledgers]
    return json.loads(json.dumps(found, default=lambda record: record.model_dump(mode="json")))


def _commands(command, name):
    yield name
    places = [given for given in command.params if given.param_type_name == "argument"]
    for given in command.params:
        for word in [f"argument {places.index(given) + 1}"] if given in places else given.opts + given.secondary_opts:
            yield from [f"{name} {word}", f"{name} [{word}]"][: 1 if given.required else 2]
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{name} {word}")


def _exports(module):
    for name in module.__all__:
        export, name = getattr(module, name), f"{module.__name__}.{name}"
        members = {f"{name}.{key}": value for key, value in vars(export).items() if not key.startswith("_")}
        yield from (name, *members)
        if isinstance(export, type) and issubclass(export, BaseModel):
            yield from (f"{name}.{key}" for key in export.model_fields)
        for called, function in ({name: vars(export).get("__init__", export)} | members).items():
            taken = inspect.signature(function).parameters.values() if _is_ours(function) else ()
            for place, given in enumerate(taken):
                yield f"{called}({given.name})"
                yield from [f"{called}({given.name}=)"] * (given.default is not given.empty)
                yield from [f"{called}({place}: {given.name})"] * (given.kind is given.POSITIONAL_OR_KEYWORD)


def _is_ours(function):
    return inspect.isfunction(function) and function.__module__.startswith("evalfarm")


def _routes(paths):
    for path, methods in paths.items():
        for method, route in methods.items():
            yield f"{method.upper()} {path}"
            yield from (f"{method.upper()} {path} {given['name']}" for given in route.get("parameters", []))


def _keys(kind, schemas):
    for name, schema in schemas.items():
        words = [*schema.get("properties", ()), *schema.get("enum", ())]
        yield from (f"{kind} {name.removesuffix('-Input').removesuffix('-Output')}.{word}" for word in words)


def _store(folder):
    """A farm that has run a comparison and its replay, the bundle of the first, and the farm's answers."""
    project = Project(folder / "project")
    project.scenario("one"), project.scenario("two")
    targets = calling_target(), shell_target("call; echo 41 | tee answer.txt", "wrong")
    suite = project.suite(*targets, arms=[{"name": "a"}, {"name": "b", "env": {"CALLS": "2"}}], sandbox="host")
    with closing(FlatProvider()) as provider, mock.patch("socket.gethostname", return_value="worker"):
        provider.configure(project)
        with evalfarm.EmbeddedFarm(project.path) as farm:
            loaded = evalfarm.load_suite(suite)
            run_id = farm.run(loaded, slots=1).run_id
            with farm.working(loaded.submission.crew, loaded.submission.sandbox, 1):
                farm.client.wait(farm.client.replay(run_id).run_id)
            evalfarm.publish(farm.client, run_id, folder / "bundle")
            (folder / "key.pem").write_text(as_pem(farm.client.key().key))
            (folder / "answers.json").write_text(json.dumps(answers(farm.client)))
    with closing(sqlite3.connect(project.path / ".evalfarm/farm.db")) as database:
        (folder / "farm.sql").write_text("\n".join(database.iterdump()))
    (project.path / ".evalfarm/blobs").rename(folder / "blobs")
    return ["farm.sql", "blobs", "bundle", "key.pem", "answers.json"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made, tarfile.open(FOLDER / f"{version('evalfarm')}.tar.xz", "x:xz") as tar:
        for kept in _store(Path(made)):
            tar.add(Path(made, kept), kept)
    (FOLDER / f"{version('evalfarm')}.txt").write_text("".join(f"{line}\n" for line in sorted(surface())))
