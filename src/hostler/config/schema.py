"""The file's tables and keys, declared once.

A field's type is what its key means, and its `Kind` says how to get there from what was typed. To
add a key, add a field here and use it where its table is resolved.
Then give it a row in docs/configuration.md, and run `make schema`.
"""

from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

from msgspec import Struct

from hostler.agent.drivers.container.settings import Mount
from hostler.config import addresses, aws, drivers, secrets, times, values
from hostler.config.job_env import job_env
from hostler.config.scripts import script
from hostler.core.model.pools import Limits
from hostler.core.model.settings import Secret, ServerSettings, StoreSettings, Timing


class Form(Enum):
    TEXT = auto()
    SCALAR = auto()  # text, or a bare number or boolean
    LIST = auto()  # of text, or one string with commas
    ARRAY = auto()  # of text that may itself hold commas
    RANGE = auto()  # [1, 9], read as "1-9"
    MAP = auto()  # a table of text, whose keys are the user's own
    ENV = auto()  # a table of scalars, which a machine fills its own variables into
    PATH = auto()
    SECRET = auto()
    SCRIPT = auto()
    TWIN = auto()  # `x_file`: the path of a file whose contents are the value of `x`


class Kind(NamedTuple):
    form: Form
    parse: Callable[[Any], object] = lambda value: value
    choices: tuple[object, ...] = ()  # for an editor to offer


_SIZE = Kind(Form.SCALAR, values.size)
_DURATION = Kind(Form.SCALAR, values.duration_s)
_LABELS = Kind(Form.LIST, values.labels)
_WORDS = Kind(Form.LIST, values.words)
_MARKETS = Kind(Form.SCALAR, aws.markets, (True, False, "only"))


Flag = Annotated[bool, Kind(Form.SCALAR, values.flag, (True, False))]
Size = Annotated[int, _SIZE]
GivenSize = Annotated[int | None, _SIZE]
Warm = Annotated[int | Literal["auto"] | None, Kind(Form.SCALAR, values.warm, ("auto",))]
Duration = Annotated[float, _DURATION]
Delay = Annotated[float, Kind(Form.SCALAR, partial(values.duration_s, may_be_zero=True))]
Words = Annotated[tuple[str, ...], _WORDS]
Location = Annotated[Path | None, Kind(Form.PATH)]
Line = Annotated[str, Kind(Form.TEXT, values.line)]
Name = Annotated[str, Kind(Form.TEXT, drivers.name)]
Arguments = Annotated[tuple[str, ...], Kind(Form.ARRAY, drivers.arguments)]
Image = Annotated[str, Kind(Form.SCALAR, values.line)]  # a Proxmox template's is a number
Cpus = Annotated[float | None, Kind(Form.SCALAR, drivers.cpus)]
Memory = Annotated[int | None, Kind(Form.SCALAR, drivers.memory_mib)]
DiskSize = Annotated[int | None, Kind(Form.SCALAR, values.disk_gb)]
Money = Annotated[float | None, Kind(Form.SCALAR, values.money)]
Token = Annotated[Secret | None, Kind(Form.SECRET, secrets.token)]
Script = Annotated[str, Kind(Form.SCRIPT, script)]
Twin = Annotated[Path | None, Kind(Form.TWIN)]


def _choice(*choices: str) -> Kind:
    return Kind(Form.TEXT, values.one_of(*choices), choices)


_SERVER, _TIMING, _LIMITS = ServerSettings(), Timing(), Limits()
DEFAULT_USER = "runner"


class Table(Struct, frozen=True):
    """None stands for a key that was left out, and whose default depends on something else."""


class ServerTable(Table, frozen=True, kw_only=True):
    listen: Annotated[tuple[str, int], Kind(Form.TEXT, addresses.listen)] = (
        _SERVER.host,
        _SERVER.port,
    )
    url: Annotated[str | None, Kind(Form.TEXT, addresses.server_url)] = None
    replica_url: Annotated[str | None, Kind(Form.TEXT, addresses.server_url)] = None
    admin_token: Token = None
    admin_token_file: Twin = None
    read_token: Token = None
    read_token_file: Twin = None
    tls: Annotated[Literal["self-signed"] | None, _choice("self-signed")] = None
    tls_cert: Location = None
    tls_key: Location = None


class GitHubTable(Table, frozen=True, kw_only=True):
    url: Annotated[str, Kind(Form.TEXT, addresses.github_url)] = "https://github.com"
    scope: Words = ()
    app_id: Annotated[str | None, Kind(Form.SCALAR, values.app_id)] = None
    private_key: Annotated[Secret | None, Kind(Form.SECRET, secrets.private_key)] = None
    private_key_file: Twin = None
    token: Token = None
    token_file: Twin = None
    webhook_secret: Annotated[Secret | None, Kind(Form.SECRET, secrets.verbatim)] = None
    webhook_secret_file: Twin = None


