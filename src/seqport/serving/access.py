"""Who may use the server, and how a request is refused."""

import hmac
import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from fastapi import HTTPException, Request

PUBLIC_PATHS = ("/", "/health")  # These show nothing of the model or of any text.


class Refusal(HTTPException):
    """It reaches the client as an error object of OpenAI's API."""

    def __init__(self, status: int, message: str, param: str | None = None, code: str | None = None) -> None:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
        super().__init__(status, message, headers.get(status))
        self.param, self.code = param, code


@dataclass(frozen=True)
class Access:
    api_key: str | None = None
    takes_any_host: bool = False  # If not, a request without a key must be addressed to the loopback interface.

    async def check(self, request: Request) -> None:
        """A page of another site cannot know the key, so with one, the key alone decides."""
        if self.api_key is None:
            self._check_host(request)
            _check_site(request)
        elif request.scope["path"] not in PUBLIC_PATHS:
            scheme, _, key = request.headers.get("authorization", "").partition(" ")
            if not (scheme.lower() == "bearer" and hmac.compare_digest(key.strip().encode(), self.api_key.encode())):
                message = "The API key is missing or wrong. Send it in the header 'Authorization: Bearer KEY'."
                raise Refusal(401, message, code="invalid_api_key")

    def _check_host(self, request: Request) -> None:
        """A site can point its own name at 127.0.0.1, and the browser then takes this server for that site's own."""
        try:
            host = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
        except ValueError:
            host = ""
        if not (self.takes_any_host or is_loopback(host)):
            raise Refusal(403, "This server answers only to localhost. Behind a proxy, start it with --api_key.")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _check_site(request: Request) -> None:
    """Browsers say where a request comes from. A link from elsewhere may still open the page."""
    headers = request.headers
    if "sec-fetch-site" in headers:
        is_foreign = headers["sec-fetch-site"] not in ("same-origin", "none")
    else:
        is_foreign = "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
    if is_foreign and not (request.scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"):
        raise Refusal(403, "This request came from a page of another site, and such requests are refused.")
