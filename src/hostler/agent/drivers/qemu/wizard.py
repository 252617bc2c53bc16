"""What `hostler init` asks and writes for this driver."""

from hostler.agent.drivers.wizard import Questions

QUESTIONS = Questions("a VM for each job", "The path of a cloud image (qcow2 or raw)")
