"""Imitations of how four public externalgrpc servers behave, written from reading their source.

It takes the arguments of `grpc_server.py`, and then the name of one of them.
"""

import sys
import threading
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from grpc_server import RUNNING, Cloud, Json, main, report


class Talos(Cloud):
    """lucsoft/talos-cluster-autoscaler.

    It answers from a cache that only Refresh renews, by emptying and refilling it. It makes and
    deletes machines one by one inside the call, and skips a deletion that the cache does not know.
    """

    id_prefix = ""

    def __init__(self, folder: Path, old: bool) -> None:
        super().__init__(folder, old)
        self.cache: dict[str, list[Json]] = defaultdict(list)

    def refresh(self, _: Any) -> Json:
        self.cache.clear()
        time.sleep(0.05)
        for group, members in list(self.members.items()):
            self.cache[group].extend(members)
        return {}

    def nodes(self, request: Any) -> Json:
        return {"members": self.cache[request.id]}

    def target(self, request: Any) -> Json:
        return {"size": len(self.cache[request.id])}

    def increase(self, request: Any) -> Json:
        report(increased=request.delta)
        for made in range(request.delta):
            while made >= self.behaviour.get("stalls_after", request.delta):
                time.sleep(0.05)
            self.make(request.id)
        return {}

    def delete(self, request: Any) -> Json:
        for node in request.nodes:
            if any(member["id"] == node.name for member in self.cache[request.id]):
                self.destroy(request.id, node.name, node)
        return {}


class Annotated(Cloud):
    """Fred78290/kubernetes-cloud-autoscaler.

    It knows a Node's group only by an annotation, answers a deletion before it carries it out, and
    ignores one without that annotation. Its template has no resources.
    """

    KEY = "cluster.autoscaler.nodegroup/name"

    def template_node(self, group: str) -> Json:
        annotations = {self.KEY: group, "cluster.autoscaler.nodegroup/managed": "false"}
        return {"metadata": {"labels": {"pool": group}, "annotations": annotations}}

    def group_of(self, node: Any) -> str:
        return str(node.annotations.get(self.KEY, ""))

    def delete(self, request: Any) -> Json:
        for node in request.nodes:
            if self.KEY in node.annotations:
                threading.Timer(1, self.destroy, [request.id, node.provider_id, node]).start()
        return {}


class Containarium(Cloud):
    """FootprintAI/Containarium. It goes by names, and lists IDs that its k3s Nodes do not have."""

    id_prefix = "containarium://"

    def group_of(self, node: Any) -> str:
        return self.group_with(self.id_prefix + node.name)

    def delete(self, request: Any) -> Json:
        for node in request.nodes:
            if self.group_of(node) == request.id:
                self.destroy(request.id, self.id_prefix + node.name, node)
        return {}


class Homelab(Cloud):
    """homecluster-dev/homelab-autoscaler.

    It lists all three machines as running, counts only those that are on in its target, and
    switches on one for each increase.
    """

    def nodes(self, _: Any) -> Json:
        return {"members": [{"id": f"k3s://box-{n}", "status": {"state": RUNNING}} for n in range(3)]}

    def increase(self, request: Any) -> Json:
        self.targets[request.id] += 1
        report(increased=request.delta)
        return {}


if __name__ == "__main__":
    IMITATIONS = {cloud.__name__: cloud for cloud in [Talos, Annotated, Containarium, Homelab]}
    main(IMITATIONS[sys.argv.pop()])
