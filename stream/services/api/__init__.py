"""The api: HTTP routes, the page, and the analytics behind them."""
