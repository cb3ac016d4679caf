"""A server over HTTP, in both eras. `app.py` has the ASGI app."""
