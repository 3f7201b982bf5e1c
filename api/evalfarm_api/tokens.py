"""Makes, recognises and revokes tokens. Only their hashes are stored."""

import secrets
from dataclasses import dataclass

from sqlmodel import col, select

from evalfarm_api.lanes import Convoy
from evalfarm_api.plane import Plane
from evalfarm_scheduler import allowance
from evalfarm_schemas.access import NewToken, Role, TokenInfo, TokenRequest
from evalfarm_schemas.base import digest_of
from evalfarm_schemas.errors import AuthenticationError, ConfigError, NotFoundError, UnavailableError
from evalfarm_store.database import Database, Transaction, as_datetime
from evalfarm_store.expressions import among
from evalfarm_store.tables import Token

_MIN_CHOSEN_LENGTH = 16
_LIVE = select(Token.hash, Token.id, Token.role).where(among(Token.hash, "hashes"), col(Token.revoked_at).is_(None))


@dataclass(frozen=True)
class Caller:
    token_id: str
    role: Role


async def identify(plane: Plane, secret: str) -> Caller:
    if plane.local_token and secrets.compare_digest(secret.encode(), plane.local_token.encode()):
        return Caller("local", Role.ADMIN)
    try:
        caller = await _look_up(plane.database, _hash(secret))
    except UnavailableError:
        # The cause names the database's address, and the caller is not known yet. The loops log it.
        raise UnavailableError("The farm's database does not answer. Try again shortly.") from None
    if caller is None:
        raise AuthenticationError(
            "The token is missing, unknown or revoked. Set EVALFARM_TOKEN to one from `evalfarm token create`."
        )
    return caller


@Convoy
def _look_up(database: Database, hashes: list[str]) -> list[Caller | None]:
    """For every request, so that a revoked token stops at once on all replicas."""
    callers = {row.hash: Caller(row.id, row.role) for row in database.at_once(_LIVE, {"hashes": set(hashes)})}
    return list(map(callers.get, hashes))


def create(transaction: Transaction, wanted: TokenRequest) -> NewToken:
    secret = f"ef_{secrets.token_urlsafe(32)}"
    token = _row(transaction, wanted, secret)
    transaction.add(token)
    return NewToken(**describe(transaction, token).model_dump(), token=secret)


def adopt(transaction: Transaction, role: Role, secret: str) -> None:
    """Stores a token that the operator chose. One that has been revoked stays revoked."""
    variable, secret = f"EVALFARM_{role.upper()}_TOKEN", secret.strip()
    if len(secret) < _MIN_CHOSEN_LENGTH or not (secret.isascii() and secret.isprintable()):
        raise ConfigError(f"{variable} should be at least {_MIN_CHOSEN_LENGTH} random ASCII characters.")
    transaction.add_missing([_row(transaction, TokenRequest(name=f"first-{role}", role=role), secret)])
    held = transaction.exec(select(Token.role).where(Token.hash == _hash(secret))).one()
    if held is not role:
        raise ConfigError(f"{variable} is already a token with the role `{held}`. Give each role its own.")


def revoke(transaction: Transaction, token_id: str) -> TokenInfo:
    token = transaction.lock(Token, token_id)
    if token is None:
        raise NotFoundError("No token has that id. `evalfarm token list` shows the ids.")
    token.revoked_at = token.revoked_at or transaction.now()
    return describe(transaction, token)


def listing(transaction: Transaction, *, after: str, limit: int) -> list[TokenInfo]:
    query = select(Token).where(Token.id > after).order_by(col(Token.id)).limit(limit)
    return [describe(transaction, token) for token in transaction.exec(query)]


def describe(transaction: Transaction, token: Token) -> TokenInfo:
    return TokenInfo(
        **token.model_dump(include={"id", "name", "role", "daily_usd"}),
        created_at=as_datetime(token.created_at),
        revoked=bool(token.revoked_at),
        spent_today_usd=token.daily_usd and allowance.used_today(transaction, token),
    )


def _row(transaction: Transaction, wanted: TokenRequest, secret: str) -> Token:
    return Token(id=secrets.token_hex(6), hash=_hash(secret), created_at=transaction.now(), **dict(wanted))


def _hash(secret: str) -> str:
    # Tokens are long and random, so a slow hash would add nothing.
    return digest_of(secret.encode())
