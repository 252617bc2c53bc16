from tests.agent.drivers.benches import container


def open_bench(request, folder):
    return container.open_bench(request, folder, "podman")
