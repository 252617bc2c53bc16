"""The `ScaleSets` port, over the Actions service."""
