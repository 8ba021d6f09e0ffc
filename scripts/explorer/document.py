"""The front end as one HTML document, which needs no other file and may fetch nothing from elsewhere."""

import secrets
from base64 import b64encode
from importlib.util import find_spec
from pathlib import Path
from string import Template

import msgspec

_WEB = Path(__file__).with_name("web")


def document(saved: object = None) -> bytes:
    """With `saved` data, it asks no server."""
    modules = {path.name: f"data:text/javascript;base64,{b64encode(path.read_bytes()).decode()}" for path in _modules()}
    return (
        Template((_WEB / "index.html").read_text(encoding="utf-8"))
        .substitute(
            nonce=secrets.token_urlsafe(16),
            server="'self'" if saved is None else "'none'",
            style=(_WEB / "style.css").read_text(encoding="utf-8"),
            plotly=_plotly(),
            imports=_in_script({"imports": {f"#{name}": source for name, source in modules.items()}}),
            saved=_in_script(saved),
        )
        .encode()
    )


def _modules() -> list[Path]:
    return sorted(_WEB.glob("*.js"))


def _in_script(value: object) -> str:
    """JSON that cannot end the element that holds it."""
    return msgspec.json.encode(value).decode().replace("<", "\\u003c")


def _plotly() -> str:
    """The chart library's script, without the cost of importing its Python half."""
    package = find_spec("plotly")
    assert package and package.origin
    return Path(package.origin).with_name("package_data").joinpath("plotly.min.js").read_text(encoding="utf-8")
