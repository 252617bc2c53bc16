"""Where each service is, below the site's own address. A runner is told them all."""

# GitHub's addresses are this long, which takes a JIT config past 4,096 bytes.
_TENANT = "tenant" * 15

BROKER = f"/_broker/{_TENANT}/"
TOKEN = f"/_oauth/{_TENANT}/token"
RUN_SERVICE = "/_run/"
RESULTS = "/_results/"
FEED = "/_results/feed"
PACKAGES = "/_packages/"
