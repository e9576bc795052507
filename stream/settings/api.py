"""Settings of the api and the consolidator."""

from pydantic import BaseModel


class ApiSettings(BaseModel):
    pass
