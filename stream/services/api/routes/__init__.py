"""The routes, one router a file. `app.py` includes them."""
