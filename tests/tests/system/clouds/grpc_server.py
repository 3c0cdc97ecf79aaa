"""An externalgrpc provider server for tests, which shares no code with Tidewater.

It reads `behaviour.json` in its folder before each call (see `grpc_server.rs`), and prints one
line of JSON for each change to its cloud.
"""

import argparse
import base64
import itertools
import json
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
    own = authority.issue_cert("127.0.0.1")
    pair = (own.private_key_pem.bytes(), own.cert_chain_pems[0].bytes())
    return grpc.ssl_server_credentials([pair], authority.cert_pem.bytes(), require_client_auth=True)


def report(**change: object) -> None:
    sys.stdout.write(json.dumps(change) + "\n")
    sys.stdout.flush()


class Cloud:
    """The calls, each from a request message to its reply in JSON form."""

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
            "Refresh": lambda _: {},
            "NodeGroups": lambda _: {"groups": self.behaviour["groups"]},
            "NodeGroupTargetSize": lambda request: {"size": self.targets[request.id]},
            "NodeGroupNodes": lambda request: {"members": self.members[request.id]},
            "NodeGroupIncreaseSize": self.increase,
            "NodeGroupDecreaseTargetSize": self.decrease,
            "NodeGroupDeleteNodes": self.delete,
            "NodeGroupTemplateNodeInfo": self.template,
            "NodeGroupGetOptions": self.options,
            "PricingNodePrice": self.price,
        }

    def increase(self, request: Any) -> Json:
        self.targets[request.id] += request.delta
        report(increased=request.delta)
        behaviour = self.behaviour
        for _ in range(0 if behaviour.get("makes_nothing") else request.delta):
            error = behaviour.get("instance_error")
            status = {"state": CREATING, "error": error} if error else {"state": RUNNING}
            member = {"id": f"python://{next(self.serials)}", "status": status}
            self.members[request.id].append(member)
            if not error:
                report(running=member["id"])
        return {}

    def decrease(self, request: Any) -> Json:
        if not len(self.members[request.id]) - self.targets[request.id] <= request.delta < 0:
            raise ValueError("the delta must be negative, and spare existing instances")
        self.targets[request.id] += request.delta
        report(decreased=request.delta)
        return {}

    def delete(self, request: Any) -> Json:
        members = self.members[request.id]
        for node in request.nodes:
            [member] = [member for member in members if member["id"] == node.provider_id]
            if not self.behaviour.get("lists_the_deleted"):
                members.remove(member)
            self.targets[request.id] -= 1
            report(deleted=node.provider_id, node=json_format.MessageToDict(node))
        return {}

    def template(self, request: Any) -> Json:
        node = self.behaviour["templates"][request.id]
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
            if code := behaviour.get("fail", {}).get(method.name):
                context.abort(grpc.StatusCode[code], "as the test asked")
            while self.behaviour.get("hold") == method.name:
                time.sleep(0.05)
            return self.message(method.output_type.name, self.calls()[method.name](request))

        parse = self.message_class(method.input_type.name).FromString
        return grpc.unary_unary_rpc_method_handler(handle, parse, lambda reply: reply.SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("address")
    parser.add_argument("--old", action="store_true", help="use the field numbers of 1.34")
    parser.add_argument("--tls", action="store_true", help="require mutual TLS")
    args = parser.parse_args()

    cloud = Cloud(args.folder, args.old)
    service = cloud.pool.FindServiceByName(f"{PACKAGE}.CloudProvider")
    handlers = {method.name: cloud.handler(method) for method in service.methods}
    server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler(service.full_name, handlers)])
    if args.tls:
        server.add_secure_port(args.address, issue_certificates(args.folder))
    else:
        server.add_insecure_port(args.address)
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main()
