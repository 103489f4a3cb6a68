"""Every server is reached over HTTP by the same rules, whether it serves models or tools."""

import ipaddress
import ssl
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2

from haltline.protocol.errors import Refused, raise_if_machine_trouble


def client_settings(url: str) -> dict[str, Any]:
    address = urlsplit(url)
    is_local = is_this_computer(address.hostname or "")
    if not is_local:
        _require_http_proxy(address.scheme, address.netloc)
    settings: dict[str, Any] = {
        "follow_redirects": False,
        "timeout": None,  # the library's is for each read, and runs on while suspended; callers use `deadline`
        "trust_env": not is_local,  # the proxy variables
    }
    if address.scheme == "https" or not is_local:
        settings["verify"] = _certificates()
    else:  # no TLS is spoken, and the client would otherwise spend 40 ms on reading the system's certificates
        settings["verify"] = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return settings


def is_this_computer(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.removesuffix(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def _require_http_proxy(scheme: str, host: str) -> None:
    """The transport would speak HTTP to a proxy of any kind."""
    proxies = getproxies()
    variable = scheme if scheme in proxies else "all"
    kind, is_named, _ = proxies.get(variable, "").lower().partition("://")
    if is_named and kind not in ("http", "https") and not proxy_bypass(host):
        raise Refused(
            f"{variable.upper()}_PROXY names a {kind}:// proxy, and haltline works only through HTTP proxies. "
            f"Set {scheme.upper()}_PROXY to one, or list {host} in NO_PROXY"
        )


def _certificates() -> ssl.SSLContext:
    """A client that ignores the proxy variables would ignore SSL_CERT_FILE and SSL_CERT_DIR too, if left to itself."""
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        raise_if_machine_trouble(error)
        raise Refused(
            f"the trusted certificates cannot be read ({error.strerror}). Check SSL_CERT_FILE, or unset it"
        ) from None
