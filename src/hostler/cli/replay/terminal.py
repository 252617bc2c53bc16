"""What the parts of `replay` share: a progress bar, and files that are written whole."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from hostler.core.model.errors import Refused

T = TypeVar("T")


class Bar:
    def __init__(self, progress: Progress, title: str, total: int | None) -> None:
        self._progress = progress
        self._task = progress.add_task(title, total=total)

    def advance(self, amount: int) -> None:
        self._progress.advance(self._task, amount)

    def counting(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            self.advance(1)
            yield item

    def set(self, done: int, total: int | None) -> None:
        self._progress.update(self._task, completed=done, total=total)


@contextmanager
def progress_bar(title: str, unit: str, total: int | None = None) -> Iterator[Bar]:
    """On stderr, if that is a terminal. It leaves nothing behind."""
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn(f"{{task.completed:,}} {unit}"),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    ) as progress:
        yield Bar(progress, title, total)


def write(path: Path, text: str) -> None:
    """A file that is there already is kept until all of the new one has been written."""
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_text(text, encoding="utf-8")
            return
        target = path.resolve()
        with TemporaryDirectory(prefix=".hostler-", dir=target.parent) as folder:
            (draft := Path(folder, "draft")).write_text(text, encoding="utf-8")
            draft.replace(target)
    except OSError as error:
        raise Refused(f"{path} cannot be written ({error.strerror}). Name another file.") from None
