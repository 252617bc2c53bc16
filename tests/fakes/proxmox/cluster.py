"""The cluster's state, and its tasks."""

import asyncio
import hashlib
import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.fakes.proxmox.guest import Guest

GIB = 1 << 30


class Failure(Exception):
    def __init__(self, text, status=500, errors=None):
        super().__init__(text)
        self.status, self.errors = status, errors


@dataclass
class Vm:
    config: dict
    node: str = "pve"
    pool: str = ""
    visible: bool = True  # to the token
    files: dict = field(default_factory=dict)  # folders of this machine, by their path inside
    guest: Guest | None = None
    # The firewall's settings are only kept: no packet meets them.
    firewall: dict = field(default_factory=dict)
    rules: list = field(default_factory=list)

    @property
    def running(self):
        return bool(self.guest and self.guest.sandbox.running)

    @property
    def digest(self):
        return hashlib.sha1(repr(self.config).encode()).hexdigest()

    @property
    def storage(self):
        return self.config["scsi0"].partition(":")[0]

    def check_lock(self):
        if lock := self.config.get("lock"):
            raise Failure(f"VM is locked ({lock})")


class Cluster:
    def __init__(self, folder):
        self.vms = {}
        self.firewall = {"enable": 1}  # the datacenter's options
        self.free_memory = 64 * GIB
        self.free_space = dict.fromkeys(("local-lvm", "plain-lvm", "ceph"), 500 * GIB)
        self.warn = False  # tasks that succeed do so with warnings
        self.task_failures = defaultdict(list)  # by type: the next tasks' errors
        self.thieves = []  # for each of the next clones: another takes its id by "call" or "task"
        self.copying = asyncio.Event()  # clear it, and clones stay nameless and locked
        self.copying.set()
        self.most_clones_at_once = 0
        self.tasks = {}
        self._folder = folder
        self._numbers = itertools.count(1)
        self._clones = Counter()

    def add_template(self, vmid, name, *, node="pve", files=None, **config):
        """It is as the manual's recipe makes it. An empty value leaves a key out."""
        disks = {
            "ide2": f"local-lvm:vm-{vmid}-cloudinit,media=cdrom",
            "scsi0": f"local-lvm:base-{vmid}-disk-0,size=32G",
        }
        usual = {"name": name, "template": 1, "agent": "1", "cores": 1, "memory": "2048"}
        usual |= {"cpu": "host", "ciupgrade": 0, "ipconfig0": "ip=dhcp", "boot": "order=scsi0"}
        usual["net0"] = "virtio=BC:24:11:00:00:01,bridge=vmbr0"
        config = {key: value for key, value in (usual | disks | config).items() if value != ""}
        self.vms[vmid] = Vm(config, node, files=files or {})

    def named(self, name):
        """Return the id and the VM."""
        (found,) = (each for each in self.vms.items() if each[1].config.get("name") == name)
        return found

    def find(self, node, vmid):
        if vmid not in self.vms or self.vms[vmid].node != node:
            raise Failure(
                f"Configuration file 'nodes/{node}/qemu-server/{vmid}.conf' does not exist"
            )
        return self.vms[vmid]

    def fork(self, node, kind, vmid, work):
        upid = f"UPID:{node}:{next(self._numbers):08X}:0001E240:6950C2A0:{kind}:{vmid}:ci@pve!a:"
        self.tasks[upid] = asyncio.create_task(self._work(kind, work))
        return upid

    async def _work(self, kind, work):
        try:
            if self.task_failures[kind]:
                raise Failure(self.task_failures[kind].pop(0))
            await work()
        except Failure as failure:
            return str(failure)
        return "WARNINGS: 1" if self.warn else "OK"

    def check_unused(self, vmid, stage):
        if self.thieves[:1] == [stage]:
            self.thieves.pop(0)
            self.vms[vmid] = Vm({"name": f"won-by-{stage}", "tags": "hostler"})
        if vmid in self.vms:
            raise Failure(f"unable to create VM {vmid}: config file already exists")

    async def clone(self, source, vmid, values):
        self.check_unused(vmid, "task")
        storage = values.get("storage", source.storage)
        if storage == "plain-lvm" and not values.get("full"):
            volume = source.config["scsi0"].partition(",")[0]
            raise Failure(f"Linked clone feature is not supported for '{volume}' (scsi0)")
        if self._clones[storage] >= 2:
            raise Failure(
                f"clone failed: cfs-lock 'storage-{storage}' error: got lock request timeout"
            )
        vm = self.vms[vmid] = Vm({"lock": "clone"}, values.get("target", source.node))
        self._clones[storage] += 1
        self.most_clones_at_once = max(self.most_clones_at_once, self._clones[storage])
        await self.copying.wait()
        self._clones[storage] -= 1
        base = (
            "" if values.get("full") else f"{source.config['scsi0'].split(':')[1].split(',')[0]}/"
        )
        vm.config = {key: value for key, value in source.config.items() if key != "template"}
        vm.config["name"] = values.get("name", f"Copy-of-VM-{source.config['name']}")
        size = source.config["scsi0"].partition(",size=")[2] or "32G"
        vm.config["scsi0"] = f"{storage}:{base}vm-{vmid}-disk-0,size={size}"
        vm.pool, vm.files = values.get("pool", ""), source.files
        vm.firewall, vm.rules = dict(source.firewall), list(source.rules)

    async def resize(self, vm, disk, size):
        vm.check_lock()
        vm.config[disk] = f"{vm.config[disk].partition(',size=')[0]},size={size}"

    async def start(self, vmid):
        vm = self.vms[vmid]
        vm.check_lock()
        if vm.running:
            raise Failure(f"VM {vmid} already running")
        vm.guest = Guest(self._folder / f"vm-{next(self._numbers)}", vm.files)
        await vm.guest.sandbox.__aenter__()

    async def stop(self, vmid):
        self.vms[vmid].check_lock()
        if guest := self.vms[vmid].guest:
            await guest.power_off()

    async def destroy(self, vmid):
        await self.stop(vmid)
        del self.vms[vmid]

    async def close(self):
        self.copying.set()
        await asyncio.gather(*self.tasks.values())
        await asyncio.gather(*(vm.guest.power_off() for vm in self.vms.values() if vm.guest))
