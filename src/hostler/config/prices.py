"""A pool's prices, and what its `daily_budget` needs in order to work."""

from hostler.config.errors import ConfigError
from hostler.config.schema import File, PoolKeys
from hostler.core.model.pools import Price
from hostler.core.model.schedules import DAY_S
from hostler.providers.ec2.settings import Ec2Needs


def resolve_prices(table: PoolKeys, providers: tuple[str, ...], file: File) -> tuple[Price, ...]:
    prices = {}
    if table.agents.hourly_price is not None:
        prices["agents"] = Price("agents", table.agents.hourly_price)
    if table.ec2 and table.ec2.hourly_price is not None:
        prices["ec2"] = Price("ec2", table.ec2.hourly_price, Ec2Needs.minimum_billed_s)
    if table.daily_budget is not None and (problem := _flaw(table, providers, prices, file)):
        raise ConfigError(problem, key="daily_budget")
    return tuple(prices[provider] for provider in providers if provider in prices)


def _flaw(table: PoolKeys, providers: tuple[str, ...], prices: dict[str, Price], file: File) -> str:
    if not table.daily_budget:
        return "must be more than 0; remove it for no limit, or stop the pool with `hostler pause`"
    if unpriced := [f"{name}.hourly_price" for name in providers if name not in prices]:
        return f"needs prices to count with; set {' and '.join(unpriced)}, to 0 for free machines"
    if not any(prices[name].hourly for name in providers):
        return "would do nothing, because the pool's machines are free; remove it"
    if file.store.retention < DAY_S:
        return 'needs the whole day\'s records; raise store.retention to "1d" or more'
    return ""
