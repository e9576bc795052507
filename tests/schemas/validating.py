"""The files in schemas/, as a user would apply them."""

import json

from jsonschema import Draft202012Validator

from tests.schemas.generating import path_of


def validator(name):
    schema = json.loads(path_of(name).read_text())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)
