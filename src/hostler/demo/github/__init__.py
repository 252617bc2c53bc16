"""A stand-in for GitHub: `Actions` is its state and routing, and `GitHub` serves that over HTTP.

It follows GitHub's documentation and shares no code with Hostler's client, so that a mistake in
one is not repeated in the other.
"""

from .actions import Actions
from .auth import App
from .gateway import Call
from .limits import Limits
from .model import Always, Group, Job, Refusal, Repository, Runner
from .server import GitHub
from .webhooks import Delivery, Webhook

__all__ = [
    "Actions",
    "Always",
    "App",
    "Call",
    "Delivery",
    "GitHub",
    "Group",
    "Job",
    "Limits",
    "Refusal",
    "Repository",
    "Runner",
    "Webhook",
]
