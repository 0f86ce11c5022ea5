"""Real Ray nodes on loopback, for cluster tests and benchmarks.

with local_cluster() as cluster:
    connect(cluster.address, dashboard=False)  # from this process
    subprocess.run([..., "--address", cluster.address], env=cluster.env)
    cluster.kill(cluster.nodes[2])
    cluster.add(cpus=2)
"""

import contextlib
import os

from agent_engine.actors.startup import LocalNode, environment

# A dead node is noticed in about two seconds, not fifteen.
QUICK_HEALTH_CHECKS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 3,
}


class Cluster:
    """`nodes` are Ray's ids of the live nodes. The first is the head, which drivers attach to."""

    def __init__(self, head, cleanup, preload):
        self.address = head.ready()["address"]
        self._head = head
        self._cleanup, self._preload = cleanup, preload
        self._nodes = {head.ready()["node_id"]: head}

    @property
    def nodes(self):
        return list(self._nodes)

    @property
    def env(self):
        """A whole environment, with the cluster's token, for a subprocess that joins it."""
        return dict(os.environ)

    def add(self, cpus=1, resources=None):
        """Start one more node, and give its id once it is up."""
        node = LocalNode(
            self._head, _keys(), self._preload, cpus=cpus, resources=resources, prestart=1
        )
        self._cleanup.callback(node.stop)
        self._nodes[node.ready()["node_id"]] = node
        return node.ready()["node_id"]

    def kill(self, node_id):
        """Kill every process of a node at once, as a power cut would."""
        self._nodes.pop(node_id).stop()


@contextlib.contextmanager
def local_cluster(nodes=3, cpus=1, dashboard=False, preload=()):
    """Inside the block, this process's environment holds the cluster's token."""
    with contextlib.ExitStack() as cleanup:
        head = LocalNode(
            hide_env=_keys(),
            preload=preload,
            prestart=1,
            cpus=cpus,
            dashboard=dashboard,
            system_config=QUICK_HEALTH_CHECKS,
        )
        cleanup.callback(head.stop)
        cleanup.enter_context(environment(head.switches))
        cluster = Cluster(head, cleanup, preload)
        for _ in range(nodes - 1):
            cluster.add(cpus)
        yield cluster


def _keys():
    """Other machines do not have the driver's keys."""
    return [name for name in os.environ if name.endswith("_API_KEY")]
