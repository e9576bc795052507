"""Commands run in the test's own process, which spares a second of imports for each."""

from typer.testing import CliRunner

from stream.cli.main import command_tree


def run(system, *arguments, check=True):
    app = command_tree(arguments[:1])
    environment = system.settings.as_environment()
    result = CliRunner().invoke(app, list(map(str, arguments)), env=environment, catch_exceptions=False)
    assert not check or result.exit_code == 0, result.stderr
    return result
