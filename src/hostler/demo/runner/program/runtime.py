"""What .NET does around each of the runner's programs, as far as a supervisor can tell."""

import contextlib
import os
import resource
import socket
from collections.abc import Iterator
from pathlib import Path

from .installation import has_icu, is_on

_NO_ICU = """\
Process terminated. Couldn't find a valid ICU package installed on the system. \
Please install libicu (or icu-libs) using your package manager and try again.
   at System.Environment.FailFast(System.String)
   at System.Globalization.GlobalizationMode+Settings..cctor()
   at System.Globalization.CultureData.CreateCultureWithInvariantData()
   at GitHub.Runner.Listener.Program.Main(System.String[])
"""


@contextlib.contextmanager
def dotnet() -> Iterator[None]:
    """A program that is killed or aborts leaves its pipes and its socket behind."""
    with contextlib.ExitStack() as stack:
        if os.environ.get("DOTNET_EnableDiagnostics") != "0":  # noqa: SIM112
            with contextlib.suppress(OSError):  # .NET runs without them, too.
                _open_diagnostics(stack)
        if not has_icu() and not is_on("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT"):
            os.write(2, _NO_ICU.encode())
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.abort()
        yield


def _open_diagnostics(stack: contextlib.ExitStack) -> None:
    folder = Path(os.environ.get("TMPDIR") or "/tmp")
    key = f"{os.getpid()}-{int.from_bytes(os.urandom(3))}"
    for direction in ("in", "out"):
        pipe = folder / f"clr-debug-pipe-{key}-{direction}"
        os.mkfifo(pipe, 0o700)
        stack.callback(pipe.unlink, missing_ok=True)
    address = folder / f"dotnet-diagnostic-{key}-socket"
    stack.enter_context(socket.socket(socket.AF_UNIX)).bind(str(address))
    stack.callback(address.unlink, missing_ok=True)
