"""A request is priced by the plan's own prices, or else by the genai-prices library. An unknown cost is None."""

import re
from collections.abc import Iterable, Mapping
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
_ANY_LENGTH = -1
_FOR_AN_HOUR = 2  # times the input price, is what Anthropic asks for such a write to its cache

# Bedrock puts a route and a maker before a model's name, perhaps within an ARN. Both clouds put a revision after it.
_ON_BEDROCK = re.compile(r"(?:arn:.*/)?(?P<id>(?:(?P<route>[a-z-]+)\.)?(?:anthropic|openai)\.(?P<name>.+))")
_REVISION = re.compile(r"-v\d+:\d+$|(?<=\d)-v\d$|(-v\d)?@\w+$")
_IN_ONE_REGION = 1.1  # times the global price, on both clouds, from Claude 4.5 on


class WorstCase(NamedTuple):
    tokens: int
    usd: float | None


@dataclass(frozen=True)
class Tariff:
    """Each price holds for the whole of a request that has more input tokens than the number beside it."""

    tiers: list[tuple[int, Price]]  # from the shortest

    def cost(self, usage: Usage) -> float:
        sent = usage.input_tokens or 0
        price = self._reached_by(sent)[-1]
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        plain_rate, read_rate, write_rate = _input_rates(price)
        for_an_hour = min(written, usage.cache_write_1h_tokens or 0)
        for_input = max(0, sent - read - written) * plain_rate + read * read_rate
        for_input += (written - for_an_hour) * write_rate + for_an_hour * _FOR_AN_HOUR * plain_rate
        return (for_input + (usage.output_tokens or 0) * price.output) / 1e6

    def worst(self, most_input: int, most_output: int, params: Mapping[str, Any]) -> float:
        """A request may turn out shorter than its bound, and may be cached in any way.

        Only a brief's `params` can have it cached for an hour, since an agent's own marks are held to those.
        """
        mark = params.get("cache_control")
        is_for_an_hour = isinstance(mark, Mapping) and mark.get("ttl") == "1h"

        def cost(price: Price) -> float:
            dearest = max(*_input_rates(price), _FOR_AN_HOUR * price.input if is_for_an_hour else 0)
            return (most_input * dearest + most_output * price.output) / 1e6

        return max(map(cost, self._reached_by(most_input)))

    def times(self, factor: float) -> "Tariff":
        def scaled(price: Price) -> Price:
            plain, read, written = (rate * factor for rate in _input_rates(price))
            return Price(plain, price.output * factor, read, written)

        return Tariff([(start, scaled(price)) for start, price in self.tiers])

    def _reached_by(self, input_tokens: int) -> list[Price]:
        return [price for start, price in self.tiers if input_tokens > start]


def _input_rates(price: Price) -> tuple[float, float, float]:
    """The rates are for input that is not cached, that is read from the cache, and that is written to it."""
    read = price.input if price.cache_read is None else price.cache_read
    written = price.input if price.cache_write is None else price.cache_write
    return price.input, read, written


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
        usd = tariff.worst(sent, request.max_tokens, request.params) if tariff else None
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
        return Tariff([(_ANY_LENGTH, provider.prices[model])])
    if provider.local:
        return Tariff([(_ANY_LENGTH, Price(0, 0))])
    found = listing(provider, model)
    tariff = _from_library(found.model_price) if found else None
    if tariff and found.provider.id != "aws" and _costs_more_in_its_region(provider, model):  # aws's list allows for it
        return tariff.times(_IN_ONE_REGION)
    return tariff


def _costs_more_in_its_region(provider: Provider, model: str) -> bool:
    if on_bedrock := _ON_BEDROCK.fullmatch(model):
        is_regional = on_bedrock["route"] != "global"
    else:
        is_regional = provider.platform == "vertex" and provider.region != "global"
    return is_regional and "claude-" in model and _version(model) >= (4, 5)


def _batch_tariff(provider: Provider, model: str) -> Tariff | None:
    """The listed batch price is not always half, as some models give no discount on cached input. With none, it is."""
    if model not in provider.prices and (found := listing(provider, model)):
        now = datetime.now(UTC)
        for variant in found.model.price_variants or ():
            if variant.when == _IN_A_BATCH and (variant.constraint is None or variant.constraint.active(now)):
                return _from_library(found.model.get_prices(now, _IN_A_BATCH))
    live = _tariff(provider, model)
    return live.times(1 / 2) if live else None


def listing(provider: Provider, model: str) -> Any:
    """The result is what genai-prices has on a model, or None.

    It holds at the provider that lists it, and for a closed model wherever it is served.
    """
    asked: list[tuple[str, dict[str, Any]]] = []
    if (provider.base_url or "").startswith("https://"):
        asked.append((model, {"provider_api_url": provider.base_url}))
    if on_bedrock := _ON_BEDROCK.fullmatch(model):
        asked.append((on_bedrock["id"], {"provider_id": "aws"}))
    name = on_bedrock["name"] if on_bedrock else model
    if maker := re.match(r"(claude-)|gpt-\d|o\d", name):
        asked.append((_REVISION.sub("", name), {"provider_id": "anthropic" if maker[1] else "openai"}))
    if not asked:
        return None
    import genai_prices

    for name, where in asked:
        try:
            found = genai_prices.calc_price(genai_prices.Usage(input_tokens=1, output_tokens=1), name, **where)
        except LookupError:
            continue
        # The library matches by prefix, and would price a newer model (5-6) as an older one (5).
        wanted, listed = _version(name), _version(found.model.id)
        if wanted == listed or wanted[: len(listed)] != listed:
            return found
    return None


def _version(model: str) -> tuple[int, ...]:
    """A date, a cloud's own words and a last zero are no part of a version."""
    if on_bedrock := _ON_BEDROCK.fullmatch(model):
        model = on_bedrock["name"]
    undated = re.sub(r"-(\d{4}-\d\d-\d\d|\d{4,8})\b", "", _REVISION.sub("", model))
    numbers = tuple(map(int, re.findall(r"\d+", undated)))
    return numbers[:-1] if numbers[-1:] == (0,) else numbers


def _from_library(listed: Any) -> Tariff | None:
    def rate(name: str, sent: float) -> float | None:
        given = vars(listed).get(name)
        passed = [tier.price for tier in getattr(given, "tiers", []) if sent > tier.start]
        return None if given is None else float(passed[-1] if passed else getattr(given, "base", given))

    def price_at(sent: float) -> Price | None:
        plain, made, read, written = (rate(f"{k}_mtok", sent) for k in ("input", "output", "cache_read", "cache_write"))
        return None if plain is None or made is None else Price(plain, made, read, written)

    starts = {tier.start for given in vars(listed).values() for tier in getattr(given, "tiers", [])}
    tiers = [(start, price) for start in sorted({_ANY_LENGTH, *starts}) if (price := price_at(start + 1))]
    return Tariff(tiers) if tiers else None
