"""`make bench`: this project beside the official SDKs and FastMCP, in one run."""
