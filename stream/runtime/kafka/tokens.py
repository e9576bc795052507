"""SASL OAUTHBEARER tokens, from an OIDC provider or signed for Amazon MSK's IAM."""

import asyncio
import ssl
import threading
import time
from abc import abstractmethod
from collections.abc import Mapping
from urllib.parse import quote_plus

import msgspec
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaError

from stream.errors import SurpriseError
from stream.settings.security import SecuritySettings

# A broker may close a connection when its token expires, so new connections get one with time left.
_USED_SHARE_OF_LIFETIME = 0.5
_TIMEOUT_SECONDS = 3


class TokenError(KafkaError):  # type: ignore[misc]
    """No token could be had. The message names the fix. aiokafka treats it as a failed connection."""

    def __str__(self) -> str:
        return str(self.args[0])


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """A provider keeps one token for all the clients of a process, whichever thread they run on."""

    refusal_fix: str

    def __init__(self) -> None:
        self._token, self._renew_at = "", 0.0
        self._lock = threading.Lock()

    async def token(self) -> str:
        return await asyncio.to_thread(self._current_token)

    def _current_token(self) -> str:
        with self._lock:
            if (now := time.time()) >= self._renew_at:
                self._token, lifetime = self._fetch()
                self._renew_at = now + lifetime * _USED_SHARE_OF_LIFETIME
            return self._token

    @abstractmethod
    def _fetch(self) -> tuple[str, float]:
        """Return a new token, and the seconds for which it is valid."""


class _TokenResponse(msgspec.Struct):
    access_token: str
    expires_in: float = 60


class OidcTokens(TokenProvider):
    """Uses the client credentials grant of RFC 6749, section 4.4."""

    refusal_fix = (
        "check kafka_oauth_scope, kafka_oauth_audience and kafka_oauth_extensions, "
        "and that the broker trusts the token's issuer"
    )

    def __init__(self, settings: SecuritySettings) -> None:
        super().__init__()
        assert settings.kafka_oauth_url and settings.kafka_username and settings.kafka_password
        self._url, self._ca_file = settings.kafka_oauth_url, settings.kafka_ca_file
        secret = settings.kafka_password.get_secret_value()
        self._login = quote_plus(settings.kafka_username), quote_plus(secret)
        asked = {"scope": settings.kafka_oauth_scope, "audience": settings.kafka_oauth_audience}
        self._form = {"grant_type": "client_credentials"} | {key: it for key, it in asked.items() if it}
        self._extensions = settings.kafka_oauth_extensions

    def extensions(self) -> Mapping[str, str]:
        return self._extensions

    def _fetch(self) -> tuple[str, float]:
        import httpx

        trusted = ssl.create_default_context()
        if self._ca_file:
            trusted.load_verify_locations(self._ca_file)
        try:
            response = httpx.post(
                self._url, data=self._form, auth=self._login, verify=trusted, timeout=_TIMEOUT_SECONDS
            )
            granted = msgspec.json.decode(
                response.raise_for_status().content, type=_TokenResponse, strict=False
            )
        except httpx.HTTPStatusError as error:
            raise TokenError(
                f"the token endpoint answered {error.response.status_code}; check kafka_oauth_url, "
                "kafka_oauth_scope, and the client id and secret in kafka_username and kafka_password"
            ) from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise TokenError(
                f"the token endpoint cannot be reached ({error}); check kafka_oauth_url"
            ) from None
        except msgspec.DecodeError:
            raise TokenError(
                "the token endpoint's answer has no access_token; check kafka_oauth_url"
            ) from None
        return granted.access_token, granted.expires_in


class MskIamTokens(TokenProvider):
    """Uses AWS's signer, which finds credentials as the SDK does and never calls MSK."""

    refusal_fix = "check kafka_aws_region, and that the IAM policy allows kafka-cluster:Connect"

    def __init__(self, region: str) -> None:
        super().__init__()
        try:
            from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        except ImportError:
            raise SurpriseError(
                'setting kafka_aws_region needs AWS\'s signer; run `pip install ".[msk]"` in the clone'
            ) from None
        self._region, self._sign = region, MSKAuthTokenProvider.generate_auth_token

    def _fetch(self) -> tuple[str, float]:
        try:
            token, expires_at_ms = self._sign(self._region)
        except Exception as error:  # Without credentials, the signer fails with an AttributeError.
            cause = "none were found" if isinstance(error, AttributeError) else error
            raise TokenError(
                f"AWS credentials cannot be used ({cause}); "
                "give the process an IAM role, AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            ) from None
        return token, expires_at_ms / 1000 - time.time()


_providers: dict[tuple[object, ...], TokenProvider] = {}


def token_provider(settings: SecuritySettings) -> TokenProvider | None:
    """Return the provider that these settings ask for, if any. Equal settings share one."""
    if not ((region := settings.kafka_aws_region) or settings.kafka_oauth_url):
        return None
    key = tuple(str(it) if isinstance(it, dict) else it for name, it in settings if name.startswith("kafka_"))
    if key not in _providers:
        _providers[key] = MskIamTokens(region) if region else OidcTokens(settings)
    return _providers[key]
