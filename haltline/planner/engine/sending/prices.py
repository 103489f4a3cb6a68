"""A request is priced by the plan's own prices, or else by the genai-prices library. An unknown cost is None."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import structs

from haltline.briefs.plan import Plan
from haltline.protocol.config import Price, Provider
from haltline.protocol.dialects.media import most_tokens
from haltline.protocol.messages import Request, Round, Usage

_HIDDEN_PROMPT = 1000  # tokens that a provider may add to explain tools or a schema to its model
_IMAGE = 50_000  # tokens, for one that could not be measured. The dearest known is gpt-4o-mini's 48,169
_IN_A_BATCH = {"processing": "batch"}  # as genai-prices names it
_DESCRIBED_TOOLS = (None, "function", "custom", "namespace")


class WorstCase(NamedTuple):
    tokens: int
    usd: float | None


@dataclass(frozen=True)
class Tariff:
    cost: Callable[[Usage], float]
    dearest_input: float  # dollars per million tokens, however they are cached and however long the prompt
    dearest_output: float


class Prices:
    def __init__(self, plan: Plan) -> None:
        self._providers = plan.providers
        self._tariffs: dict[tuple[str, str, bool], Tariff | None] = {}

    def tariff(self, provider: str, model: str, batch: bool = False) -> Tariff | None:
        if (provider, model, batch) not in self._tariffs:
            known = self._providers.get(provider)  # an answer may be collected after its provider has left the plan
            find = _batch_tariff if batch else _tariff
            self._tariffs[provider, model, batch] = find(known, model) if known else None
        return self._tariffs[provider, model, batch]

    def cost(self, provider: str, model: str, usage: Usage | None, batch: bool = False) -> float | None:
        if usage is None or usage.input_tokens is None or usage.output_tokens is None:
            return None
        tariff = self.tariff(provider, model, batch)
        return tariff.cost(usage) if tariff else None

    def worst_case(self, request: Request, batch: bool = False) -> WorstCase:
        sent = _most_input(request)
        tariff = self.tariff(request.provider, request.model, batch)
        usd = (sent * tariff.dearest_input + request.max_tokens * tariff.dearest_output) / 1e6 if tariff else None
        return WorstCase(sent + request.max_tokens, usd)


def _most_input(request: Request) -> int:
    """No token is shorter than a byte, so text is counted in bytes. PDFs and images go by pages and pixels."""
    if forwarded := request.forwarded:
        text = len(msgspec.json.encode(forwarded.body)) - forwarded.media_bytes
        # A tool that is given by its type alone is described to the model by the provider.
        undescribed = [tool for tool in forwarded.body.get("tools", []) if tool.get("type") not in _DESCRIBED_TOOLS]
        media = sum(
            most_tokens(each, request.model, request.dialect) if each.pages or each.width else _IMAGE
            for each in forwarded.media
        )
        return text + media + _HIDDEN_PROMPT * (1 + 2 * len(undescribed))
    sent = text_bytes(request)
    sent += sum(most_tokens(each, request.model, request.dialect) for each in request.all_media)
    if request.tools:
        sent += _HIDDEN_PROMPT
    if request.constraint:
        sent += len(msgspec.json.encode(request.constraint))
    return sent


def text_bytes(request: Request) -> int:
    prompt = structs.replace(request.prompt, media=())
    return len(msgspec.json.encode((prompt, request.tools, [_without_media(each) for each in request.rounds])))


def _without_media(whole: Round) -> Round:
    results = {index: structs.replace(result, media=()) for index, result in whole.results.items()}
    return structs.replace(whole, results=results)


def total_cost(costs: Iterable[float | None]) -> float | None:
    """The total is unknown if any part is."""
    total = 0.0
    for cost in costs:
        if cost is None:
            return None
        total += cost
    return total


def _tariff(provider: Provider, model: str) -> Tariff | None:
    if model in provider.prices:
        return _flat(provider.prices[model])
    if provider.local:
        return _flat(Price(0, 0))
    found = listing(provider, model)
    return _from_library(found.model_price) if found else None


def _batch_tariff(provider: Provider, model: str) -> Tariff | None:
    """The listed batch price is not always half, as some models give no discount on cached input. With none, it is."""
    if model not in provider.prices and (found := listing(provider, model)):
        now = datetime.now(UTC)
        for variant in found.model.price_variants or ():
            if variant.when == _IN_A_BATCH and (variant.constraint is None or variant.constraint.active(now)):
                return _from_library(found.model.get_prices(now, _IN_A_BATCH))
    live = _tariff(provider, model)
    if live is None:
        return None
    return Tariff(lambda usage: live.cost(usage) / 2, live.dearest_input / 2, live.dearest_output / 2)


def _split(usage: Usage) -> tuple[int, int, int]:
    """Input tokens are split into the uncached, those read from the cache, and those written to it."""
    read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    return max(0, (usage.input_tokens or 0) - read - written), read, written


def _flat(price: Price) -> Tariff:
    rates = [price.input, *(price.input if rate is None else rate for rate in (price.cache_read, price.cache_write))]

    def cost(usage: Usage) -> float:
        sent = sum(tokens * rate for tokens, rate in zip(_split(usage), rates, strict=True))
        return (sent + (usage.output_tokens or 0) * price.output) / 1e6

    return Tariff(cost, max(rates), price.output)


def listing(provider: Provider, model: str) -> Any:
    """The result is what genai-prices has on a model, or None.

    It holds at the provider that lists it, and for a closed model wherever it is served.
    """
    asked: list[dict[str, Any]] = []
    if (provider.base_url or "").startswith("https://"):
        asked.append({"provider_api_url": provider.base_url})
    if maker := re.match(r"(claude-)|gpt-\d|o\d", model):
        asked.append({"provider_id": "anthropic" if maker[1] else "openai"})
    if not asked:
        return None
    import genai_prices

    for where in asked:
        try:
            found = genai_prices.calc_price(genai_prices.Usage(input_tokens=1, output_tokens=1), model, **where)
        except LookupError:
            continue
        if _version(found.model.id) == _version(model) or not _version(model).startswith(_version(found.model.id)):
            return found
    return None


def _version(model: str) -> str:
    """The library matches by prefix, and would price a newer model (5-6) as an older one (5). Dates do not count."""
    numbers = re.findall(r"\d+", re.sub(r"-(\d{4}-\d\d-\d\d|\d{4,8})\b", "", model))
    return "".join(f"{number}." for number in numbers).removesuffix("0.")


def _from_library(price: Any) -> Tariff | None:
    def rate(name: str, sent: float) -> float | None:
        given = vars(price).get(name)
        passed = [tier.price for tier in getattr(given, "tiers", []) if sent > tier.start]
        return None if given is None else float(passed[-1] if passed else getattr(given, "base", given))

    def at(sent: float) -> Tariff | None:
        plain, made, read, written = (rate(f"{k}_mtok", sent) for k in ("input", "output", "cache_read", "cache_write"))
        return None if plain is None or made is None else _flat(Price(plain, made, read, written))

    starts = {tier.start for given in vars(price).values() for tier in getattr(given, "tiers", [])}
    tiers = [(start, tariff) for start in sorted({-1, *starts}) if (tariff := at(start + 1))]
    if not tiers:
        return None

    def cost(usage: Usage) -> float:
        tier: Tariff = next(tariff for start, tariff in reversed(tiers) if (usage.input_tokens or 0) > start)
        return tier.cost(usage)

    return Tariff(cost, max(each.dearest_input for _, each in tiers), max(each.dearest_output for _, each in tiers))
