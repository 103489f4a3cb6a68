"""How haltline reaches any server over HTTP, whether it serves models or tools."""

import ipaddress
import ssl
from typing import Any
from urllib.parse import urlsplit

import httpx2

from haltline.protocol.errors import Refused, is_machine_trouble


def client_settings(url: str) -> dict[str, Any]:
    """The arguments for an httpx2 client of this address."""
    address = urlsplit(url)
    is_local = is_this_computer(address.hostname or "")
    settings: dict[str, Any] = {
        "follow_redirects": False,
        "timeout": None,  # the library's is for each read, and runs on while suspended; callers use `deadline`
        "trust_env": not is_local,  # the proxy variables
    }
    if address.scheme == "https" or not is_local:
        settings["verify"] = _certificates()
    return settings


def is_this_computer(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.removesuffix(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def _certificates() -> ssl.SSLContext:
    """Made here because a client that ignores the proxy variables would ignore SSL_CERT_FILE and SSL_CERT_DIR too."""
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        if is_machine_trouble(error):
            raise
        raise Refused(
            f"the trusted certificates cannot be read ({error.strerror}). Check SSL_CERT_FILE, or unset it"
        ) from None
