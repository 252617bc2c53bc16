"""`hostler`, at the time of day that `bench.scale_fleet` wrote its records for."""

import time

from bench.scale_fleet import clock
from hostler.cli import main

time.time = clock
main()
