"""Content-addressed blobs, in a folder or an S3 bucket. SQL lists the ones that are ours."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache, cached_property
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

import sqlalchemy as sa
from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store
from sqlmodel import col, select
from sqlmodel.sql.expression import SelectOfScalar

from evalfarm_schemas.errors import ConfigError, NotFoundError, UnavailableError
from evalfarm_store.database import Database, Transaction, insert
from evalfarm_store.expressions import Clock, among
from evalfarm_store.schema import farm_id
from evalfarm_store.tables import Blob, BlobUse, Preparation, Run, Transit

# Each is a request of its own, since the S3 client gives a whole answer 30 s however slowly our reader takes it.
_CHUNK_BYTES = 4 << 20
_MARKER = b"An evalfarm database lists the files in this folder. Remove them only with `evalfarm gc`.\n"
_URL_FORMS = "EVALFARM_BLOB_URL should be a folder, file:///FOLDER or s3://BUCKET/PREFIX."

ABANDONED = "`evalfarm gc` took the upload for an abandoned one. Send it again."
UNEXPIRED = col(Run.expired_at).is_(None)
_STILL_WANTED = (
    select(Blob.digest)
    .where(among(Blob.digest, "digests"), col(Blob.transit).is_distinct_from(Transit.LEAVING))
    .order_by(col(Blob.digest))
    .with_for_update(key_share=True)
)
_ARRIVED = (
    sa.update(Blob)
    .where(col(Blob.digest).in_(_STILL_WANTED))
    .values(touched_at=Clock(), trashed_at=None, transit=None)
    .returning(col(Blob.digest))
)


class Blobs:
    def __init__(self, url: str, database: Database) -> None:
        self._database = database
        self.objects = _open(url)

    @cached_property
    def _folder(self) -> str:
        # Farms that share a bucket hold equal content, and one's gc must not take the other's.
        return farm_id(self._database)

    def key(self, digest: str) -> str:
        return f"{self._folder}/{digest[:2]}/{digest}"

    def check(self) -> None:
        """Fails unless the store can be written."""
        with _reachable():
            self.objects.put(f"{self._folder}/README", _MARKER)

    def put(self, digest: str, content: IO[bytes], size: int) -> None:
        self.put_all({digest: (content, size)})

    def put_all(self, files: Mapping[str, tuple[IO[bytes], int]]) -> None:
        """The caller has checked each content's digest and size. The row comes first, so no file is ever unlisted."""
        wanted = self.announce({digest: size for digest, (_, size) in files.items()})
        for digest in wanted:
            self.write(digest, files[digest][0])
        if self.confirm(wanted) != wanted:
            raise UnavailableError(ABANDONED)

    def announce(self, sizes: Mapping[str, int]) -> set[str]:
        """Lists blobs, and returns those whose files are wanted."""
        rows = [{"digest": digest, "size": sizes[digest]} for digest in sorted(sizes)]
        listed = self._database.at_once(_announcing(self._database.dialect), rows) if rows else []
        return {digest for digest, transit in listed if transit}

    def write(self, digest: str, content: IO[bytes]) -> None:
        with _reachable():
            self.objects.put(self.key(digest), content)

    def confirm(self, digests: set[str]) -> set[str]:
        """Makes written blobs readable. Returns them, but for those that `gc` has condemned meanwhile."""
        return {digest for (digest,) in self._database.at_once(_ARRIVED, {"digests": digests})} if digests else set()

    def get(self, digest: str) -> Iterator[bytes]:
        with self._database.read() as transaction:
            blob = readable(transaction, digest)
        if blob is None:
            raise NotFoundError(f"This output was removed by `evalfarm gc`, or never arrived (blob {digest}).")
        chunks = self._chunks(blob)
        # The first is read now, while a failure can still be the answer.
        return itertools.chain([next(chunks, b"")], chunks)

    def get_some(self, digests: Sequence[str], room: int) -> dict[str, bytes]:
        """As many of these as are readable and fit in `room` bytes."""
        with self._database.read() as transaction:
            blobs = transaction.exec(_readable().where(col(Blob.digest).in_(digests)).order_by(col(Blob.size))).all()
        totals = itertools.accumulate(blob.size for blob in blobs)
        fitting = (blob for blob, total in zip(blobs, totals, strict=True) if total <= room)
        return {blob.digest: b"".join(self._chunks(blob)) for blob in fitting}

    def delete(self, digests: Sequence[str]) -> None:
        with _reachable():
            if isinstance(self.objects, S3Store):
                self.objects.delete([self.key(digest) for digest in digests])
                return
            for digest in digests:
                # A folder, unlike S3, objects to a file that is gone already.
                with suppress(FileNotFoundError):
                    self.objects.delete(self.key(digest))

    def _chunks(self, blob: Blob) -> Iterator[bytes]:
        for start in range(0, blob.size, _CHUNK_BYTES):
            with _reachable():
                try:
                    chunk = self.objects.get_range(
                        self.key(blob.digest), start=start, end=min(blob.size, start + _CHUNK_BYTES)
                    )
                except FileNotFoundError:
                    raise NotFoundError(
                        f"The blob store has lost {blob.digest}. Check that EVALFARM_BLOB_URL has not changed."
                    ) from None
            yield bytes(chunk)


