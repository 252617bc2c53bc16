"""Which pools may serve a job: by scope, `repositories` and `allow_public`, then by labels.

This only ranks them. `assignment` picks the one that gets the job.
"""

from collections.abc import Sequence

from hostler.core.model.pools import Pool
from hostler.core.model.scope import Repository, Scope
from hostler.core.quoting import named


def scope_for(pool: Pool, repository: Repository) -> Scope | None:
    """The first of the pool's scopes in which a runner could receive this repository's jobs."""
    return next((scope for scope in pool.scopes if scope.covers(repository)), None)


def why_refused(pool: Pool, repository: Repository) -> str:
    """Why the pool does not serve this repository, or "" if it does."""
    own = repository.name.lower() in repository.names
    note = "" if own else " (in the file, that name stands for the one that had it before)"
    if scope_for(pool, repository) is None:
        return f"has no scope that covers {repository.name}{note}"
    if pool.repositories and not repository.listed_in(pool.repositories):
        return f"does not list {repository.name} in its repositories{note}"
    if repository.public and not pool.allow_public:
        return f"does not set allow_public, and {repository.name} is public"
    return ""


def _claims(pool: Pool, labels: Sequence[str], run_id: int) -> bool:
    return any(label in (str(run_id), f"{pool.name.lower()}-{run_id}") for label in labels)


def _objection(pool: Pool, repository: Repository, labels: Sequence[str], run_id: int) -> str:
    if closed := why_refused(pool, repository):
        return closed
    if pool.reuse:
        if len(labels) == 1 and _claims(pool, labels, run_id):
            return ""
        return (
            f"serves only jobs whose one label is their own run's id, or {pool.name}- and that id"
        )
    if _claims(pool, labels, run_id) and not set(labels) <= set(pool.labels):
        return "does not set reuse, which a run's id needs"
    if lacking := sorted(set(labels) - set(pool.labels)):
        return f"lacks the label {', '.join(map(named, lacking))}"
    if unnamed := sorted(pool.required_labels - set(labels)):
        return f"serves only jobs that name {', '.join(unnamed)}"
    if not labels:
        return "serves only jobs that name a label"
    return ""


def candidates(
    pools: Sequence[Pool], repository: Repository, labels: Sequence[str], run_id: int
) -> list[Pool]:
    """The pools that may serve a job, best first: the fewest labels, then the file's order."""
    willing = [pool for pool in pools if not _objection(pool, repository, labels, run_id)]
    ranked = sorted(willing, key=lambda pool: len(pool.labels))
    # A run's id says nothing of the machine that it wants, so a claim never spills. Nor does a
    # scale set's job, which GitHub assigns and counts whatever we do.
    sole = [pool for pool in willing if pool.reuse] or [pool for pool in ranked if pool.scale_set]
    return sole[:1] or ranked


def for_github(labels: Sequence[str]) -> bool:
    """Whether a job looks meant for GitHub's own runners."""
    return len(labels) == 1 and labels[0].startswith(("ubuntu-", "windows-", "macos-"))


def why_unmatched(
    pools: Sequence[Pool], repository: Repository, labels: Sequence[str], run_id: int
) -> str:
    """Explain a job with no candidates by the pool that comes nearest to serving it."""
    if for_github(labels) and not any(labels[0] in pool.labels for pool in pools):
        return f"No pool has the label {labels[0]}, which is probably for GitHub's own runners."
    nearest = min(
        pools,
        key=lambda pool: (
            pool.reuse != any(label.endswith(str(run_id)) for label in labels),
            not _claims(pool, labels, run_id),
            len(set(labels) - set(pool.labels)),
            bool(why_refused(pool, repository)),
        ),
    )
    return (
        f"No pool matches the labels [{', '.join(map(named, labels))}] in {repository.name}: "
        f"the nearest, {nearest.name}, {_objection(nearest, repository, labels, run_id)}."
    )
