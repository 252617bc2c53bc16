import hashlib
import random
import zipfile
from io import BytesIO

from msgspec.structs import replace

from hostler.core.model.settings import Network
from hostler.core.profile import profile
from hostler.guest.bundle import build_bundle, render_user_data
from hostler.guest.settings import Ec2, Settings
from tests.fakes.world import config, pool


def test_a_14_kb_script_and_a_3_kb_authority_leave_the_user_data_within_16_kb():
    script, authority = (random.Random(size).randbytes(size // 2).hex() for size in (14336, 3072))
    linux = pool(pre_runner_script=script)
    bundle = build_bundle(profile(linux, replace(config(linux), network=Network(ca_pem=authority))))
    assert script.encode() in zipfile.ZipFile(BytesIO(bundle)).read("__main__.py")

    urls = dict.fromkeys(("metadata_url", "dynamodb_url", "ec2_url"), "http://127.0.0.1:9")
    ec2 = Ec2(region="us-east-1", table="hostler", mailbox="AROA", ca_pem=authority, **urls)
    settings = Settings(hashlib.sha256(bundle).hexdigest(), "/var/lib/hostler", ec2=ec2)
    assert len(render_user_data(settings).encode()) < 16_000
