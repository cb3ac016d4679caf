"""The client side. `dispatch.py` has the way of a call, and `app.py` the `Client` that users hold."""
