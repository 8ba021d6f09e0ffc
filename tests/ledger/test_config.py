import pytest

from ledger.config import DEFAULTS, Config, load_config
from ledger.errors import UserError

GOOD = "# Café\nhosts:\n  - gateway.test\nprices:\n  mine: {input: 1.5, output: 2}\nshape:\n"


def load(tmp_path, content):
    path = tmp_path / "config.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(path)


@pytest.mark.parametrize(
    "saved",
    [
        GOOD.encode("utf-8-sig"),
        GOOD.encode("utf-16"),
        GOOD.replace("\n", "\r\n"),
        GOOD.replace("gateway.test", "https://Gateway.test:8443/v1"),
        GOOD.replace("1.5", '"1.5"'),
    ],
)
def test_a_file_as_people_save_it(tmp_path, saved):
    config = load(tmp_path, saved)
    assert (config.hosts, config.prices["mine"].input) == (("gateway.test",), 1.5)


def test_an_empty_file_gives_the_defaults(tmp_path):
    assert load(tmp_path, "").model_dump() == DEFAULTS.model_dump() == Config().model_dump()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("hosts: []\nprises: {}", "line 2: prises: unknown key"),
        (
            "prices:\n  mine:\n    input: cheap\n    output: 1",
            "line 3: prices.mine.input: Input should be a valid number",
        ),
        ("prices:\n  mine: {input: 1}", "line 2: prices.mine.output: Field required"),
        ("prices:\n  mine: {input: 1,5, output: 2}", "line 2: prices.mine.5"),
        ("prices:\n  mine: {input: yes, output: 2}", "line 2: prices.mine.input"),
        ("rules:\n  - {id: a, kind: hook, when: {system: '('}}", "line 2: rules.0.when.system: .*regular expression"),
        ("rules:\n  - {id: a, kind: hook, when: {sistem: a}}", "line 2: rules.0.when.sistem"),
        ("hosts: [a]\n\nhosts: [b]", "line 3: hosts is already set on line 1"),
        ("hosts: a.test", "line 1: hosts: should be a list"),
        ("hosts:\n\t- a", "line 2: not valid YAML"),
        ("- a", "the file: should be a mapping"),
        ("# é".encode("cp1252"), "not UTF-8"),
        ("a: &a [*a]", "nested too deeply"),
    ],
)
def test_a_mistake_names_its_key_and_line(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"nowhere\.yaml: No such file"):
        load_config(tmp_path / "nowhere.yaml")