def readable(transaction: Transaction, digest: str) -> Blob | None:
    return transaction.exec(_readable().where(Blob.digest == digest)).first()


def _readable() -> SelectOfScalar[Blob]:
    """A blob in the trash is readable again as soon as a run uses it, so a late result loses nothing."""
    visible = col(Blob.trashed_at).is_(None) | used_by(UNEXPIRED)
    return select(Blob).where(col(Blob.transit).is_(None), visible)


def used_by(runs: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    """Whether one of these runs refers to a blob, or to a scenario whose setup made it."""
    uses = sa.select(sa.literal(1)).select_from(BlobUse).join(Run).where(runs)
    prepared = uses.join(Preparation, col(Preparation.scenario) == BlobUse.digest)
    return sa.or_(
        uses.where(col(BlobUse.digest) == Blob.digest).exists(),
        prepared.where(col(Preparation.workspace) == Blob.digest).exists(),
        prepared.where(col(Preparation.truth) == Blob.digest).exists(),
    )


def note_uses(transaction: Transaction, run_id: str, digests: Iterable[str | None]) -> None:
    transaction.add_missing([BlobUse(run_id=run_id, digest=digest) for digest in sorted(set(filter(None, digests)))])


@cache
def _announcing(dialect: str) -> sa.Executable:
    """A blob that is whole leaves the trash. Any other is arriving, and counts as trashed until it has."""
    new = insert(dialect, Blob).values(touched_at=Clock(), trashed_at=Clock(), transit=Transit.ARRIVING)
    lacking = col(Blob.transit).is_not(None)
    known = {
        "touched_at": new.excluded.touched_at,
        "trashed_at": sa.case((lacking, col(Blob.trashed_at))),
        "transit": sa.case((lacking, new.excluded.transit)),
    }
    return new.on_conflict_do_update(index_elements=["digest"], set_=known).returning(
        col(Blob.digest), col(Blob.transit)
    )


@contextmanager
def _reachable() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise UnavailableError(
            f"The blob store failed ({cause:.400}). Check EVALFARM_BLOB_URL, its credentials and its space."
        ) from error


def _open(url: str) -> LocalStore | S3Store:
    try:
        parts = urlsplit(url)
    except ValueError:
        raise ConfigError(_URL_FORMS) from None
    if parts.scheme not in ("", "file", "s3"):
        raise ConfigError(_URL_FORMS)
    if parts.scheme == "s3" and ("@" in url or ":" in parts.netloc or parts.query or not parts.netloc):
        raise ConfigError(f"{_URL_FORMS} The rest goes in AWS_ENDPOINT, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    try:
        if parts.scheme == "s3":
            # Purging waits for S3 inside a transaction, which PostgreSQL ends after a minute.
            retries: Any = {"max_retries": 2, "retry_timeout": timedelta(seconds=15)}
            return S3Store.from_url(url, retry_config=retries)
        folder = Path(unquote(parts.netloc + parts.path) if parts.scheme else url)
        return LocalStore(folder.absolute(), mkdir=True)
    except (BaseError, OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise ConfigError(f"The blob store cannot be opened ({cause:.300}). Check EVALFARM_BLOB_URL.") from None
