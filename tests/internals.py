"""Ways into the parts of a server that its public surface does not offer."""

from mcpmint.cluster.cluster import cluster_of


def store_of(server):
    return cluster_of(server._dispatcher).store


def replica_of(server):
    return cluster_of(server._dispatcher).replica
