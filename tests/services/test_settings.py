import re
import tomllib
from pathlib import Path

import pytest

from grail.core.errors import InputError
from grail.core.settings import Settings
from grail_services.settings import Cluster
from tools.broker import free_ports

DOCS = Path(__file__).resolve().parents[2] / "docs"


def test_later_files_go_before_earlier_ones_and_flags_before_both(tmp_path):
    (tmp_path / "a.toml").write_text('store = "a"\n[kafka]\nprefix = "a"\npartitions = 3')
    (tmp_path / "b.toml").write_bytes(b'\xef\xbb\xbfstore = "b"\r\n[kafka]\r\nprefix = "b"\r\n')
    cluster = Cluster.layered(
        [tmp_path / "a.toml", tmp_path / "b.toml"], store="flag", kafka={"prefix": None}
    )
    assert (cluster.store, cluster.kafka.prefix, cluster.kafka.partitions) == ("flag", "b", 3)
    assert cluster.host == "127.0.0.1"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"grpc": {"mutual_tls": True}}, "with tls = true"),
        ({"grpc": {"tls": True, "mutual_tls": True}}, "needs cert_file"),
        ({"kafka": {"username": "me"}}, "SASL needs all"),
        ({"kafka": {"password": "hunter2"}}, "Did you mean 'password_file'"),
        ({"kafka": {"brokers": ["localhost"]}}, "HOST:PORT"),
        ({"models": {"action": {"name": "m"}}}, "vllm-server"),
    ],
)
def test_half_made_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message) as refusal:
        Cluster.layered(**settings)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "example.invalid"])
def test_beyond_loopback_needs_authentication_or_the_flag(host):
    with pytest.raises(InputError, match="--allow-unauthenticated"):
        Cluster(host=host).check_exposure()
    Cluster(host=host, allow_unauthenticated=True).check_exposure()
    Cluster(host=host, grpc={"token_file": "token"}).check_exposure()


@pytest.mark.parametrize("command", [["serve", "game"], ["worker"], ["up"]])
def test_every_command_that_listens_checks_that_first(grail, command):
    done = grail("cluster", *command, "--host", "0.0.0.0", "--brokers", f"127.0.0.1:{free_ports()}")
    assert done.returncode == 2 and "--allow-unauthenticated" in done.stderr


@pytest.mark.parametrize("text", ["\n", "# the token\nsecret", "#\nsecret", "Bearer secret"])
def test_a_token_file_that_is_empty_or_has_other_words_lets_nobody_in(tmp_path, text):
    (tmp_path / "token").write_text(text)
    with pytest.raises(InputError, match="must hold tokens alone"):
        Cluster(grpc={"token_file": tmp_path / "token"}).grpc.tokens()


def test_a_client_says_soon_that_nobody_is_there(grail):
    done = grail("cluster", "status", "--coordinator", address := f"127.0.0.1:{free_ports()}")
    assert done.returncode == 1 and f"Cannot reach the coordinator service at {address}" in done.stderr


def test_the_manual_has_every_setting_and_its_examples_load():
    page = (DOCS / "reference/cluster-settings.md").read_text()
    sections = [Cluster, *(field.annotation for field in Cluster.model_fields.values())]
    names = {
        name
        for one in sections
        if isinstance(one, type) and issubclass(one, Settings)
        for name in one.model_fields
    }
    assert not [name for name in names if not re.search(rf"`\[?{name}\]?`", page)]
    examples = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    assert examples and all(Cluster(**tomllib.loads(text)) for text in examples)
