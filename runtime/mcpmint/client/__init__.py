"""The client side: finding the era, making calls, and answering the server."""