class NetworkTable(Table, frozen=True, kw_only=True):
    proxy: Annotated[Secret | None, Kind(Form.SECRET, addresses.proxy_url)] = None
    proxy_file: Twin = None
    no_proxy: Annotated[tuple[str, ...] | None, _WORDS] = None
    ca_file: Location = None


class StoreTable(Table, frozen=True, kw_only=True):
    kind: Annotated[Literal["sqlite", "dynamodb"], _choice("sqlite", "dynamodb")] = "sqlite"
    table: Annotated[str | None, Kind(Form.TEXT, aws.table_name)] = None
    retention: Duration = StoreSettings().retention_s


class AwsTable(Table, frozen=True, kw_only=True):
    region: Annotated[str, Kind(Form.TEXT, aws.region)] = ""


class TimingTable(Table, frozen=True, kw_only=True):
    reconcile: Duration = _TIMING.reconcile_s
    poll: Annotated[float | None, _DURATION] = None
    sweep: Duration = _TIMING.sweep_s
    orphan_grace: Delay = _TIMING.orphan_grace_s
    heartbeat: Duration = _TIMING.heartbeat_s
    watchdog: Duration = _TIMING.watchdog_s


class ContainerTable(Table, frozen=True, kw_only=True):
    socket: Annotated[str, Kind(Form.TEXT, drivers.engine_socket)] = ""
    network: Name = ""
    runtime: Name = ""
    pull: Annotated[
        Literal["missing", "always", "never"], _choice("missing", "always", "never")
    ] = "missing"
    mounts: Annotated[tuple[Mount, ...], Kind(Form.LIST, drivers.mounts)] = ()


class QemuTable(Table, frozen=True, kw_only=True):
    program: Line = ""
    disk_gb: DiskSize = None
    firmware: Location = None
    kernel: Location = None
    initrd: Location = None
    append: Line = ""
    netdev_options: Arguments = ()
    args: Arguments = ()


class TartTable(Table, frozen=True, kw_only=True):
    program: Line = ""
    softnet: Flag = False
    dirs: Arguments = ()


class ProxmoxTable(Table, frozen=True, kw_only=True):
    url: Annotated[str, Kind(Form.TEXT, addresses.proxmox_url)]
    token: Annotated[Secret | None, Kind(Form.SECRET, drivers.proxmox_token)] = None
    token_file: Twin = None
    node: Name
    fingerprint: Annotated[str, Kind(Form.TEXT, drivers.fingerprint)] = ""
    pool: Annotated[str, Kind(Form.TEXT, drivers.proxmox_pool)] = ""
    storage: Name = ""
    ids: Annotated[tuple[int, int], Kind(Form.RANGE, drivers.vm_ids)] = (90_000, 90_999)
    agent_address: Annotated[str, Kind(Form.TEXT, addresses.host)] = ""


class AgentTable(Table, frozen=True, kw_only=True):
    driver: Annotated[str, _choice("process", "container", "qemu", "tart", "proxmox")]
    labels: Annotated[tuple[str, ...] | None, _LABELS] = None
    slots: Annotated[int | None, Kind(Form.SCALAR, partial(values.size, least=1))] = None
    image: Image = ""
    cpus: Cpus = None
    memory: Memory = None
    container: ContainerTable | None = None
    qemu: QemuTable | None = None
    tart: TartTable | None = None
    proxmox: ProxmoxTable | None = None


class PoolAgentsTable(Table, frozen=True, kw_only=True):
    labels: Annotated[tuple[str, ...] | None, _LABELS] = None
    image: Image = ""
    cpus: Cpus = None
    memory: Memory = None
    hourly_price: Money = None


class PoolEc2Table(Table, frozen=True, kw_only=True):
    launch_template: Annotated[str, Kind(Form.TEXT, aws.launch_template)]
    ami: Annotated[str, Kind(Form.TEXT, aws.ami)] = ""
    instance_types: Annotated[tuple[str, ...], Kind(Form.LIST, aws.instance_types)] = ()
    subnets: Annotated[tuple[str, ...], Kind(Form.LIST, aws.subnets)] = ()
    disk_gb: DiskSize = None
    spot: Annotated[tuple[Literal["spot", "on-demand"], ...], _MARKETS] = ("on-demand",)
    tags: Annotated[tuple[tuple[str, str], ...], Kind(Form.MAP, aws.tags)] = ()
    standby: Size = 0
    hourly_price: Money = None


