"""An example provider, whose instances are child processes, with mailboxes on loopback.

It is as short as it is because it forgets its instances when the coordinator stops. A real provider
must find them again.
"""
