"""One pool's forecast: what it has learned, and the spares that this calls for.

A spare is of use only to a job that comes sooner than a machine could boot for it. So the pool
keeps its nth spare while the chance of n jobs within one boot time is over the threshold.
"""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Collection
from operator import neg

from msgspec import Struct, field

from hostler.core.forecast.job_models import TOGETHER_S
from hostler.core.forecast.odds import NEGLIGIBLE, Odds, at_least, of_bursts
from hostler.core.forecast.rhythm import Rhythm
from hostler.core.forecast.threshold import ThresholdTuner

_FIRST_BOOT_S, _LEAST_BOOT_S, _BOOTS_KEPT = 60, 1, 20
# Reviews are throttled: each wave and spare makes one dearer, and one spare more matters less.
_FEW, _THROTTLE_S, _LONGEST_THROTTLE_S = 30, 0.02, 3
_ONE_BURST = 1 / 8  # of a boot: runs that come within this are one burst


class Experience(Struct, tag="experience"):
    pool: str
    rhythm: Rhythm
    tuner: ThresholdTuner = field(default_factory=ThresholdTuner, name="aim")
    boot_s: float = _FIRST_BOOT_S  # from a launch until its runner listens
    boots: int = 0


class _Burst(Struct):
    at: float
    jobs: int = 0
    weight: float = 1


class Spares:
    def __init__(self, experience: Experience) -> None:
        self.experience = experience
        self.target_s: float | None = None  # with none, it only learns
        self.count = 0
        self.threshold = 1.0
        self.wake_at = -math.inf
        self._of_bursts = [1.0]
        self._reconsider_at = -math.inf
        self._hold_until = self._throttled_until = -math.inf
        self._latest = _Burst(-math.inf)
        self._bursts: dict[int, _Burst] = {}  # by run, those of the last boot time
        self._queued: deque[float] = deque()  # when jobs came, in the last boot time
        self._forecasts: deque[tuple[float, list[float]]] = deque()  # since a boot time ago

    def chance(self, spare: int, *, a_boot_ago: bool = False) -> float:
        """The chance that the pool's nth spare is needed."""
        chances = self._forecasts[0 if a_boot_ago else -1][1] if self._forecasts else []
        return chances[spare - 1] if 0 < spare <= len(chances) else 0

    def set_target(self, target_s: float | None) -> None:
        if target_s != self.target_s:
            self.target_s = target_s
            self._reconsider_at = self.wake_at = -math.inf

    def booted(self, boot_s: float) -> None:
        past = self.experience
        past.boots = min(past.boots + 1, _BOOTS_KEPT)
        past.boot_s += (max(boot_s, _LEAST_BOOT_S) - past.boot_s) / past.boots

    def queued(self, run_id: int, notice_s: float, now: float) -> None:
        """A job whose run gave a boot's notice of it is a follower, and no part of a burst."""
        past = self.experience
        self._forget(now - past.boot_s)
        self._queued.append(now)
        chance = self.chance(len(self._queued), a_boot_ago=True)
        past.tuner.missed += bool(self.target_s and chance <= self.threshold)
        if past.rhythm.bursts > 1:
            past.tuner.note_chance(chance)
        if notice_s < past.boot_s:
            burst = self._burst_of(run_id, now)
            burst.weight = min(burst.weight, 1 - notice_s / past.boot_s)
            past.rhythm.note_job(burst.jobs, burst.weight)
            burst.jobs += 1
        # The first job of a wave ends the watch for it, but the rest are a moment behind.
        self.count = max(0, self.count - 1)
        self._hold_until = now + TOGETHER_S

    def started(self, wait_s: float) -> None:
        if self.target_s:
            self.experience.tuner.note_wait(wait_s, self.target_s, self.experience.boot_s)

    def invalidate(self) -> None:
        self.wake_at = min(self.wake_at, self._throttled_until)

    def review(self, waves: Collection[Odds], now: float) -> None:
        if now >= self._reconsider_at:
            self._reconsider(now)
        chances = at_least(self._of_bursts, waves)
        self._forecasts.append((now, chances))
        self._forget(now - self.experience.boot_s)
        self._throttled_until = now + min(
            _THROTTLE_S * max(0, len(waves) + self.count - _FEW), _LONGEST_THROTTLE_S
        )
        held = self.count if now < self._hold_until else 0
        needed = bisect_left(chances, -self.threshold, key=neg)
        self.count = max(needed, held)
        self.wake_at = min(self._reconsider_at, self._hold_until if held > needed else math.inf)

    def _reconsider(self, now: float) -> None:
        past, boot_s = self.experience, self.experience.boot_s
        rhythm = past.rhythm
        rhythm.advance(now)
        self.threshold = (
            past.tuner.threshold(self.target_s, boot_s, rhythm.mean_size) if self.target_s else 1
        )
        due = rhythm.rate(boot_s) * boot_s
        down_to = max(NEGLIGIBLE, min(due, self.threshold) / 50)
        self._of_bursts = of_bursts(due, rhythm.sizes(), down_to)
        self._reconsider_at = rhythm.holds_until(boot_s)

    def _burst_of(self, run_id: int, now: float) -> _Burst:
        past = self.experience
        if run_id not in self._bursts:
            if now > self._latest.at + _ONE_BURST * past.boot_s:
                self._latest = _Burst(now)
                past.rhythm.advance(now)
                past.rhythm.note_burst()
                past.tuner.decay()
                self._reconsider_at = now
            self._bursts[run_id] = self._latest
        return self._bursts[run_id]

    def _forget(self, before: float) -> None:
        while self._queued and self._queued[0] <= before:
            self._queued.popleft()
        while len(self._forecasts) > 1 and self._forecasts[1][0] <= before:
            self._forecasts.popleft()
        while self._bursts and self._bursts[run_id := next(iter(self._bursts))].at <= before:
            del self._bursts[run_id]