class SizeKeys(Table, frozen=True, kw_only=True):
    warm: Warm = None
    target_wait: Annotated[float | None, _DURATION] = None


class ScheduleKeys(SizeKeys, frozen=True, kw_only=True):
    """A schedule has the sizes of its pool's spelling as well."""

    days: Annotated[frozenset[int] | None, Kind(Form.LIST, times.days)] = None
    hours: Annotated[tuple[int, int] | None, Kind(Form.TEXT, times.hours)] = None
    time_zone: Annotated[ZoneInfo, Kind(Form.TEXT, times.time_zone)]
    standby: GivenSize = None


class PoolSchedule(ScheduleKeys, frozen=True, kw_only=True):
    min: GivenSize = None
    max: GivenSize = None


class RunnersSchedule(ScheduleKeys, frozen=True, kw_only=True):
    count: GivenSize = None


class LabelMappingSchedule(ScheduleKeys, frozen=True, kw_only=True):
    max: GivenSize = None


class PoolKeys(SizeKeys, frozen=True, kw_only=True):
    """What the three spellings of a pool share: everything but their bounds."""

    name: Annotated[str | None, Kind(Form.TEXT, values.pool_name)] = None
    labels: Annotated[tuple[str, ...], _LABELS] = ()
    required_labels: Annotated[tuple[str, ...], _LABELS] = ()
    reuse: Flag = False
    reuse_across_repositories: Flag = False
    claim_timeout: Delay = _LIMITS.claim_timeout_s
    max_uses: Annotated[int, Kind(Form.SCALAR, partial(values.size, least=1))] = _LIMITS.max_uses
    cleanup_script: Script = ""
    cleanup_script_file: Twin = None
    registration: Annotated[Literal["jit", "token"], _choice("jit", "token")] = "jit"
    demand: Annotated[Literal["jobs", "scale_set"], _choice("jobs", "scale_set")] = "jobs"
    allow_public: Flag = False
    rerun_interrupted: Flag = False
    user: Annotated[str, Kind(Form.TEXT, values.user_name)] = DEFAULT_USER
    sudo: Flag = True
    docker: Flag = False
    env: Annotated[tuple[tuple[str, str], ...], Kind(Form.ENV, job_env)] = ()
    boot_timeout: Duration = _LIMITS.boot_timeout_s
    job_timeout: Duration = _LIMITS.job_timeout_s
    idle_timeout: Delay = _LIMITS.idle_timeout_s
    max_age: Duration = _LIMITS.max_age_s
    pre_runner_script: Script = ""
    pre_runner_script_file: Twin = None
    providers: Annotated[tuple[str, ...] | None, Kind(Form.LIST, values.providers)] = None
    scope: Words = ()
    runner_group: Line = ""
    repositories: Words = ()
    daily_budget: Money = None
    agents: PoolAgentsTable = PoolAgentsTable()
    ec2: PoolEc2Table | None = None


class PoolTable(PoolKeys, frozen=True, kw_only=True):
    min: Size = 0
    max: GivenSize = None
    schedules: tuple[PoolSchedule, ...] = ()


class RunnersTable(PoolKeys, frozen=True, kw_only=True):
    count: Size
    schedules: tuple[RunnersSchedule, ...] = ()


class LabelMappingTable(PoolKeys, frozen=True, kw_only=True):
    max: GivenSize = None
    schedules: tuple[LabelMappingSchedule, ...] = ()


Spelling = PoolTable | RunnersTable | LabelMappingTable


class AccessKeys(Table, frozen=True, kw_only=True):
    """All that a command needs in order to reach the running coordinator."""

    state_dir: Location = None
    server: ServerTable = ServerTable()


class HostFile(Table, frozen=True, kw_only=True):
    """All that an agent on a host of its own reads."""

    state_dir: Location = None
    network: NetworkTable = NetworkTable()
    agent: AgentTable


class File(AccessKeys, frozen=True, kw_only=True):
    name: Annotated[str, Kind(Form.TEXT, values.installation_name)] = "hostler"
    github: GitHubTable = GitHubTable()
    network: NetworkTable = NetworkTable()
    store: StoreTable = StoreTable()
    aws: AwsTable = AwsTable()
    timing: TimingTable = TimingTable()
    agent: AgentTable | None = None
    pools: tuple[PoolTable, ...] = ()
    runners: tuple[RunnersTable, ...] = ()
    label_mappings: tuple[LabelMappingTable, ...] = ()
