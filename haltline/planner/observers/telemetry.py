"""The spans follow OpenTelemetry's GenAI conventions. They hold no text of prompts, replies or tools."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from typing import Any
from urllib.parse import urlsplit

from haltline.briefs.plan import Plan
from haltline.protocol import events as ev
from haltline.protocol.errors import missing_extra
from haltline.protocol.ids import ModelId, UnitId
from haltline.runs.recorder import Recorder
from haltline.runs.state import State


def attach(
    plan: Plan, environ: Mapping[str, str], recorder: Recorder, notice: Callable[[str], None], stack: AsyncExitStack
) -> None:
    """Nothing is exported unless the standard variables name a collector."""
    endpoint = environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    exporter = environ.get("OTEL_TRACES_EXPORTER", "otlp" if endpoint else "none")
    if "otlp" not in exporter or environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return
    protocol = environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", environ.get("OTEL_EXPORTER_OTLP_PROTOCOL"))
    if missing := missing_extra("otel", "opentelemetry.sdk", "Exporting spans, as OTEL_* asks,"):
        notice(f"{missing.message}. {missing.hint}")
    elif protocol == "grpc":
        notice("No spans are exported: OTEL_* asks for grpc, and haltline speaks http/protobuf.")
    else:
        spans = _Spans(plan, environ, recorder.state)
        recorder.listen(spans.on_event)
        stack.push_async_callback(asyncio.to_thread, spans.close)


class _Spans:
    def __init__(self, plan: Plan, environ: Mapping[str, str], state: State) -> None:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        named = "OTEL_SERVICE_NAME" in environ or "service.name" in environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
        resource = Resource.create({} if named else {"service.name": "haltline"})
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=50_000))
        self._plan, self._state = plan, state
        self._trace, self._tracer = trace, self._provider.get_tracer("haltline")
        attributes = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": plan.name}
        self._root = self._tracer.start_span(f"invoke_workflow {plan.name}", attributes=attributes)
        self._attempts: dict[str, Any] = {}
        self._steps: dict[str, dict[object, Any]] = {}  # for each unit, by a request's key or a call's place

    def on_event(self, unit: str, event: ev.Event) -> None:
        match event:
            case ev.Started():
                self._end(self._attempts, unit)
                self._attempt(unit)
            case ev.Sent() if event.batch:
                # Another process may get the answer, so its spans are made then. This one is never ended, nor exported.
                self._attempts.pop(unit, None)
            case ev.Sent():
                self._request(unit, event)
            case ev.Received():
                attempt = self._state.of(unit).attempts[-1]
                if attempt.batch:
                    self._attempt(unit, attempt.at)
                    self._request(unit, attempt.requests[-1].sent, attempt.requests[-1].at)
                self._answer(unit, event)
            case ev.Calling():
                attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": event.tool}
                span = self._start(f"execute_tool {event.tool}", self._attempt(unit), attributes)
                self._steps.setdefault(unit, {})[event.place] = span
            case ev.Called():
                self._end(self._steps.get(unit, {}), event.place, None if event.ok else event.category or "tool_error")
            case ev.Failed():
                self._end_steps(unit, event.fault.kind)
                self._end(self._attempts, unit, event.fault.kind)
            case ev.Done() | ev.Held() | ev.Dropped() | ev.Suspended():
                self._end_steps(unit, None)
                self._end(self._attempts, unit)

    def close(self) -> None:
        for unit in list(self._attempts):
            self._end_steps(unit, "interrupted")
            self._end(self._attempts, unit, "interrupted")
        self._root.end()
        self._provider.shutdown()

    def _attempt(self, unit: str, since: float | None = None) -> Any:
        if unit not in self._attempts:
            started = self._state.of(unit).attempts[-1].started
            origin = self._state.of(unit).attempts[-1].origin
            agent = started.role or (UnitId.parse(unit).brief if started.request.model else "check")
            attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent}
            # An item's key is the user's data, so only the brief is named.
            attributes |= {"haltline.brief": UnitId.parse(unit).brief, "haltline.origin": origin}
            self._attempts[unit] = self._start(f"invoke_agent {agent}", self._root, attributes, since=since)
        return self._attempts[unit]

    def _request(self, unit: str, event: ev.Sent, since: float | None = None) -> None:
        request = self._state.of(unit).attempts[-1].started.request
        name, model = ModelId.parse(request.model or "")
        provider = self._plan.providers.get(name)  # a batch can outlast its provider's place in the plan
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": name,
            "gen_ai.request.model": model,
            "gen_ai.request.max_tokens": request.max_tokens,
            "server.address": urlsplit(provider.base_url or "").hostname if provider else None,
            "haltline.batch": event.batch,
        }
        span = self._start(f"chat {model}", self._attempt(unit), attributes, self._trace.SpanKind.CLIENT, since)
        self._steps.setdefault(unit, {})[event.request_key] = span

    def _answer(self, unit: str, event: ev.Received) -> None:
        usage = event.usage
        attributes = {
            "gen_ai.response.finish_reasons": event.finish_reason and [event.finish_reason],
            "gen_ai.usage.input_tokens": usage and usage.input_tokens,
            "gen_ai.usage.output_tokens": usage and usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage and usage.cache_read_tokens,
            "gen_ai.usage.cache_creation.input_tokens": usage and usage.cache_write_tokens,
            "haltline.request_id": event.request_id,
        }
        steps = self._steps.get(unit, {})
        key = self._state.of(unit).attempts[-1].request(event.request_key).sent.request_key
        if key in steps:
            steps[key].set_attributes(_known(attributes))
            self._end(steps, key, event.fault.kind if event.fault else None)

    def _start(
        self, name: str, parent: Any, attributes: dict[str, Any], kind: Any = None, since: float | None = None
    ) -> Any:
        context = self._trace.set_span_in_context(parent)
        kind = kind or self._trace.SpanKind.INTERNAL
        nanoseconds = None if since is None else int(since * 1e9)
        return self._tracer.start_span(name, context, kind, _known(attributes), start_time=nanoseconds)

    def _end_steps(self, unit: str, error: str | None) -> None:
        steps = self._steps.pop(unit, {})
        for key in list(steps):
            self._end(steps, key, error)

    def _end(self, spans: dict[Any, Any], key: object, error: str | None = None) -> None:
        if span := spans.pop(key, None):
            if error:
                span.set_attribute("error.type", error)
                span.set_status(self._trace.StatusCode.ERROR)
            span.end()


def _known(attributes: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if value is not None}
