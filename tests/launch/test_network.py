"""Reading the user's network set-up, from variables and from each agent's settings."""

import base64
import json
import plistlib
from contextlib import nullcontext
from pathlib import Path

import pytest

from ledger.storage.paths import data_folder, make_private
from scripts.always_on.edits import is_always_on
from scripts.launch.agent_settings import AgentSettings, read_settings
from scripts.launch.agents import AGENTS, agent_in
from scripts.launch.environment import gateways, hides, ollama_urls
from scripts.launch.launch import CannotRecord, Launch
from scripts.launch.trust import Trust
from scripts.proxy.routes import Upstream, UserProxies
from scripts.proxy.settings import Recording
from tests.support.lab import cli
from tests.support.local_server import write_routes

URL = "https://gateway.test/v1"


@pytest.mark.parametrize(
    ("listed", "host", "is_direct"),
    [
        ("*.corp.test", "llm.corp.test", True),
        (".corp.test", "LLM.corp.test", True),
        ("a.test corp.test", "llm.corp.test", True),
        ("a.test, corp.test ,", "corp.test", True),
        ("corp.test:443", "corp.test", True),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("[fd00::1]", "fd00::1", True),
        ("*", "anything.test", True),
        ("corp.test", "notcorp.test", False),
        ("corp.test:8443", "corp.test", False),
        ("10.0.0.0/8", "11.1.2.3", False),
    ],
)
def test_no_proxy_in_every_spelling(listed, host, is_direct):
    routes = UserProxies.of({"HTTPS_PROXY": "proxy.test:3128", "NO_PROXY": listed})
    assert routes.for_tunnel(host, 443) == (None if is_direct else Upstream("http", "proxy.test", 3128, None))


@pytest.mark.parametrize(("typed", "meant"), [("a/b", "a/b"), ("a@b#c?d", "a@b#c?d"), ("a%2Fb", "a/b"), ("a:b", "a:b")])
def test_a_proxy_password_as_people_type_it(typed, meant):
    upstream = Upstream.parse(f"http://me:{typed}@proxy.test:3128/")
    assert upstream.url == "http://proxy.test:3128"
    assert base64.b64decode(upstream.authorization.removeprefix("Basic ")).decode() == f"me:{meant}"


@pytest.mark.parametrize(
    ("entry", "is_dropped"), [(".azure.com", True), ("ours.openai.azure.com", True), ("blob.azure.com", False)]
)
def test_an_exception_that_hides_a_provider_is_dropped(entry, is_dropped):
    assert hides(entry, ["*.openai.azure.com"]) == is_dropped


@pytest.mark.parametrize(
    ("agent", "name", "content"),
    [
        (
            "claude",
            ".claude/settings.json",
            json.dumps({"env": {"ANTHROPIC_BASE_URL": URL, "JIRA_BASE_URL": "http://j"}}),
        ),
        ("codex", ".codex/config.toml", f'[model_providers.x]\nbase_url = "{URL}"\n[mcp_servers.y]\nurl = "http://j"'),
        (
            "opencode",
            ".config/opencode/opencode.jsonc",
            f'{{"provider": {{"x": {{"options": {{"baseURL": "{URL}"}}}}}}, // c\n}}',
        ),
        ("pi", ".pi/agent/models.json", json.dumps({"providers": {"x": {"baseUrl": URL}}})),
        ("gemini", ".gemini/.env", f'# OPENAI_BASE_URL=http://j\r\nexport GOOGLE_GEMINI_BASE_URL="{URL}"\r\n'),
        ("aider", ".aider.conf.yml", f"openai-api-base: {URL}"),
        (
            "cline",
            ".cline/data/settings/providers.json",
            json.dumps({"providers": {"x": {"settings": {"baseUrl": URL}}}}),
        ),
    ],
)
def test_each_agents_own_settings_name_its_gateway(agent, name, content):
    path = Path.home() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    settings = AgentSettings(AGENTS[agent], [], {})
    assert [it.url for it in gateways(settings.variables, settings.base_urls)] == ["https://gateway.test:443"]


