"""`[agent.tart]`, after checking. What is left empty is the driver's to choose."""

from msgspec import Struct

MAX_MACOS_GUESTS = 2  # on one host; macOS enforces it


class TartSettings(Struct, frozen=True, kw_only=True):
    program: str = "tart"
    softnet: bool = False
    dirs: tuple[str, ...] = ()  # each as `tart run --dir` takes it
