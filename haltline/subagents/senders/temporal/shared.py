"""A planner and its workers agree on these names and payloads, and reach the server in the same way."""

import zlib
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig

from haltline.protocol.config import Temporal
from haltline.protocol.errors import Refused, raise_if_machine_trouble
from haltline.protocol.limits import REPLY_BYTES
from haltline.system.deadline import deadline

T = TypeVar("T")

# A worker ignores fields that it does not know, and would send a request without them. So any change to `Request`
# needs new names here, which a worker of another version does not answer to.
REQUEST = "haltline.try.v2"
PING = "haltline.ping.v2"
HEARTBEAT_TIMEOUT = 12.0
CONNECT_TIMEOUT = 5.0


def pack(value: object) -> bytes:
    return zlib.compress(msgspec.json.encode(value))


def unpack(data: bytes, kind: type[T]) -> T:
    return msgspec.json.decode(zlib.decompressobj().decompress(data, 16 * REPLY_BYTES), type=kind)


async def connect(settings: Temporal, environ: Mapping[str, str]) -> Client:
    """The plan's address and namespace win over TEMPORAL_* and Temporal's profiles, which give TLS and the API key."""
    config: dict[str, Any] = {"target_host": "localhost:7233", "namespace": "default"}
    try:
        config |= ClientConfig.load_client_connect_config(override_env_vars=environ)
        if settings.address:
            config["target_host"] = settings.address
        if settings.namespace:
            config["namespace"] = settings.namespace
        quiet = Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(filter="off")))
        async with deadline(CONNECT_TIMEOUT):
            return await Client.connect(**config, runtime=quiet)
    except (RuntimeError, ValueError, OSError) as error:
        raise_if_machine_trouble(error)
        raise no_server(config["target_host"], error) from None


def no_server(address: str, error: BaseException) -> Refused:
    detail = str(error).rpartition("message: ")[2].strip('")} ')[:200] or "no answer in time"
    return Refused(
        f"no Temporal server answers at {address} ({detail}). For a trial, start one with: temporal server start-dev"
    )
