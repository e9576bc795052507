def pytest_configure(config):
    # The SDK prefers a newer form, but the dashboard is provisioned from a file in the classic one.
    config.addinivalue_line("filterwarnings", "ignore:Prefer using dashboardv2:DeprecationWarning")
