import asyncio
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack

from msgspec import structs

from haltline.protocol.config import Provider
from haltline.protocol.faults import Faulted
from haltline.protocol.messages import Exchange, Request
from haltline.protocol.ports import OnProgress
from haltline.protocol.results import Event
from haltline.protocol.secrets import Secrets
from haltline.subagents.local import server
from haltline.subagents.senders import clients, keys
from haltline.subagents.senders.batches.anthropic_batches import AnthropicBatches
from haltline.subagents.senders.batches.base import BatchService
from haltline.subagents.senders.batches.calls import Calls
from haltline.subagents.senders.batches.openai_batches import OpenAIBatches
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
        self._keys: dict[str, keys.KeySource] = {}
        self._starting = asyncio.Lock()

    async def prepare(self, provider: str, model: str) -> None:
        await self._client(provider, model)
        await self._keys[provider].prepare()

    def vet(self, request: Request) -> None:
        """Any request can be sent from here."""

    async def send(self, request: Request, request_key: str, on_progress: OnProgress) -> Exchange:
        client, source = await self._client(request.provider, request.model), self._keys[request.provider]
        renewals = source.renewals
        answer = await exchange(request, client, self._secrets, on_progress)
        if answer.status != 401 or answer.fault is None:
            return answer
        try:
            return structs.replace(answer, has_new_key=await source.renew(renewals))
        except Faulted as error:
            message = f"{answer.fault.message}; then {error}"
            return structs.replace(answer, fault=structs.replace(answer.fault, message=message))

    async def batches(self, provider: str, model: str) -> BatchService:
        """The provider must be one that `why_no_batches` has nothing against."""
        calls = Calls(await self._client(provider, model), self._keys[provider], self._secrets)
        api = self._providers[provider].api
        return AnthropicBatches(calls) if api == "anthropic" else OpenAIBatches(calls, api)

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
        source = keys.source_for(provider, self._environ, self._root, self._secrets)
        source = self._keys.setdefault(provider.name, source)
        headers = {header: self._environ[variable].strip() for header, variable in provider.header_envs.items()}
        url = self._environ[provider.base_url_env].strip() if provider.base_url_env else provider.base_url
        if url is None:
            try:
                url = await self._stack.enter_async_context(server.serving(model, self._root, self._emit))
            except Faulted as error:
                return error
        client = clients.connect_to(provider, url, source, provider.headers | headers)
        self._stack.push_async_callback(client.close)
        return client
