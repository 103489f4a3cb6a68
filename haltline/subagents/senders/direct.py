"""Requests sent from this process."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack

from haltline.protocol.config import Provider
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Exchange, Request
from haltline.protocol.ports import OnProgress
from haltline.protocol.results import Event
from haltline.protocol.secrets import Secrets
from haltline.subagents.local import server
from haltline.subagents.senders import clients
from haltline.subagents.senders.exchange import exchange


class Direct:
    """Clients and local servers start on first use, and end with `stack`."""

    def __init__(
        self,
        providers: Mapping[str, Provider],
        environ: Mapping[str, str],
        secrets: Secrets,
        root: str,
        emit: Callable[[Event], None],
        stack: AsyncExitStack,
    ) -> None:
        self._providers, self._environ, self._secrets = providers, environ, secrets
        self._root, self._emit, self._stack = root, emit, stack
        self._clients: dict[tuple[str, str], clients.Client | Faulted] = {}
        self._starting = asyncio.Lock()

    async def prepare(self, provider: str, model: str) -> None:
        await self._client(provider, model)

    def vet(self, request: Request) -> None:
        """Any request can be sent from here."""

    async def send(self, request: Request, request_key: str, on_progress: OnProgress) -> Exchange:
        return await exchange(request, await self._client(request.provider, request.model), self._secrets, on_progress)

    async def _client(self, name: str, model: str) -> clients.Client:
        provider = self._providers[name]
        slot = (name, model if provider.local else "")
        if slot not in self._clients:
            async with self._starting:
                if slot not in self._clients:
                    self._clients[slot] = await self._connect(provider, model)
        client = self._clients[slot]
        if isinstance(client, Faulted):  # a local model that did not start is not started again
            raise client
        return client

    async def _connect(self, provider: Provider, model: str) -> clients.Client | Faulted:
        key = self._environ.get(provider.key_env) if provider.key_env else None
        url = provider.base_url
        if url is None:
            try:
                url = await self._stack.enter_async_context(server.serving(model, self._root, self._emit))
            except Faulted as error:
                return error
        client = clients.connect(provider.api, url, key)
        self._stack.push_async_callback(client.close)
        return client
