"""`python -m tests.simulation.record FIRST LAST FOLDER` writes each seed's trace to a file.

A seed replays exactly. So record before and after a change that should decide nothing differently,
and compare the two folders with `diff -r`.
"""

import gc
import sys
from functools import partial
from multiprocessing import Pool
from pathlib import Path

from tests.simulation.run import simulate


def record(seeds, folder):
    folder.mkdir(parents=True, exist_ok=True)
    with Pool(initializer=gc.set_threshold, initargs=[100_000]) as pool:
        for outcome in pool.imap(partial(simulate, traced=True), seeds, chunksize=4):
            lines = [*outcome.trace, outcome.broken or "Every check held.", ""]
            (folder / f"{outcome.seed}.txt").write_text("\n".join(lines))


if __name__ == "__main__":
    first, last, folder = sys.argv[1:]
    record(range(int(first), int(last) + 1), Path(folder))
