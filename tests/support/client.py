"""A test reaches its own server with no more than an address and a key."""

from haltline.protocol.config import Provider
from haltline.subagents.senders.clients import connect_to
from haltline.subagents.senders.keys import KeySource


def connect(api, url, key):
    return connect_to(Provider("", api), url, KeySource(key), {})