@pytest.mark.parametrize(
    ("command", "agent"),
    [
        (["/usr/bin/codex", "claude"], "codex"),
        (["npx", "@anthropic-ai/claude-code@latest"], "claude"),
        (["sh", "-c", "cd src && gemini -p hi"], "gemini"),
        (["node", "bot.js", "--model", "claude"], None),
    ],
)
def test_the_agent_is_found_in_a_command_line(command, agent):
    assert agent_in(command) == AGENTS.get(agent)


@pytest.mark.parametrize(
    ("user_agent", "host", "is_proxied"),
    [("claude-cli/2", "llm.test", True), ("curl/8", "llm.test", False), ("claude-cli/2", "localhost", False)],
)
def test_only_claude_code_sends_plain_http_through_the_https_proxy(user_agent, host, is_proxied):
    assert bool(UserProxies("http://proxy.test").for_request(False, host, 80, user_agent)) == is_proxied


@pytest.mark.parametrize("named_by", ["SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "pip.conf"])
def test_a_ca_that_a_folder_or_pip_names_stays_trusted(tmp_path, named_by):
    (tmp_path / "1a2b3c4d.0").write_text("the company's CA")
    (tmp_path / "pip.conf").write_text(f"[global]\r\ncert = {tmp_path}/1a2b3c4d.0\r\n")
    own = {"PIP_CONFIG_FILE": f"{tmp_path}/pip.conf"} if named_by == "pip.conf" else {named_by: str(tmp_path)}
    assert "the company's CA" in Path(Trust(own).for_agent("ours")["REQUESTS_CA_BUNDLE"]).read_text()


@pytest.mark.parametrize("named", ["0.0.0.0", "127.0.0.1:11434", "http://127.0.0.1:11434"])
def test_ollama_is_a_gateway_however_its_host_is_spelled(named):
    assert "http://127.0.0.1:11434" in [it.url for it in gateways({}, ollama_urls({"OLLAMA_HOST": named}))]


@pytest.mark.parametrize(("line", "is_recorded"), [("SSL_CERT_FILE=/ca.pem", False), ("NO_PROXY=.internal", True)])
def test_aider_runs_unrecorded_only_if_its_dotenv_would_drop_our_ca(tmp_path, monkeypatch, line, is_recorded):
    monkeypatch.chdir(tmp_path)
    ((tmp_path if is_recorded else Path.home()) / ".env").write_text(line)
    with nullcontext() if is_recorded else pytest.raises(CannotRecord, match="would not trust our CA"):
        assert Launch(Recording("ledger"), AGENTS["aider"], ["aider"]).notes == []


def test_a_socks_proxy_for_plain_http_is_refused_only_if_a_gateway_would_need_it(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.test")
    monkeypatch.setenv("HTTP_PROXY", "socks5://proxy.test")
    assert Launch(Recording("ledger"), AGENTS["claude"], ["claude"]).notes == []
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://gateway.test")
    with pytest.raises(CannotRecord, match="socks5"):
        Launch(Recording("ledger"), AGENTS["claude"], ["claude"])


@pytest.mark.parametrize("layout", plistlib.PlistFormat)
def test_managed_preferences_are_read_in_either_layout(tmp_path, layout):
    settings = {"env": {"ANTHROPIC_BASE_URL": URL}}
    (tmp_path / "managed.plist").write_bytes(plistlib.dumps(settings, fmt=layout))
    assert read_settings(tmp_path / "managed.plist") == settings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_run_with_another_key_for_a_route_gets_another_proxy(tmp_path, monkeypatch, encoding):
    config = write_routes(tmp_path / "config.yaml", "localhost:1", api_key_env="LOCAL_KEY")
    config.write_text(config.read_text(), encoding)

    def folder(name, value):
        monkeypatch.setenv(name, value)
        return Launch(Recording("ledger", str(config)), None, ["agent"]).proxy.folder.path

    assert folder("LOCAL_KEY", "one") == folder("OTHER_KEY", "one") != folder("LOCAL_KEY", "two")


def test_a_damaged_record_of_edits_stops_no_agent_and_is_named():
    make_private(data_folder()).joinpath("always-on.json").touch()
    assert not is_always_on("claude")
    assert "always-on.json is damaged" in cli("off", status=2).output
