"""An externalgrpc provider server for tests, which shares no code with Tidewater.

It reads `behaviour.json` in its folder before each call (see `grpc_server.rs`), and prints one
line of JSON for each change to its cloud.
"""

import argparse
import base64
import datetime
import ipaddress
import itertools
import json
import ssl
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

PACKAGE = "clusterautoscaler.cloudprovider.v1.externalgrpc"
RUNNING, CREATING = 1, 2

Json = dict[str, Any]


def compile_protocol(folder: Path, old: bool) -> descriptor_pool.DescriptorPool:
    """Compile one generation of the protocol with protoc."""
    other = "// new" if old else "// old"
    lines = Path(__file__).with_name("externalgrpc.proto").read_text().splitlines()
    (folder / "api.proto").write_text("\n".join(line for line in lines if not line.endswith(other)))
    options = ["-I.", "--include_imports", "--descriptor_set_out=api.bin", "api.proto"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options], cwd=folder, check=True)
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString((folder / "api.bin").read_bytes()).file:
        pool.AddSerializedFile(file.SerializeToString())
    return pool


def issue_certificates(folder: Path) -> grpc.ServerCredentials:
    """Write certificates for a client and a stranger, and return the server's."""
    authority = trustme.CA()
    for name, issuer in [("client", authority), ("stranger", trustme.CA())]:
        issued = issuer.issue_cert(name)
        issuer.cert_pem.write_to_path(str(folder / f"{name}-ca.pem"))
        issued.cert_chain_pems[0].write_to_path(str(folder / f"{name}.pem"))
        issued.private_key_pem.write_to_path(str(folder / f"{name}.key"))
    der = ssl.PEM_cert_to_DER_cert((folder / "client.pem").read_text())
    der = der.replace(bytes.fromhex("a003020102"), bytes.fromhex("a003020100"), 1)
    (folder / "version-1.pem").write_text(ssl.DER_cert_to_PEM_cert(der))
    (folder / "version-1.key").write_text((folder / "client.key").read_text())
    own = authority.issue_cert("127.0.0.1")
    pair = (own.private_key_pem.bytes(), own.cert_chain_pems[0].bytes())
    return grpc.ssl_server_credentials([pair], authority.cert_pem.bytes(), require_client_auth=True)


def sign_own_certificate(folder: Path, host: str, expired: bool) -> grpc.ServerCredentials:
    """Return a certificate that is its own authority, and write it as that of `own`."""
    issue_certificates(folder)
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=own")
    day = datetime.timedelta(days=1)
    end = datetime.datetime.now(datetime.UTC) + (-day if expired else day)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, end - 2 * day, end)
    draft = draft.add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(host))])
    pem = serialization.Encoding.PEM
    own = draft.add_extension(names, critical=False).sign(key, hashes.SHA256()).public_bytes(pem)
    (folder / "own-ca.pem").write_bytes(own)
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return grpc.ssl_server_credentials([(secret, own)])


def report(**change: object) -> None:
    sys.stdout.write(json.dumps(change) + "\n")
    sys.stdout.flush()


