"""The server side. `app.py` has the public `Server`, and `dispatch.py` passes each request to its handler."""
