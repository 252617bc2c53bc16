from hostler.config.prompts import Key, Setup, absolute


def ask(asker, public_url):
    return Setup(pool=[Key("shed.image", asker.ask("shed-image", "The runner's folder", absolute))])
