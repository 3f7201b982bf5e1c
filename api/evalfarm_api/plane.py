"""What the routes and the loops of one control-plane process share."""

import threading
from collections import deque
from dataclasses import dataclass, field

from evalfarm_scheduler.policy import Policy
from evalfarm_store.blobs import Blobs
from evalfarm_store.database import Database


@dataclass(eq=False)
class Plane:
    """`local_token` is an admin token that is never stored: an embedded farm's own."""

    database: Database
    blobs: Blobs
    policy: Policy
    local_token: str | None = field(default=None, repr=False)
    # Set when there may be work to dispatch. Loops in other processes find it at their next poll.
    changed: threading.Event = field(default_factory=threading.Event)
    # Set when a run may be ready for its report.
    all_in: threading.Event = field(default_factory=threading.Event)
    # The id of the run that this process finished last, so that whoever watches it need not wait for a poll.
    finished: deque[str] = field(default_factory=lambda: deque(maxlen=1))
    closing: threading.Event = field(default_factory=threading.Event)
