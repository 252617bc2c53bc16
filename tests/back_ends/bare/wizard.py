from hostler.agent.drivers.wizard import Questions
from hostler.config.prompts import Key, filled


def _shell(asker, public):
    yield Key("bare.shell", asker.ask("bare-shell", "Which shell?", filled, "bash"))


QUESTIONS = Questions("a process for each job", more=_shell)
