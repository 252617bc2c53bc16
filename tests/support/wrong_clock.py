"""`hostler`, with a wall clock that is out by the seconds in the file that $CLOCK_ERROR names."""

import os
import runpy
import time
from pathlib import Path

if __name__ == "__main__":
    true_time, error = time.time, Path(os.environ["CLOCK_ERROR"])
    time.time = lambda: true_time() + float(error.read_text())
    runpy.run_module("hostler", run_name="__main__")
