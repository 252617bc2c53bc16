"""The instance metadata service. One listener serves every instance."""

import json
import secrets

from aiohttp import web

from tests.fakes.ec2.model import ACCOUNT, REGION
from tests.fakes.ec2.wire import timestamp
from tests.support.machines.sandbox import client_sockets

_TOKEN = "X-aws-ec2-metadata-token"
_TTL = "X-aws-ec2-metadata-token-ttl-seconds"


class Metadata:
    def __init__(self, ec2):
        self._ec2 = ec2
        self._tokens = {}

    async def handle(self, request):
        instance, path = self._caller(request)
        if not instance or instance.metadata_options["HttpEndpoint"] != "enabled":
            raise web.HTTPForbidden
        if path == "latest/api/token":
            return self._issue_token(request, instance)
        if request.method != "GET":
            raise web.HTTPMethodNotAllowed(request.method, ["GET"])
        if _TOKEN in request.headers or instance.metadata_options["HttpTokens"] == "required":
            owner, expires_at = self._tokens.get(request.headers.get(_TOKEN), (None, 0))
            if owner is not instance or self._ec2.clock() >= expires_at:
                raise web.HTTPUnauthorized
        node = self._tree(instance)
        for name in path.split("/"):
            if not isinstance(node, dict) or name not in node:
                raise web.HTTPNotFound
            node = node[name]
        if isinstance(node, dict):
            node = "\n".join(k + "/" * isinstance(value, dict) for k, value in node.items())
        return web.Response(text=node)

    def _caller(self, request):
        """A guest outside any sandbox names itself in the path: see `FakeEc2.metadata_url`."""
        path = request.path.strip("/")
        first, _, rest = path.partition("/")
        if first in self._ec2.instances:
            return self._ec2.instances[first], rest
        client, server = (request.get_extra_info(end) for end in ("peername", "sockname"))
        sockets = client_sockets(client[1], server[1]) if client else ()
        for instance in self._ec2.instances.values():
            if instance.sandbox and instance.sandbox.holds(sockets):
                return instance, path
        return None, path

    def _issue_token(self, request, instance):
        if request.method != "PUT":
            raise web.HTTPMethodNotAllowed(request.method, ["PUT"])
        if "X-Forwarded-For" in request.headers:
            raise web.HTTPForbidden
        ttl = request.headers.get(_TTL, "")
        if not ttl.isdecimal() or not 1 <= int(ttl) <= 21600:
            raise web.HTTPBadRequest
        token = secrets.token_urlsafe(40)
        self._tokens[token] = instance, self._ec2.clock() + int(ttl)
        return web.Response(text=token, headers={_TTL: ttl})

    def _tree(self, instance):
        data = {
            "ami-id": instance.image.id,
            "ami-launch-index": str(instance.index),
            "instance-id": instance.id,
            "instance-life-cycle": instance.market,
            "instance-type": instance.type,
            "placement": {"availability-zone": instance.zone, "region": REGION},
        }
        if instance.profile:
            data["iam"] = self._iam(instance)
        if instance.reclaim_at is not None:
            notice = {"action": "terminate", "time": timestamp(instance.reclaim_at)}
            data["spot"] = {"instance-action": json.dumps(notice)}
        if instance.metadata_options["InstanceMetadataTags"] == "enabled":
            data["tags"] = {"instance": instance.tags}
        identity = {
            "accountId": ACCOUNT,
            "architecture": instance.image.architecture,
            "availabilityZone": instance.zone,
            "imageId": instance.image.id,
            "instanceId": instance.id,
            "instanceType": instance.type,
            "pendingTime": timestamp(instance.launched_at),
            "region": REGION,
        }
        dynamic = {"instance-identity": {"document": json.dumps(identity, indent=2)}}
        return {"latest": {"meta-data": data, "dynamic": dynamic}}

    def _iam(self, instance):
        profile, credentials = instance.profile, self._ec2.credentials(instance)
        common = {"Code": "Success", "LastUpdated": timestamp(credentials.issued_at)}
        info = {"InstanceProfileArn": profile.arn, "InstanceProfileId": profile.id}
        keys = {
            "Type": "AWS-HMAC",
            "AccessKeyId": credentials.access_key,
            "SecretAccessKey": credentials.secret_key,
            "Token": credentials.token,
            "Expiration": timestamp(credentials.expires_at),
        }
        # The real service puts a space before each colon, which trips a careless parser.
        style = {"indent": 2, "separators": (",", " : ")}
        return {
            "info": json.dumps(common | info, **style),
            "security-credentials": {profile.role: json.dumps(common | keys, **style)},
        }
