"""Where a pool's instances go next, how many at once, and which places rest after a setback.

EC2 promises to fill a batch in part only when it lacks capacity. At a quota or in a nearly full
subnet it may refuse the whole batch, though some of it would fit. So such a refusal halves the
batch, each launch that is filled doubles it, and a choice rests only when one instance is refused.
"""

from collections import defaultdict, deque
from collections.abc import Sequence

import structlog
from msgspec import Struct, field

from hostler.core.ports import Clock
from hostler.providers.ec2.setbacks import SHORT, Choice, Setback

log = structlog.get_logger()

MAX_BATCH = 100

# After so many refusals in a row, a pool may leave a whole market alone.
IN_A_ROW = 5
NO_SPOT_REST_S = 60
WRONG_SET_UP_REST_S = 120


class Rest(Struct, frozen=True):
    until: float
    why: str


class _Market(Struct):
    """How one pool has fared in one market."""

    filled: dict[Choice, bool] = {}  # whether each one's last launch was
    # Rests alone would let the first choices wake before the last had been reached.
    had_their_turn: set[Choice] = set()
    in_a_row: deque[str] = field(default_factory=lambda: deque(maxlen=IN_A_ROW))  # setbacks' kinds


class Choices:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        # By reach, then by the values of those fields. The configuration bounds both.
        self._rests: dict[tuple[str, ...], dict[tuple[str, ...], Rest]] = {}
        self._batch_limits: dict[tuple[str, ...], dict[tuple[str, ...], int]] = {}
        self._markets: dict[tuple[str, str], _Market] = defaultdict(_Market)
        self._turns: dict[str, int] = {}  # by pool

    def gave(self, choice: Choice, count: int, asked: int) -> str:
        """Take note of a launch that made instances. Return why it fell short, or ""."""
        market = self._market(choice)
        market.filled[choice] = count >= asked
        market.had_their_turn.clear()
        market.in_a_row.clear()
        if count < asked:
            return self._rest(choice, SHORT, f"it gave {count} of {asked}")
        for reach, limits in self._batch_limits.items():
            if (key := _values(choice, reach)) in limits:
                limits[key] = min(2 * limits[key], MAX_BATCH)
        return ""

    def refused(
        self, choice: Choice, setback: Setback, evidence: str, *, asked: int, fallback: bool
    ) -> str:
        """Return why, for the operator. With `fallback`, the pool has a later market to go to."""
        if setback.halves is not None:
            limits = self._batch_limits.setdefault(setback.halves, {})
            limits[_values(choice, setback.halves)] = max(asked // 2, 1)
            if asked > 1:
                self._market(choice).filled[choice] = False
                return setback.explain(choice, evidence)
        why = self._rest(choice, setback, evidence)
        if setback.kind in ("throttle", "not offered"):  # neither says how the market is faring
            return why
        market = self._market(choice)
        market.filled[choice] = False
        market.had_their_turn.add(choice)
        market.in_a_row.append(setback.kind)
        if len(market.in_a_row) == IN_A_ROW:
            all_wrong = set(market.in_a_row) == {"set-up"} and not any(market.filled.values())
            if all_wrong or fallback:
                rest_s = WRONG_SET_UP_REST_S if all_wrong else NO_SPOT_REST_S
                self._keep_off(choice, ("pool", "market"), rest_s, why)
                market.in_a_row.clear()
                log.warning("resting a market", pool=choice.pool, of=choice.market, rest_s=rest_s)
        return why

    def batch_limit(self, choice: Choice) -> int:
        """The most instances that one launch of this choice should ask for."""
        limits = self._batch_limits.items()
        return min(
            (by_values.get(_values(choice, reach), MAX_BATCH) for reach, by_values in limits),
            default=MAX_BATCH,
        )

    def proven(self, choice: Choice) -> bool:
        return self._market(choice).filled.get(choice, False)

    def doubtful(self, choice: Choice) -> bool:
        """Whether it fell short last time, or is untried where the last launch was refused."""
        market = self._market(choice)
        return not market.filled.get(choice, not market.had_their_turn)

    def resting(self, choice: Choice) -> Rest | None:
        now = self._clock()
        rests = (rests.get(_values(choice, reach)) for reach, rests in self._rests.items())
        current = (rest for rest in rests if rest and rest.until > now)
        return max(current, key=lambda rest: rest.until, default=None)

    def best(self, choices: Sequence[Choice]) -> list[Choice]:
        """In the first market that is awake, the first type whose turn it is, in each subnet."""
        if not (awake := [choice for choice in choices if not self.resting(choice)]):
            return []
        awake = _like_the_first(awake, "market")
        had_their_turn = self._market(awake[0]).had_their_turn
        if had_their_turn.issuperset(awake):
            had_their_turn.clear()
        return _like_the_first([c for c in awake if c not in had_their_turn], "instance_type")

    def next_of(self, equals: Sequence[Choice]) -> Choice:
        """Take turns among subnets, so that the loss of one zone takes only part of a pool."""
        pool = equals[0].pool
        self._turns[pool] = turn = self._turns.get(pool, -1) + 1
        return equals[turn % len(equals)]

    def _market(self, choice: Choice) -> _Market:
        return self._markets[choice.pool, choice.market]

    def _rest(self, choice: Choice, setback: Setback, evidence: str) -> str:
        why = setback.explain(choice, evidence)
        self._keep_off(choice, setback.reach, setback.rest_s, why)
        log.warning(
            "a launch fell short",
            pool=choice.pool,
            kind=setback.kind,
            because=why,
            rest_s=setback.rest_s,
        )
        return why

    def _keep_off(self, choice: Choice, reach: tuple[str, ...], rest_s: float, why: str) -> None:
        rests = self._rests.setdefault(reach, {})
        rests[_values(choice, reach)] = Rest(self._clock() + rest_s, why)


def _like_the_first(choices: list[Choice], name: str) -> list[Choice]:
    return [choice for choice in choices if getattr(choice, name) == getattr(choices[0], name)]


def _values(choice: Choice, fields: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(getattr(choice, name) for name in fields)
