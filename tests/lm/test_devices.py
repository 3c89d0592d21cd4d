"""What needs a GPU is checked here against made-up cards."""

import subprocess
import sysconfig

import pytest
import torch

from grail.core.errors import GrailError, InputError
from grail.lm import devices, network
from grail.lm.backends import side_by_side
from grail.lm.local import TransformersModel
from grail.lm.network import count_parameters
from grail.lm.settings import ModelSettings
from tests.lm.architectures import published

SIZES = {"small": 1e9, "medium": 7e9, "large": 70e9}


@pytest.fixture
def cards(monkeypatch):
    """Sets the free gigabytes of each card of 80."""

    def install(*free):
        monkeypatch.setattr(network, "count_parameters", SIZES.get)
        monkeypatch.setattr(network, "_card_bytes", lambda: 80e9)
        monkeypatch.setattr(network, "choose_device", lambda: torch.device("cuda"))
        monkeypatch.setattr(network, "choose_dtype", lambda *_: torch.bfloat16)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(free))
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda card: (free[card] * 1e9, 80e9))

    return install


@pytest.mark.parametrize(
    ("name", "free", "expected"),
    [("medium", [80, 80], {"": 0}), ("medium", [9, 80], {"": 1}), ("large", [80, 80, 80], "auto")],
)
def test_a_model_goes_on_a_card_with_room_or_else_on_all(cards, name, free, expected):
    cards(*free)
    assert network.device_map(ModelSettings(name=name)) == expected


@pytest.mark.parametrize("backend", ["transformers", "vllm"])
def test_vllm_leaves_the_critic_room(cards, backend):
    cards(80)
    main = ModelSettings(name="medium", backend="vllm")
    model, critic = side_by_side(main, ModelSettings(name="medium", backend=backend))
    taken = model.engine[network.UTILIZATION]
    assert 14 < (0.9 - taken) * 80 < 20
    assert backend != "vllm" or taken + critic.engine[network.UTILIZATION] == pytest.approx(0.9, abs=0.002)
    with pytest.raises(InputError, match="leaves none for the model"):
        side_by_side(main, ModelSettings(name="large", backend=backend))


def test_a_share_that_the_user_set_stands(cards):
    cards(80)
    main = ModelSettings(name="medium", backend="vllm", engine={network.UTILIZATION: 0.5})
    assert side_by_side(main, ModelSettings(name="small"))[0] == main


def test_a_model_is_sized_without_its_weights():
    folder, whole = published("mistral3")
    assert count_parameters(folder) == whole.num_parameters()


def test_running_out_of_memory_says_what_to_do():
    model = TransformersModel(published("gemma2")[0], "cpu", "float32", frozen=True)
    model.network.get_input_embeddings().register_forward_hook(
        lambda *_: torch.empty(2**60, dtype=torch.int8)
    )
    with pytest.raises(GrailError, match=r"ran out of memory\. Use a smaller model"):
        model.score(["I give $" * 20], [["1"]])


def test_missing_headers_are_named_with_their_package(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", "gcc")
    monkeypatch.setitem(sysconfig.get_config_vars(), "INCLUDEPY", str(tmp_path))
    assert not devices.can_compile.__wrapped__(torch.device("cuda"))
    with (
        pytest.raises(GrailError, match=r"Python.h is missing. Install python3\.\d+-dev"),
        devices.explaining_failures(),
    ):
        raise subprocess.CalledProcessError(1, ["gcc", "-I/site-packages/triton/backends/nvidia/include"])
    with pytest.raises(KeyError), devices.explaining_failures():
        raise KeyError("another fault")
