"""Presents another server, the upstream, through a server of ours. Its clients are downstream."""
