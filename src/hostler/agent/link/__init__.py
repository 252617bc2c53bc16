"""How a host joins a coordinator and talks to it. Both ends use these."""
