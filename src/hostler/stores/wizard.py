"""What `hostler init` writes for the store. A store's own `wizard` part asks for its keys."""

from hostler.config.prompts import Asker, Key, Setup
from hostler.config.values import one_of
from hostler.registry import STORES, find


def ask_about_store(asker: Asker, setup: Setup) -> Setup:
    """The kind is a flag and not a question, because a first installation needs no choice."""
    default = next(iter(STORES))
    kind = asker.given("store", one_of(*STORES), setup.store or default)
    if kind != default:
        setup = setup.adding("store", Key("kind", kind))
    if part := find(STORES, kind, "wizard"):
        setup = part.ask(asker, setup)
    return setup
