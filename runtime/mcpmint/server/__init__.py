"""The server side. `dispatch.py` has the way of a request, and `app.py` the `Server` that users hold."""
