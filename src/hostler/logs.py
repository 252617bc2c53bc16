"""Log lines, on stderr: text for people, or one JSON object a line."""

import logging
import sys
import threading
from contextlib import suppress
from types import TracebackType
from typing import TextIO

import structlog
from aiohttp.http import HttpProcessingError
from aiohttp.web import RequestPayloadError
from structlog.typing import EventDict, ExcInfo, Processor


def _is_our_fault(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | RequestPayloadError)


# The logger for every aiohttp server. For each request that is not HTTP, aiohttp's own logs a
# traceback that quotes it, token and all; and anybody could fill the log that way.
http_server_log = logging.getLogger("hostler.http")
http_server_log.addFilter(_is_our_fault)


def configure(stream: TextIO | None = None, *, as_json: bool = False) -> None:
    """In either format, hostile text can neither forge a line nor reach a terminal's controls."""
    stream = stream or sys.stderr
    stamp: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
    ]
    render: list[Processor] = [
        # Richer formatters print local variables, and they may hold secrets.
        structlog.processors.format_exc_info,
        *([structlog.processors.JSONRenderer()] if as_json else _text(stream)),
    ]
    handler = _Handler(stream)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*stamp, structlog.stdlib.add_logger_name],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *render],
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("hostler").setLevel(logging.INFO)
    structlog.configure(
        processors=[*stamp, *render],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda *_: handler,
    )


class _Handler(logging.StreamHandler[TextIO]):
    """It is structlog's logger too: by way of `logging`, a line costs twice as much."""

    def _write(self, line: str) -> None:
        self.acquire()
        try:
            with suppress(OSError, ValueError):  # a full disk or a closed pipe must stop no work
                self.stream.write(f"{line}\n")
                self.stream.flush()
        finally:
            self.release()

    info = warning = error = critical = _write


def capture_the_rest() -> None:
    """Log what Python would print to stderr by itself. This lasts as long as the process."""
    logging.captureWarnings(True)
    sys.excepthook = _uncaught
    threading.excepthook = lambda it: _uncaught(it.exc_type, it.exc_value, it.exc_traceback)
    sys.unraisablehook = lambda it: _uncaught(it.exc_type, it.exc_value, it.exc_traceback)


def _uncaught(
    kind: type[BaseException], error: BaseException | None, traceback: TracebackType | None
) -> None:
    info: ExcInfo = kind, error or kind(), traceback
    structlog.get_logger().error("uncaught exception", exc_info=info)


def _text(stream: TextIO) -> list[Processor]:
    renderer = structlog.dev.ConsoleRenderer(
        colors=stream.isatty(),
        repr_native_str=True,
        sort_keys=False,
        exception_formatter=structlog.dev.plain_traceback,
    )
    return [_defuse, renderer]


def _defuse(_: object, __: str, line: EventDict) -> EventDict:
    """Values are written with `repr`. These two are not, and may quote anybody."""
    line["event"] = _printable(str(line["event"]))
    if traceback := line.get("exception"):
        line["exception"] = "\n".join(f"  {_printable(row)}" for row in traceback.split("\n"))
    return line


def _printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
