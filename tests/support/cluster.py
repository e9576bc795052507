"""A deployment on a Redis Cluster of one node, which a test may stop and start."""

from contextlib import contextmanager

import redis

from stream.local.servers import LocalRedis, free_port
from tests.support.system import System, changed, eventually


@contextmanager
def on_one_node_cluster(settings, folder):
    """Gives the system and the node."""
    options = {"cluster-enabled": "yes", "cluster-port": free_port(), "cluster-announce-ip": "127.0.0.1"}
    with (
        LocalRedis(folder / "redis", free_port(), options=options) as node,
        System(changed(settings, redis=node.url, redis_cluster=True), folder) as system,
        redis.Redis(node.host, node.port) as client,
    ):
        client.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
        eventually(lambda: client.cluster("INFO")["cluster_state"] == "ok")
        yield system, node
