"""What `hostler init` asks and writes for this driver."""

from hostler.agent.drivers.wizard import Questions

QUESTIONS = Questions("a VM for each job", "The name of a Tart VM or OCI image")
