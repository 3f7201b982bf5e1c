"""`python -m benchmarks.speed [NAME...]`. Run it on a machine that is otherwise idle."""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.speed import busy, control, metering, reading, soak, starting, trials
from benchmarks.speed.measures import Bench, Figure

ALL: dict[str, Callable[[Bench], Iterator[Figure]]] = {
    "harbor": trials.harbor_task,
    "trial": trials.five_file,
    "meter": metering.measure,
    "submit": control.submit,
    "commit": control.commit,
    "fold": reading.fold,
    "scorecard": reading.scorecard,
    "busy": busy.measure,
    "start": starting.measure,
}
ON_REQUEST = {"finish": reading.finish, "soak": soak.measure}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ALL | ON_REQUEST))
    parser.add_argument("--harbor", default="harbor", help="Harbor's program")
    parser.add_argument("--scale", type=float, default=1, help="of the work, for a quick look")
    given = parser.parse_args()
    if unknown := set(given.names) - {*ALL, *ON_REQUEST}:
        parser.error(f"there is no benchmark {unknown.pop()}")
    for name in given.names or ALL:
        print(f"{name} (the load was {os.getloadavg()[0]:.1f})", flush=True)
        with tempfile.TemporaryDirectory(prefix="evalfarm-bench-") as folder:
            for figure in (ALL | ON_REQUEST)[name](Bench(Path(folder), given.harbor, given.scale)):
                print(f"  {figure}", flush=True)


main()
