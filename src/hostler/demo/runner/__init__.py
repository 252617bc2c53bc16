"""A stand-in for GitHub's runner, with the real one's protocol, files, lines and exit codes.

It follows actions/runner 2.336.0, faults included, and runs `run:` steps only. `program/` is copied
into each installation, and runs there on the standard library alone.
"""

import compileall
import io
import json
import shlex
import sys
import tarfile
import tempfile
from pathlib import Path
from py_compile import PycInvalidationMode

VERSION = "2.336.0"
TIME_SCALE = 0.05  # Cancelling a step takes the real runner 15 s, and this one 0.75 s.

# Both a shell script and a Python one. A plain #! line cannot hold a long path, or a space.
# It leaves by _exit because a thread may still be in the middle of a poll.
_LAUNCHER = """\
#!/bin/sh
'''exec' {python} -I -S -B "$0" "$@"
' '''
import os, sys
folder = os.path.dirname(os.path.realpath(__file__))
sys.path.insert(0, folder)
from program.{module} import main
os._exit(main(sys.argv[1:]))
"""


def install(
    folder: Path,
    *,
    version: str = VERSION,
    python: str = "",
    time_scale: float = TIME_SCALE,
    icu: bool = True,
) -> Path:
    """Lay out an unpacked runner in `folder`, and return that.

    It runs under this Python, or under `python` if it is for a machine with files of its own.
    Each of the real runner's waits of a second or more is multiplied by `time_scale`. Without
    `icu`, it behaves as the real one does on a machine that lacks that library.
    """
    source = Path(__file__).parent
    python = shlex.quote(python or str(Path(sys.executable).resolve()))
    programs = {
        "config.sh": (source / "config.sh").read_text("utf-8"),
        "run.sh": (source / "run.sh").read_text("utf-8"),
        "bin/Runner.Listener": _LAUNCHER.format(python=python, module="listener"),
        "bin/Runner.Worker": _LAUNCHER.format(python=python, module="worker"),
    }
    update_script = (source / "update.sh.template").read_text("utf-8")
    data = {
        "bin/Runner.Listener.deps.json": json.dumps(_dependencies(version), indent=2),
        "bin/stand-in.json": json.dumps({"time_scale": time_scale, "icu": icu}),
        "bin/update.sh.template": update_script.replace("@PAUSE_S@", f"{3 * time_scale:f}"),
        "externals/node20/README": "The real runner keeps Node.js here.\n",
        **{
            f"bin/{path.relative_to(source)}": path.read_text("utf-8")
            for path in source.glob("program/**/*.py")
        },
    }
    for name, text in (programs | data).items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
        path.chmod(0o755 if name in programs else 0o644)
    # Checked by hash, because a copy need not keep the files' times.
    compileall.compile_dir(
        folder / "bin/program", quiet=1, invalidation_mode=PycInvalidationMode.CHECKED_HASH
    )
    return folder


def archive(*, version: str = VERSION, python: str = "", time_scale: float = TIME_SCALE) -> bytes:
    """The same files as a tar.gz whose members start with "./", like the one GitHub serves."""
    packed = io.BytesIO()
    with tempfile.TemporaryDirectory() as parent, tarfile.open(fileobj=packed, mode="w:gz") as tar:
        root = install(
            Path(parent, "runner"), version=version, python=python, time_scale=time_scale
        )
        tar.add(root, arcname=".")
    return packed.getvalue()


def _dependencies(version: str) -> dict[str, object]:
    """.NET's manifest of a program, which is the one place on disk that names its version."""
    target, program = ".NETCoreApp,Version=v8.0/linux-x64", f"Runner.Listener/{version}"
    return {
        "runtimeTarget": {"name": target, "signature": ""},
        "targets": {target: {program: {"runtime": {"Runner.Listener.dll": {}}}}},
        "libraries": {program: {"type": "project", "serviceable": False, "sha512": ""}},
    }
