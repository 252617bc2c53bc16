"""The three spellings of a pool, into one list in the file's order."""

import hashlib
import re
from collections.abc import Callable, Iterator

from yarl import URL

from hostler.config import addresses
from hostler.config.agent import Locate, fit_image
from hostler.config.errors import ConfigError, at
from hostler.config.files import sections
from hostler.config.prices import resolve_prices
from hostler.config.schema import File, PoolEc2Table, PoolKeys, Spelling
from hostler.config.sizes import with_sizes
from hostler.core.model.pools import Limits, Pool
from hostler.core.model.scope import Scope
from hostler.core.model.settings import AgentSettings
from hostler.providers.agents.settings import AgentNeeds
from hostler.providers.ec2.settings import Ec2Needs

MAX_POOLS = 1000
_PLATFORM_LABELS = frozenset({"linux", "macos", "x64", "arm64", "arm"})
_MAX_SLUG_CHARS = 48
_REUSE_KEYS = ("reuse_across_repositories", "claim_timeout", "max_uses", "cleanup_script")
_NOT_WITH_SCALE_SET = {
    "reuse": "a scale set's runners cannot carry a run's id; remove it",
    "registration": "a scale set has only just-in-time runners; remove it",
    "repositories": "GitHub chooses the set's jobs; list them in a runner_group instead",
    "required_labels": "GitHub chooses the set's jobs; keep only labels that a job may name alone",
}


def resolve_pools(
    file: File,
    text: str,
    default_scopes: tuple[Scope, ...],
    finish: Callable[[Pool], Pool] = lambda pool: pool,
) -> tuple[Pool, ...]:
    """A mistake that `finish` finds is given its pool's address."""
    pools = []
    named: dict[str, str] = {}
    for key, table in _in_order(file, text):
        name = table.name or default_name(table.labels or ("reuse",))
        with at(key, pool=name if table.labels or table.name else ""):
            _check_scale_set(table)
            _check_labels(table)
            _check_reuse(table)
            if (first := named.setdefault(name.lower(), key)) != key:
                raise ConfigError(
                    f'is also the name of {first}; give one a name = "..." of its own', key="name"
                )
            pools.append(finish(with_sizes(_pool(name, table, file, default_scopes), table)))
    if not pools:
        raise ConfigError(
            'there are none; add [[pools]] with labels, such as ["self-hosted", "linux"]',
            key="pools",
        )
    if len(pools) > MAX_POOLS:
        raise ConfigError(f"there are more than {MAX_POOLS}; merge some of them", key="pools")
    return tuple(pools)


def servable(pool: Pool, file: File, agent: AgentSettings | None, locate: Locate) -> Pool:
    """What a pool needs of the rest of the file, if it is to have real machines."""
    _check_access(pool)
    if pool.scale_set and pool.rerun_interrupted and not file.github.webhook_secret:
        raise ConfigError(
            "would do nothing, because only a webhook names a scale set's jobs; "
            "set github.webhook_secret and add the webhook, or remove it",
            key="rerun_interrupted",
        )
    if pool.registration == "token" and not (url := URL(file.github.url)).is_default_port():
        raise ConfigError(
            "cannot work with the port in github.url, because GitHub's runner drops it when it "
            f'registers with a token; use "jit", or serve GitHub at {url.with_port(None)} too and '
            "set github.url to that",
            key="registration",
        )
    if "ec2" in pool.providers and file.store.kind != "dynamodb":
        raise ConfigError(
            "an EC2 pool cannot use the SQLite store, because instances get their orders through "
            'DynamoDB; set kind = "dynamodb" in [store]',
            key="ec2",
        )
    return fit_image(pool, agent, locate) if agent else pool


def resolve_scopes(names: tuple[str, ...], file: File) -> tuple[Scope, ...]:
    with at("scope"):
        scopes = tuple(dict.fromkeys(addresses.scope(name, file.github.url) for name in names))
        if file.github.app_id and any(scope.kind == "enterprise" for scope in scopes):
            raise ConfigError(
                "GitHub does not let an App manage an enterprise's runners; name organisations, "
                "or use github.token with the manage_runners:enterprise scope"
            )
    return scopes


def _in_order(file: File, text: str) -> Iterator[tuple[str, Spelling]]:
    remaining: dict[str, Iterator[tuple[int, Spelling]]] = {
        "pools": enumerate(file.pools),
        "runners": enumerate(file.runners),
        "label_mappings": enumerate(file.label_mappings),
    }
    for section in sections(text):
        for spelling in (name for name in section if name in remaining):
            if isinstance(section[spelling], dict):
                # TOML would quietly give it to an earlier pool than the one that it follows.

                raise ConfigError(
                    f"has a [{spelling}.*] table below a pool of another spelling; move it up, or "
                    "start its header like that pool's",
                    key=spelling,
                )
            for _ in section[spelling]:
                index, table = next(remaining[spelling])
                yield f"{spelling}[{index}]", table


