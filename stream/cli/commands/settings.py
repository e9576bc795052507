from stream.cli.app import OPERATE, app, with_settings
from stream.cli.terminal import print_table
from stream.settings import Settings


@app.command("settings", rich_help_panel=OPERATE)
@with_settings
def show_settings(settings: Settings) -> None:
    """List every setting with its current value. Each is also a SURPRISE_* variable. Secrets are hidden."""
    values = settings.model_dump(mode="json")
    print_table(
        ["name", "value", "meaning"],
        [
            (name, "" if values[name] is None else values[name], field.description)
            for name, field in Settings.model_fields.items()
        ],
    )
