"""A provider's credential comes from a variable, a command, or one AWS profile. Nothing else is searched."""

import asyncio
import re
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from haltline.protocol import redact
from haltline.protocol.config import Provider
from haltline.protocol.faults import Faulted
from haltline.protocol.secrets import Secrets
from haltline.system import watched

COMMAND_SECONDS = 60.0
# The links of botocore's chain that look beyond the profile.
_SEARCHES = ("env", "ec2-credentials-file", "boto-config", "container-role", "iam-role")


class KeySource:
    """This source has one key, or none, for good. Its subclasses can get a fresh one."""

    def __init__(self, key: str | None = None) -> None:
        self.key, self.renewals = key, 0

    async def prepare(self) -> None:
        """This runs before each request. If there is no credential to send, it raises Faulted."""

    async def renew(self, renewals_when_sent: int) -> bool:
        """A 401 calls for a fresh key, and the result says whether there is one to try. A failure raises Faulted."""
        return False


def source_for(provider: Provider, environ: Mapping[str, str], root: str, secrets: Secrets) -> KeySource:
    if provider.key_command:
        return KeyCommand(provider, environ, root, secrets)
    if provider.aws_profile:
        return AwsProfile(provider.aws_profile, provider.region, secrets)
    if provider.key_env is None:
        return KeySource()
    key = environ.get(provider.key_env, "")
    secrets.learn(provider.key_env, key)  # a command's --model may name a provider that the plan does not use
    return KeySource(key)


class KeyCommand(KeySource):
    def __init__(self, provider: Provider, environ: Mapping[str, str], root: str, secrets: Secrets) -> None:
        super().__init__()
        self._provider, self._environ, self._root, self._secrets = provider, environ, Path(root), secrets
        self._running = asyncio.Lock()
        self._failure: str | None = None  # of its last run

    async def prepare(self) -> None:
        async with self._running:  # a request also waits here for a renewal
            if self.key is None and self._failure is None:
                await self._run()
        if self.key is None:
            raise Faulted("provider_error", "key", self._failure or "")

    async def renew(self, renewals_when_sent: int) -> bool:
        async with self._running:
            if self.renewals == renewals_when_sent:  # otherwise another request's 401 has already led to one
                await self._run()
                self.renewals += 1
            if self._failure:
                raise Faulted("provider_error", "key", self._failure)
        return True

    async def _run(self) -> None:
        why = await self._read_key()
        self._failure = why and redact.line(f'the key_command of "{self._provider.name}" {why}', self._secrets)

    async def _read_key(self) -> str | None:
        """A command that gives no key leaves the old one, and the result then says what it did."""
        assert self._provider.key_command
        argv, printed = ["/bin/sh", "-c", self._provider.key_command], bytearray()
        try:
            code, said = await watched.run(argv, self._root, self._environ, COMMAND_SECONDS, stdout=printed.extend)
        except (OSError, ValueError) as error:
            return f"could not start: {error}"
        if code is None:
            return f"did not end within {COMMAND_SECONDS:g} s"
        output = printed.decode(errors="replace").strip()
        is_a_key = re.fullmatch(r"[!-~]+", output)
        if is_a_key:
            _guard(self._secrets, "key_command", output)
        if code:
            return f"exited with {code}: {said.strip()}".removesuffix(": ")
        if not is_a_key:
            return "must print the key alone, on one line" if output else "printed nothing"
        self.key = output
        return None


class AwsProfile(KeySource):
    def __init__(self, name: str, region: str | None, secrets: Secrets) -> None:
        super().__init__()
        self._name, self._region, self._secrets = name, region, secrets
        self._reading = asyncio.Lock()
        self._credentials: Any = None
        self.signing_keys: tuple[str, str, str | None] = ("none", "none", None)

    async def prepare(self) -> None:
        """The keys of a role or a single sign-on expire, and botocore renews them when they are asked for."""
        from botocore.exceptions import BotoCoreError, ClientError

        async with self._reading:
            try:
                found = await asyncio.to_thread(self._read)
            except (BotoCoreError, ClientError, ValueError, OSError) as error:
                message = redact.line(f'the AWS profile "{self._name}" cannot be used: {error}', self._secrets)
                raise Faulted("provider_error", "key", message) from None
        self.signing_keys = (found.access_key, found.secret_key, found.token)
        for value in filter(None, self.signing_keys):
            _guard(self._secrets, "aws_profile", value)

    def _read(self) -> Any:
        if self._credentials is None:
            from botocore.session import Session

            session = Session(profile=self._name)
            session.set_config_variable("region", self._region)
            session.set_config_variable("defaults_mode", "legacy")  # "auto" asks the metadata service for the region
            self._refuse_other_sources(session.full_config["profiles"])
            chain = session.get_component("credential_provider")
            for search in _SEARCHES:
                chain.remove(search)
            self._credentials = chain.load_credentials()
        if self._credentials is None:
            raise ValueError("it holds no credentials")
        return self._credentials.get_frozen_credentials()

    def _refuse_other_sources(self, profiles: Mapping[str, Mapping[str, str]]) -> None:
        name, seen = self._name, set()
        while name in profiles and name not in seen:
            seen.add(name)
            if "credential_source" in profiles[name]:
                raise ValueError("its credential_source would look for credentials outside the profile")
            if "mfa_serial" in profiles[name] and "role_arn" in profiles[name]:
                raise ValueError("its mfa_serial would ask for a code in the middle of a run")
            name = profiles[name].get("source_profile", "")


def _guard(secrets: Secrets, origin: str, value: str) -> None:
    """Each token gets a name of its own, so that a later run never restores a stored mark with another token."""
    secrets.learn(f"{origin}.{uuid.uuid4().hex[:8]}", value)