def default_name(labels: tuple[str, ...]) -> str:
    """The same for the same set of labels, so that rearranging the file renames nothing."""
    telling = "-".join(sorted(set(labels) - {"self-hosted"}) or labels)
    slug = "-".join(re.findall(r"[a-z0-9]+", telling))
    if slug and len(slug) <= _MAX_SLUG_CHARS and telling.isascii():
        return slug
    digest = hashlib.sha256(telling.encode()).hexdigest()[:8]
    return f"{slug[:_MAX_SLUG_CHARS].rstrip('-') or 'pool'}-{digest}"


def _check_labels(table: PoolKeys) -> None:
    if not (table.labels or table.reuse or table.demand == "scale_set"):
        raise ConfigError(
            'is empty or missing; give at least one, such as ["self-hosted", "linux"]', key="labels"
        )
    if "windows" in table.labels:
        raise ConfigError(
            "Windows is not supported; guests are Linux or macOS, so remove this pool", key="labels"
        )
    if missing := [label for label in table.required_labels if label not in table.labels]:
        raise ConfigError(
            f"no job could match, because labels lacks {', '.join(missing)}; add it there too",
            key="required_labels",
        )


def _check_reuse(table: PoolKeys) -> None:
    if table.reuse and table.required_labels:
        raise ConfigError(
            "no job could match, because a reuse pool's jobs name only their run's id; remove it",
            key="required_labels",
        )
    for key in () if table.reuse else _REUSE_KEYS:
        if getattr(table, key) != getattr(PoolKeys(), key):
            raise ConfigError("would do nothing; set reuse = true, or remove it", key=key)


def _check_scale_set(table: PoolKeys) -> None:
    if table.demand != "scale_set":
        return
    for key, why in _NOT_WITH_SCALE_SET.items():
        if getattr(table, key) != getattr(PoolKeys(), key):
            raise ConfigError(f'cannot work with demand = "scale_set", because {why}', key=key)
    if not table.name:
        raise ConfigError("is missing; give the scale set's, which jobs put in runs-on", key="name")


def _check_access(pool: Pool) -> None:
    scopes = pool.scopes
    if not scopes:
        raise ConfigError('is missing; set it here or as github.scope, such as "acme"', key="scope")
    if pool.scale_set and len(scopes) > 1:
        raise ConfigError(
            f'has {len(scopes)} values, and a scale set has one; set scope = "{scopes[0]}" here',
            key="scope",
        )
    if pool.runner_group and all(scope.kind == "repository" for scope in scopes):
        raise ConfigError(
            "repositories have no runner groups; remove it, or make the scope an organisation",
            key="runner_group",
        )


def _providers(table: PoolKeys) -> tuple[str, ...]:
    providers = table.providers or (("ec2",) if table.ec2 else ("agents",))
    if "ec2" in providers and not table.ec2:
        raise ConfigError(
            'names "ec2", but the pool has no such table; add ec2.launch_template = "..."',
            key="providers",
        )
    if table.ec2 and "ec2" not in providers:
        raise ConfigError(
            'lacks "ec2", so the pool\'s ec2 table would do nothing; add it, or remove the table',
            key="providers",
        )
    return providers


def _ec2(table: PoolEc2Table) -> Ec2Needs:
    return Ec2Needs(
        launch_template=table.launch_template,
        ami=table.ami,
        instance_types=table.instance_types,
        subnets=table.subnets,
        disk_gb=table.disk_gb,
        markets=table.spot,
        tags=table.tags,
    )


def _pool(name: str, table: Spelling, file: File, default_scopes: tuple[Scope, ...]) -> Pool:
    scopes = resolve_scopes(table.scope, file) or default_scopes
    providers = _providers(table)
    with at("repositories"):
        repositories = dict.fromkeys(
            pattern
            for text in table.repositories
            for pattern in addresses.repository_patterns(text, file.github.url, scopes)
        )
    needed, scale_set = table.agents.labels, table.demand == "scale_set"
    agents = AgentNeeds(
        labels=_PLATFORM_LABELS & set(table.labels) if needed is None else frozenset(needed),
        image=table.agents.image,
        cpus=table.agents.cpus,
        memory_mib=table.agents.memory,
    )
    return Pool(
        name=name,
        labels=tuple(dict.fromkeys([name.lower(), *table.labels])) if scale_set else table.labels,
        scopes=scopes,
        required_labels=frozenset(table.required_labels),
        repositories=tuple(repositories),
        allow_public=table.allow_public,
        rerun_interrupted=table.rerun_interrupted,
        registration=table.registration,
        scale_set=scale_set,
        runner_group=table.runner_group,
        limits=Limits(
            boot_timeout_s=table.boot_timeout,
            job_timeout_s=table.job_timeout,
            idle_timeout_s=table.idle_timeout,
            max_age_s=table.max_age,
            claim_timeout_s=table.claim_timeout,
            max_uses=table.max_uses,
        ),
        pre_runner_script=table.pre_runner_script,
        reuse=table.reuse,
        reuse_across_repositories=table.reuse_across_repositories,
        cleanup_script=table.cleanup_script,
        user=table.user,
        sudo=table.sudo,
        docker=table.docker,
        env=table.env,
        providers=providers,
        prices=resolve_prices(table, providers, file),
        daily_budget=table.daily_budget,
        needs={
            name: _ec2(table.ec2) if name == "ec2" and table.ec2 else agents for name in providers
        },
        standby=table.ec2.standby if table.ec2 else 0,
    )
