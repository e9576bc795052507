"""Who may ask about which tenant.

A route takes `Tenant`, or `NamedTenant` if its body may name the tenant.
"""

from hashlib import sha256
from typing import Annotated

from fastapi import Depends, HTTPException, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from stream.schema.episode import DEFAULT_NAME, normal_name
from stream.schema.limits import MAX_NAME_LENGTH
from stream.settings import Settings
from stream.settings.deployment import is_loopback
from stream.settings.services import tenants_of_tokens

_BEARER = HTTPBearer(auto_error=False, description="Needed once the setting `api_tokens` is given.")


class Tokens:
    """Tenants by the hash of their tokens, so that the time of a lookup reveals nothing."""

    def __init__(self, settings: Settings) -> None:
        self._tenants = {
            _digest(token): normal_name(tenant) for token, tenant in tenants_of_tokens(settings.api_tokens)
        }

    def __bool__(self) -> bool:
        return bool(self._tenants)

    def tenant_of(self, token: str) -> str | None:
        return self._tenants.get(_digest(token))


async def _token_tenant(
    request: Request, credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
) -> str | None:
    tokens: Tokens = request.app.state.tokens
    if not tokens:
        _refuse_other_sites(request)
        return None
    if tenant := credentials and tokens.tenant_of(credentials.credentials):
        return tenant
    problem = "the token is not known" if credentials else "send the header `Authorization: Bearer <token>`"
    raise HTTPException(401, problem, {"WWW-Authenticate": "Bearer"})


def _refuse_other_sites(request: Request) -> None:
    """Refuse requests from other sites.

    Any web page can make a browser post to loopback, or point its own host name there and read too.
    """
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not is_loopback(name):
        raise HTTPException(403, "without tokens the api answers only to a loopback name; set api_tokens")
    if origin is not None and origin.partition("://")[2] != host:
        raise HTTPException(403, "without tokens the api answers no other site's page; set api_tokens")


# None where there are no tokens, and every tenant may be reached.
TokenTenant = Annotated[str | None, Depends(_token_tenant)]


async def _named_tenant(
    token_tenant: TokenTenant,
    tenant: Annotated[
        str | None, Query(max_length=MAX_NAME_LENGTH, description="Unset is the token's, or `default`.")
    ] = None,
) -> str | None:
    named = normal_name(tenant) if tenant else None
    if named and token_tenant and named != token_tenant:
        raise HTTPException(403, f"tenant: this token is for {token_tenant!r}; leave it out")
    return token_tenant or named


# The tenant of the token or the query, if either has one.
NamedTenant = Annotated[str | None, Depends(_named_tenant)]


async def _tenant(named: NamedTenant) -> str:
    return named or DEFAULT_NAME


Tenant = Annotated[str, Depends(_tenant)]


def _digest(token: str) -> bytes:
    return sha256(token.encode()).digest()
