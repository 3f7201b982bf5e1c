"""The SQL that SQLite and PostgreSQL spell differently."""

import json
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement


class Clock(FunctionElement[float]):
    """The database's, in seconds since the epoch."""

    type = sa.Float()
    inherit_cache = True


compiles(Clock)(lambda *_, **__: "CAST(extract(epoch FROM clock_timestamp()) AS float)")
compiles(Clock, "sqlite")(lambda *_, **__: "clock()")


def among(column: Any, parameter: str) -> sa.ColumnElement[bool]:
    """Whether a text is one of a parameter's. Unlike `in_`, it makes one statement for any number of them."""
    return _Among(column, sa.bindparam(parameter, type_=_Texts()))


class _Among(FunctionElement[bool]):
    inherit_cache = True


def _spelt(form: str) -> Any:
    return lambda element, compiler, **options: form.format(*(compiler.process(c, **options) for c in element.clauses))


compiles(_Among)(_spelt("{} = ANY({})"))
compiles(_Among, "sqlite")(_spelt("{} IN (SELECT value FROM json_each({}))"))


class _Texts(sa.TypeDecorator[Iterable[str]]):
    impl = sa.Text
    cache_ok = True

    def load_dialect_impl(self, dialect: sa.Dialect) -> sa.types.TypeEngine[Any]:
        return dialect.type_descriptor(sa.Text() if dialect.name == "sqlite" else postgresql.ARRAY(sa.Text))

    def process_bind_param(self, value: Iterable[str] | None, dialect: sa.Dialect) -> str | list[str]:
        texts = list(value or ())
        return json.dumps(texts) if dialect.name == "sqlite" else texts
