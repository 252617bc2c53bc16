"""Import the guest from its bundle, with as little compiling as can be.

Compiling is most of a guest's start, and `zipimport` does it twice for each module. The bundle
cannot hold bytecode, which suits one Python only, but a host that knows the machine's Python can
leave some beside it. Code is looked up by the hash of its source, so a host of another release
costs only time.
"""

import marshal
import sys
from importlib.machinery import ModuleSpec
from importlib.util import MAGIC_NUMBER, source_hash
from pathlib import Path
from types import CodeType, ModuleType
from typing import Optional
from zipimport import zipimporter

# The name has Python's magic number, since no other Python could read the file safely.
BYTECODE = f"guest-{MAGIC_NUMBER.hex()}.bytecode"


class Importer:
    def __init__(self, bundle: zipimporter, packages: tuple[str, ...] = ()) -> None:
        self._bundle = bundle
        self._packages = packages
        self._compiled: dict[bytes, CodeType]
        try:
            self._compiled = marshal.loads(Path(bundle.archive).with_name(BYTECODE).read_bytes())
        except (OSError, EOFError, ValueError):
            self._compiled = {}

    def find_spec(self, name: str, *_: object) -> Optional[ModuleSpec]:
        if not name.startswith("hostler.guest."):
            return None
        # This class does not inherit from `Loader`, because `importlib.abc` is slow to import.
        return ModuleSpec(name, self, is_package=name in self._packages)  # type: ignore[arg-type]

    def create_module(self, _: ModuleSpec) -> None:
        """Return None, so that Python makes an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        path = module.__file__ = self._path(module.__name__)
        source = self._bundle.get_data(path)
        code = self._compiled.get(source_hash(source)) or compile(source, path, "exec")
        exec(code, vars(module))

    def get_source(self, name: str) -> str:
        """Return a module's source, which tracebacks quote."""
        return self._bundle.get_data(self._path(name)).decode()

    def _path(self, name: str) -> str:
        ending = "/__init__.py" if name in self._packages else ".py"
        return f"{self._bundle.archive}/{name.replace('.', '/')}{ending}"


def install(bundle: zipimporter, packages: tuple[str, ...]) -> None:
    sys.meta_path.insert(0, Importer(bundle, packages))