class Cloud:
    """The calls, each from a request message to its reply in JSON form."""

    id_prefix = "python://"

    def __init__(self, folder: Path, old: bool) -> None:
        self.folder, self.old = folder, old
        self.pool = compile_protocol(folder, old)
        self.targets: dict[str, int] = defaultdict(int)
        self.members: dict[str, list[Json]] = defaultdict(list)
        self.serials = itertools.count(1)

    @property
    def behaviour(self) -> Any:
        return json.loads((self.folder / "behaviour.json").read_text())

    def calls(self) -> dict[str, Callable[[Any], Json]]:
        return {
            "Refresh": self.refresh,
            "NodeGroups": lambda _: {"groups": self.behaviour["groups"]},
            "NodeGroupTargetSize": self.target,
            "NodeGroupForNode": lambda request: {"group": {"id": self.group_of(request.node)}},
            "NodeGroupNodes": self.nodes,
            "NodeGroupIncreaseSize": self.increase,
            "NodeGroupDecreaseTargetSize": self.decrease,
            "NodeGroupDeleteNodes": self.delete,
            "NodeGroupTemplateNodeInfo": self.template,
            "NodeGroupGetOptions": self.options,
            "PricingNodePrice": self.price,
        }

    def refresh(self, _: Any) -> Json:
        return {}

    def nodes(self, request: Any) -> Json:
        return {"members": self.members[request.id]}

    def target(self, request: Any) -> Json:
        return {"size": self.targets[request.id]}

    def group_of(self, node: Any) -> str:
        return "" if self.behaviour.get("disowns") else self.group_with(node.provider_id)

    def group_with(self, member_id: str) -> str:
        for group, members in list(self.members.items()):
            if any(member["id"] == member_id for member in members):
                return group
        return ""

    def increase(self, request: Any) -> Json:
        self.targets[request.id] += request.delta
        report(increased=request.delta)
        for _ in range(0 if self.behaviour.get("makes_nothing") else request.delta):
            self.make(request.id)
        return {}

    def make(self, group: str) -> None:
        error = self.behaviour.get("instance_error")
        status = {"state": CREATING, "error": error} if error else {"state": RUNNING}
        member = {"id": f"{self.id_prefix}{next(self.serials)}", "status": status}
        self.members[group].append(member)
        if not error:
            report(running=member["id"])

    def decrease(self, request: Any) -> Json:
        if not len(self.members[request.id]) - self.targets[request.id] <= request.delta < 0:
            raise ValueError("the delta must be negative, and spare existing instances")
        self.targets[request.id] += request.delta
        report(decreased=request.delta)
        return {}

    def delete(self, request: Any) -> Json:
        for node in request.nodes:
            self.destroy(request.id, node.provider_id, node)
        return {}

    def destroy(self, group: str, member_id: str, node: Any) -> None:
        [member] = [member for member in self.members[group] if member["id"] == member_id]
        if not self.behaviour.get("lists_the_deleted"):
            self.members[group].remove(member)
        self.targets[group] -= 1
        report(deleted=member_id, node=json_format.MessageToDict(node))

    def template_node(self, group: str) -> Any:
        return self.behaviour["templates"][group]

    def template(self, request: Any) -> Json:
        node = self.template_node(request.id)
        if self.old:
            return {"node": node}
        encoded = self.message("Node", node).SerializeToString()
        return {"node": base64.b64encode(encoded).decode()}

    def options(self, request: Any) -> Json:
        if not all(request.defaults.HasField(name) for name in ["unneeded", "unready", "provision"]):
            raise ValueError("a server in Go would crash on these defaults")
        options = json_format.MessageToDict(request.defaults) | self.behaviour.get("options", {})
        if seconds := self.behaviour.get("unneeded_seconds"):
            options["unneeded"] = {"duration": seconds * 10**9} if self.old else f"{seconds}s"
        return {"options": options}

    def price(self, request: Any) -> Json:
        hours = (request.end.seconds - request.start.seconds) / 3600
        return {"price": self.behaviour["hourly_prices"][request.node.labels["pool"]] * hours}

    def message_class(self, name: str) -> Any:
        return message_factory.GetMessageClass(self.pool.FindMessageTypeByName(f"{PACKAGE}.{name}"))

    def message(self, name: str, fields: Json) -> Any:
        return json_format.ParseDict(fields, self.message_class(name)())

    def handler(self, method: Any) -> "grpc.RpcMethodHandler[Any, Any]":
        def handle(request: Any, context: grpc.ServicerContext) -> Any:
            behaviour = self.behaviour
            failing, group = behaviour.get("fail", {}), getattr(request, "id", "")
            if code := failing.get(method.name) or failing.get(f"{method.name} {group}"):
                context.abort(grpc.StatusCode[code], "as the test asked")
            if behaviour.get("hold") == method.name:
                report(held=method.name)
            while self.behaviour.get("hold") == method.name:
                time.sleep(0.05)
            return self.message(method.output_type.name, self.calls()[method.name](request))

        parse = self.message_class(method.input_type.name).FromString
        return grpc.unary_unary_rpc_method_handler(handle, parse, lambda reply: reply.SerializeToString())


def main(kind: type[Cloud] = Cloud) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("address")
    parser.add_argument("--old", action="store_true", help="use the field numbers of 1.34")
    parser.add_argument("--tls", action="store_true", help="require mutual TLS")
    parser.add_argument("--self-signed", metavar="HOST", help="with an authority's certificate")
    parser.add_argument("--expired", action="store_true", help="which has expired")
    args = parser.parse_args()

    cloud = kind(args.folder, args.old)
    service = cloud.pool.FindServiceByName(f"{PACKAGE}.CloudProvider")
    handlers = {method.name: cloud.handler(method) for method in service.methods}
    server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler(service.full_name, handlers)])
    if args.self_signed:
        credentials = sign_own_certificate(args.folder, args.self_signed, args.expired)
        server.add_secure_port(args.address, credentials)
    elif args.tls:
        server.add_secure_port(args.address, issue_certificates(args.folder))
    else:
        server.add_insecure_port(args.address)
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main()
