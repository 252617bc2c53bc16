"""Why a pool's forecast is what it is, in figures and in words."""

from collections.abc import Collection, Iterator

from msgspec import Struct

from hostler.core.forecast.odds import Odds, expected
from hostler.core.forecast.rhythm import HOUR_S
from hostler.core.forecast.spares import Spares
from hostler.core.model.pools import Pool
from hostler.core.timer import spoken

_NOTABLE = 0.05  # of a job, or of all jobs
_UNUSUAL = 1.25  # times as busy as the average hour, or as quiet


class Reasoning(Struct, kw_only=True):
    """These field names are part of the contract."""

    spares: int  # before `max`, the budget and the providers' capacity have had their say
    boot_s: float
    bursts_an_hour: float
    jobs_a_burst: float
    busyness: float  # of this hour of the week, where the average is 1
    followers: float  # jobs that open ones are expected to bring within `boot_s`
    bar: float  # the threshold: a spare is kept if it is more likely than this to be needed
    mean_wait_s: float | None  # of late
    explanation: str = ""


def reasoning(pool: Pool, spares: Spares, waves: Collection[Odds]) -> Reasoning:
    past, tuner = spares.experience, spares.experience.tuner
    why = Reasoning(
        spares=spares.count,
        boot_s=round(past.boot_s, 1),
        bursts_an_hour=round(past.rhythm.rate(past.boot_s) * HOUR_S, 2),
        jobs_a_burst=round(past.rhythm.mean_size, 1),
        busyness=round(past.rhythm.busyness, 2),
        followers=round(sum(map(expected, waves)), 2),
        bar=round(spares.threshold, 6),
        mean_wait_s=round(tuner.waited_s / tuner.started, 1) if tuner.started else None,
    )
    why.explanation = " ".join([*_outcome(pool, spares, why), *_grounds(pool, spares, why)])
    return why


def _outcome(pool: Pool, spares: Spares, why: Reasoning) -> Iterator[str]:
    capped = f", though max is {pool.max}" if why.spares > pool.max else ""
    wanted, target = _some(why.spares, "spare"), spoken(pool.target_wait_s or 0)
    yield f"The forecast asks for {wanted}{capped}, for a mean wait of {target}."
    if why.mean_wait_s is not None:
        yield f"Jobs have lately waited {spoken(why.mean_wait_s)}."
    tuner = spares.experience.tuner
    if tuner.held > _NOTABLE * (total := tuner.held + tuner.started):
        yield (
            f"It leaves out the {tuner.held / total:.0%} of jobs that waited over two boots: "
            "they lacked room, not spares."
        )


def _grounds(pool: Pool, spares: Spares, why: Reasoning) -> Iterator[str]:
    past, boot = spares.experience, spoken(why.boot_s)
    if past.boots and past.boot_s <= (pool.target_wait_s or 0):
        yield f"A new machine is ready in {boot}, which is soon enough."
        return
    if not any(past.tuner.foreseen):
        yield "It has seen too few jobs to expect any: it begins with the second burst."
        return
    yield f"A new machine {'is' if past.boots else 'is taken to be'} ready in {boot}."
    yield (
        f"It expects {_some(why.bursts_an_hour, 'burst')} an hour, "
        f"of {_some(why.jobs_a_burst, 'job')} on average."
    )
    if not 1 / _UNUSUAL < why.busyness < _UNUSUAL:
        yield f"This hour of the week is usually {why.busyness:.1f} times as busy as the average."
    if why.followers >= _NOTABLE:
        yield f"Open jobs should be followed by {_some(why.followers, 'job')} within {boot}."
    last, next_ = (_percent(spares.chance(why.spares + n)) for n in (0, 1))
    chances = f"the last has {last}, and one more" if why.spares else "the first"
    yield (
        f"A spare is kept if its chance of being needed in that time is over {_percent(why.bar)}: "
        f"{chances} would have {next_}."
    )


def _some(number: float, noun: str) -> str:
    shown = f"{number:.2g}" if number < 10 else f"{number:,.0f}"
    return f"{shown} {noun}{'' if shown == '1' else 's'}"


def _percent(chance: float) -> str:
    return f"{chance:.0%}" if chance >= 0.1 else f"{round(100 * chance, 4):.2g}%"
