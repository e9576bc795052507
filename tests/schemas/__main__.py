"""Rewrite schemas/. What stands there is released, so a change that breaks a public topic is refused."""

import json
import sys

from tests.schemas.compatibility import breaks
from tests.schemas.generating import INPUT, NAMES, PUBLIC, generate, path_of


def main():
    problems = [
        f"{name}: {problem}"
        for name in PUBLIC
        if path_of(name).exists()
        for problem in breaks(json.loads(path_of(name).read_text()), generate(name), is_input=name == INPUT)
    ]
    if problems:
        sys.exit(
            "\n".join(["Nothing was written, since this would break users; add a field instead.", *problems])
        )
    for name in NAMES:
        path_of(name).parent.mkdir(exist_ok=True)
        path_of(name).write_text(json.dumps(generate(name), indent=2) + "\n")


if __name__ == "__main__":
    main()
