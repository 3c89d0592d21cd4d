"""Models that scale to zero. KEDA is not here, so Prometheus itself evaluates what KEDA would ask it."""

import subprocess
from urllib.parse import urlsplit

import pytest
import yaml

from grail.core.errors import Unavailable
from grail_services.settings import Models
from grail_services.stages.adapters import Vllm
from grail_services.stages.language import LanguageModels
from tests.cluster.kubernetes.chart import COMPONENT, IDLE, ROOT, containers, render
from tests.cluster.kubernetes.network import End, allows
from tests.lm.doubles import BASE
from tools.broker import free_ports

USERS = {"action": "action", "persona": "persona", "critic": "game"}
STILL, RISING = "7x20", "7+1x20"


def test_every_gpu_is_held_by_a_job_or_by_a_server_that_can_go():
    release = render(IDLE)
    scaled = {each["spec"]["scaleTargetRef"]["name"]: each["spec"] for each in release.all("ScaledObject")}
    holders = {
        each["metadata"]["name"]
        for each in release.all("Deployment")
        if any("nvidia.com/gpu" in one["resources"]["limits"] for one in containers(each["spec"]["template"]))
    }
    assert holders == {f"grail-vllm-{role}" for role in USERS} == scaled.keys()
    assert {spec["minReplicaCount"] for spec in scaled.values()} == {0}


def test_the_guide_gives_these_values():
    guide = (ROOT / "docs/how-to/deploy-on-kubernetes.md").read_text()
    assert IDLE[-1].read_text().partition("\n")[2] in guide


def test_the_action_service_reaches_its_server_and_shares_the_adapters_with_it():
    release = render(IDLE)
    url = urlsplit(release.settings().models.action.base_url)
    server = release.behind(url.hostname)
    callers = [pod for pod in release.pods if allows(release, End.of(pod), End.of(server), url.port)]
    assert [pod["metadata"]["labels"][COMPONENT] for pod in callers] == ["action"]
    for pod in (server, *callers):
        assert {"name": "adapters", "persistentVolumeClaim": {"claimName": "adapters"}} in pod["spec"][
            "volumes"
        ]


@pytest.mark.parametrize("role", USERS)
def test_a_server_is_wanted_while_it_is_used_or_missed(role, tmp_path):
    query = render(IDLE).one("ScaledObject", f"grail-vllm-{role}")["spec"]["triggers"][-1]["metadata"][
        "query"
    ]
    tokens = f'vllm:prompt_tokens_total{{namespace="grail",service="grail-vllm-{role}"}}'

    def calls(code, service=USERS[role], namespace="grail"):
        return f'grail_requests_total{{namespace="{namespace}",service="{service}",code="{code}"}}'

    cases = [
        ({}, 0),
        ({calls("UNAVAILABLE"): RISING}, 1),
        ({calls("UNAVAILABLE"): STILL, tokens: RISING}, 1),
        ({calls("UNAVAILABLE"): STILL, tokens: STILL, calls("OK"): RISING}, 0),
        ({calls("UNAVAILABLE", "retrieval"): RISING, calls("UNAVAILABLE", namespace="other"): RISING}, 0),
    ]
    tests = [
        {
            "interval": "30s",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "10m", "exp_samples": [{"value": wanted}]}],
        }
        for series, wanted in cases
    ]
    (tmp_path / "cases.yaml").write_text(yaml.safe_dump({"tests": tests}))
    result = subprocess.run(
        ["promtool", "test", "rules", tmp_path / "cases.yaml"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_services_start_without_their_servers_and_then_miss_them():
    absent = {
        "name": BASE,
        "backend": "vllm-server",
        "base_url": f"http://127.0.0.1:{free_ports()}/v1",
        "retries": 0,
    }
    models = Models.parse(dict.fromkeys(USERS, absent), "models")
    language, action = LanguageModels(models), Vllm(models)
    with pytest.raises(Unavailable):
        language.describe(with_critic=True)
    with pytest.raises(Unavailable):
        action.base.score(["a"], [["b", "c"]])
