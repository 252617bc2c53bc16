"""What `hostler init` asks and writes for this driver."""

from hostler.agent.drivers.wizard import Questions

QUESTIONS = Questions("no security boundary: jobs run here, as this user")
