"""The client side. `app.py` has the public `Client`, and `dispatch.py` sends each call."""
