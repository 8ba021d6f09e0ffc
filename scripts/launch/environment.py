"""The variables that send an agent through our proxy, on top of the network set-up that the user has."""

import json
import re
import socket
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

from scripts.launch.trust import CA_VARIABLES
from scripts.proxy.client import Welcome
from scripts.proxy.routes import LOOPBACK, UserProxies, covers, split_entry
from scripts.proxy.settings import Gateway, Recording

OUTER_RUN = "CACHEPROF_RUN"
_PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
NETWORK_VARIABLES = (*_PROXY_VARIABLES, *map(str.lower, _PROXY_VARIABLES), *CA_VARIABLES)

# Google's and Azure's names are listed in full, since their other services have variables of the same form.
_BASE_URL = re.compile(
    r"ANTHROPIC_((BEDROCK|BEDROCK_MANTLE|VERTEX|FOUNDRY|AWS)_)?(BASE_URL|API_BASE|HOST)"
    r"|(OPENAI|OPENROUTER|GEMINI|DEEPSEEK|XAI|AZURE_OPENAI)_(API_)?(BASE_URL|BASE|ENDPOINT|HOST)"
    r"|GOOGLE_(GEMINI|VERTEX)_BASE_URL|AZURE_(AI_)?API_BASE|AWS_ENDPOINT_URL_BEDROCK_RUNTIME|CODE_ASSIST_ENDPOINT"
    r"|(OLLAMA|LM_?STUDIO|LLAMA_?CPP|CODEX_OSS)_(API_)?(BASE_URL|BASE)"
)
_OLLAMA_PORT = 11434
_THIS_MACHINE = (*LOOPBACK, "0.0.0.0")


class OuterRun(NamedTuple):
    """What a run leaves in its agent's environment, so that a run inside it can start from the user's own."""

    id: str
    always_on: str | None  # the agent whose wrapper began it
    recording: Recording
    changes: dict[str, tuple[str | None, str]]  # each variable's value before and after

    def encode(self) -> str:
        return json.dumps(self._asdict() | {"recording": self.recording._asdict()})

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> Self | None:
        with suppress(KeyError, ValueError, TypeError):
            fields = json.loads(environment[OUTER_RUN])
            return cls(**fields | {"recording": Recording(**fields["recording"])})
        return None


def users_own(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment without what an outer run did to it. A variable that has been set since then stays."""
    restored, outer = dict(environment), OuterRun.of(environment)
    for name, (before, after) in outer.changes.items() if outer else ():
        if restored.get(name) == after:
            del restored[name]
            if before is not None:
                restored[name] = before
    restored.pop(OUTER_RUN, None)
    return restored


def gateways(variables: Mapping[str, str], base_urls: Iterable[str]) -> list[Gateway]:
    urls = [*base_urls, *(value for name, value in variables.items() if _BASE_URL.fullmatch(name))]
    found = set()
    for url in urls:
        with suppress(ValueError):
            found.add(Gateway.parse(url))
    return sorted(found)


def ollama_urls(variables: Mapping[str, str]) -> list[str]:
    """Agents find it with no setting, so it counts as a gateway whenever it is running here or is named."""
    if named := variables.get("OLLAMA_HOST"):
        url = named if "://" in named else f"http://{named}" + ("" if ":" in named else f":{_OLLAMA_PORT}")
        return [url.replace("0.0.0.0", host) for host in LOOPBACK[:2]]
    with socket.socket() as probe:
        is_running = probe.connect_ex(("127.0.0.1", _OLLAMA_PORT)) == 0
    return [f"http://{host}:{_OLLAMA_PORT}" for host in LOOPBACK[:2]] if is_running else []


def proxy_variables(url: str, routes: UserProxies, named: Sequence[Gateway], welcome: Welcome) -> dict[str, str]:
    variables = {"HTTPS_PROXY": url}
    # Plain HTTP keeps its own route unless an LLM call may come that way.
    if welcome.own_hosts or any(gateway.scheme == "http" for gateway in named):
        variables["HTTP_PROXY"] = url
    llm_hosts = [*welcome.provider_hosts, *welcome.own_hosts, *(gateway.host for gateway in named)]
    exceptions = dict.fromkeys([*routes.exceptions, *_THIS_MACHINE])  # the agent's dev servers stay off the proxy
    variables["NO_PROXY"] = ",".join(entry for entry in exceptions if not hides(entry, llm_hosts))
    return variables | {name.lower(): value for name, value in variables.items()}


def hides(entry: str, hosts: Sequence[str]) -> bool:
    """Whether an entry of NO_PROXY would keep one of these hosts, or patterns of hosts, from us."""
    name, _ = split_entry(entry)
    if name in LOOPBACK and any(host in LOOPBACK for host in hosts):
        return True  # some clients take any one of these for all of them
    return any(covers(entry, host) or fnmatchcase(name, host) for host in hosts)
