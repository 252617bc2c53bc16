"""`python -m tests.core.lifecycle.page` rewrites the generated parts of docs/life-cycle.md."""

import inspect
import re
from collections import defaultdict
from pathlib import Path
from typing import get_args

from hostler.core.lifecycle import events as on
from hostler.core.lifecycle.state_table import OUTCOME, TABLE
from hostler.core.model.machines import ENDED, Status

PAGE = Path(__file__).parents[3] / "docs" / "life-cycle.md"
SOURCES = {
    "Coordinator": get_args(on.Decision),
    "Provider": get_args(on.FromProvider),
    "GitHub": get_args(on.FromGitHub),
    "Guest": (on.Reported,),
    "Milestone": on.MILESTONES,
}
_MARKED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def regenerated(page):
    parts = {"diagram": _diagram(), "table": _table(), "events": _events()}
    return _MARKED.sub(lambda m: "\n".join([m[1], *parts[m[2]], "", m[3]]), page)


def _rows():
    """The table as names, with the four ended statuses as one."""
    rows = defaultdict(lambda: defaultdict(set))
    for status, row in TABLE.items():
        for event, target in row.items():
            rows[_name(status)][_name(target)].add(event.__name__)
    return rows


def _name(target):
    return "ended" if target == OUTCOME or target in ENDED else target.value


def _diagram():
    yield from ("```mermaid", "stateDiagram-v2", f"    [*] --> {Status.PENDING}")
    for status, targets in _rows().items():
        for target, events in targets.items():
            if target != status:
                yield f"    {status} --> {target}: {', '.join(sorted(events))}"
    yield from ("    ended --> [*]", "```")


def _table():
    rows = _rows()
    yield f"| Event | {' | '.join(rows)} |"
    yield "|---" * (1 + len(rows)) + "|"
    for events in SOURCES.values():
        for name in (event.__name__ for event in events):
            cells = (_cell(status, targets, name) for status, targets in rows.items())
            yield f"| `{name}` | {' | '.join(cells)} |"


def _cell(status, targets, event):
    target = next((target for target, events in targets.items() if event in events), "")
    return "=" if target == status else target


def _events():
    yield from ("| Event | From | Meaning |", "|---|---|---|")
    for source, events in SOURCES.items():
        for event in events:
            yield f"| `{event.__name__}` | {source} | {inspect.cleandoc(event.__doc__)} |"


if __name__ == "__main__":
    PAGE.write_text(regenerated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
