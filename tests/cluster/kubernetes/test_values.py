"""What the values turn into, and what Helm says of wrong ones."""

import json
import re
import subprocess
import tomllib

import pytest

from grail.jobs.config import Config
from grail.policies.registry import POLICIES
from grail_services.layout import ROLES, SERVICES
from grail_services.settings import Cluster
from tests.cluster.kubernetes.chart import (
    A100,
    CHART,
    COMPONENT,
    CPU,
    EXTERNAL,
    IDLE,
    PROGRAMS,
    ROOT,
    SCALED,
    SHIPPED,
    VARIANTS,
    containers,
    flags,
    render,
    selects,
    template,
)
from tests.cluster.kubernetes.network import End, allows

every_variant = pytest.mark.parametrize("files", VARIANTS.values(), ids=VARIANTS)
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
GPU = "nvidia.com/gpu"
ON_KAFKA = {*ROLES} - {"persona", "game"}


def variables(container):
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in container["env"]}


def volumes(pod):
    return {volume["name"]: volume for volume in pod["spec"]["volumes"]}


@pytest.mark.parametrize("files", SHIPPED.values(), ids=SHIPPED)
def test_helm_lint_passes(files):
    command = [PROGRAMS / "helm", "lint", "--strict", CHART, *flags(files)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(("files", "target"), [(CPU, "cpu"), (A100, "cuda")])
def test_a_shipped_file_gives_every_stage_and_one_training_job_with_pinned_images(files, target):
    release = render(files)
    for name in (*SERVICES, "worker", "learner"):
        [container, *_] = release.one("Deployment", f"grail-{name}")["spec"]["template"]["spec"]["containers"]
        assert container["image"] == f"registry.example/grail:{VERSION}-cpu"
    [job] = release.all("Job")
    assert job["metadata"]["name"].startswith("grail-train-")
    assert containers(release.pod("train"))[0]["image"] == f"registry.example/grail:{VERSION}-{target}"
    for pod in release.pods:
        assert all(each["image"].partition(":")[2].lstrip("v")[0].isdigit() for each in containers(pod))


@every_variant
def test_the_settings_are_valid_and_lead_to_ports_that_exist(files):
    release = render(files)
    settings = release.settings()
    assert settings.grpc.token_file and not settings.allow_unauthenticated and settings.kafka.sasl_mechanism
    for service in SERVICES:
        host, port = settings.addresses[service].split(":")
        container = containers(release.behind(host))[0]
        assert container["args"][:3] == ["cluster", "serve", service]
        assert {"name": "grpc", "containerPort": int(port)} in container["ports"]


@every_variant
def test_a_pod_holds_the_files_and_keys_that_its_settings_name(files):
    release = render(files)
    settings = release.settings()

    def mounted(component):
        sources = volumes(release.pod(component))["secrets"]["projected"]["sources"]
        return {f"/etc/grail/secrets/{item['path']}" for each in sources for item in each["secret"]["items"]}

    def named(*sections):
        return {str(path) for each in sections for key, path in each if key.endswith("_file") and path}

    assert mounted("worker") == mounted("coordinator") == named(settings.grpc, settings.kafka)
    assert mounted("game") == mounted("check") == named(settings.grpc)
    for role, component in (("action", "action"), ("persona", "persona"), ("critic", "game")):
        if (model := getattr(settings.models, role)) and model.api_key_env:
            assert "secretKeyRef" in variables(containers(release.pod(component))[0])[model.api_key_env]


def test_the_pods_that_open_models_share_the_key_to_their_people_unless_given_their_own():
    release = render(CPU, "learner.env[0].name=GRAIL_KEY_FILE", "learner.env[0].value=/own")
    keys = {
        pod["metadata"]["labels"][COMPONENT]: variables(containers(pod)[0]).get("GRAIL_KEY")
        for pod in release.pods
    }
    shared = {"secretKeyRef": {"name": "grail-people-key", "key": "people-key", "optional": False}}
    assert {name for name, key in keys.items() if key == shared} == ON_KAFKA - {"learner"} | {"train"}
    assert release.one("Secret", "grail-people-key")["metadata"]["annotations"] == {
        "helm.sh/resource-policy": "keep"
    }


def test_the_schema_offers_the_policies_and_settings_that_exist():
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert set(schema["definitions"]["job"]["properties"]["policy"]["enum"]) <= {"", *POLICIES}
    for section, offered in schema["properties"]["settings"]["properties"].items():
        assert offered["properties"].keys() <= Cluster.model_fields[section].annotation.model_fields.keys()


@every_variant
def test_every_container_has_requests_and_every_server_probes_and_a_budget(files):
    release = render(files)
    assert all(
        {"cpu", "memory", "ephemeral-storage"} <= each["resources"]["requests"].keys()
        for pod in release.pods
        for each in containers(pod)
    )
    for workload in release.all("Deployment", "StatefulSet"):
        pod = workload["spec"]["template"]
        for container in pod["spec"]["containers"]:
            assert {"startupProbe", "livenessProbe", "readinessProbe"} <= container.keys()
        if workload["kind"] == "Deployment":
            # Or `helm --wait` would give up on a pod that is still within its rights.
            assert workload["spec"]["progressDeadlineSeconds"] > release.settings().kafka.connect_seconds
            budget = release.one("PodDisruptionBudget", workload["metadata"]["name"])
            assert selects(budget["spec"]["selector"], pod["metadata"]["labels"])


def test_only_gpu_pods_go_to_gpu_nodes_and_they_need_no_spare_gpu():
    release, held = render(A100), {}
    for workload, pod in zip(release.workloads, release.pods, strict=True):
        spec = pod["spec"]
        gpus = sum(each["resources"]["limits"].get(GPU, 0) for each in spec["containers"])
        assert bool(gpus) == (spec.get("nodeSelector") == {"grail/pool": "a100"})
        assert bool(gpus) == any(each["key"] == GPU for each in spec.get("tolerations", []))
        if gpus:
            held[pod["metadata"]["labels"][COMPONENT]] = gpus
            assert volumes(pod)["shared-memory"]["emptyDir"]["medium"] == "Memory"
            assert workload["kind"] == "Job" or workload["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == 0
    assert held == {"action": 1, "vllm-persona": 2, "vllm-critic": 1, "train": 1}
    assert "--tensor-parallel-size=2" in containers(release.pod("vllm-persona"))[0]["args"]


def test_the_action_service_and_its_vllm_share_a_model_a_key_and_the_adapters():
    release = render(A100)
    models, (action, vllm) = release.settings().models, release.pod("action")["spec"]["containers"]
    assert vllm["args"][0] == models.action.name
    assert variables(action)[models.action.api_key_env] == variables(vllm)["VLLM_API_KEY"]
    for container in (action, vllm):
        paths = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
        assert paths["adapters"] == str(models.adapter_folder)


@pytest.mark.parametrize(("files", "action"), [(A100, "action"), (IDLE, "vllm-action")])
def test_each_vllm_server_loads_the_commit_that_the_cluster_pinned(files, action):
    release = render(files, "models.critic.env[0].name=HF_ENDPOINT", "models.critic.env[0].value=mirror")
    for role, component in (("action", action), ("persona", "vllm-persona"), ("critic", "vllm-critic")):
        pod, name = release.pod(component), getattr(release.settings().models, role).name
        pin, vllm = pod["spec"]["initContainers"][-1], pod["spec"]["containers"][-1]
        file = vllm["args"][vllm["args"].index("--config") + 1]
        assert pin["args"] == ["cluster", "pin", name, "--vllm-config", file] and file.startswith("/tmp/")
        ours, its = ({one["name"]: one["mountPath"] for one in each["volumeMounts"]} for each in (pin, vllm))
        assert ours["tmp"] == its["tmp"] == "/tmp" and ours.keys() <= volumes(pod).keys()
        assert "secrets" in ours.keys() - its.keys()
        assert variables(pin).get("HF_ENDPOINT") == variables(vllm).get("HF_ENDPOINT")
        assert allows(release, End.of(pod), End.of(release.pod("coordinator")), 7450)


def test_a_folder_or_a_given_revision_is_served_without_a_pin():
    settings = "models.action.extraArgs={--revision,abc}", "models.critic.extraArgs={--revision=abc}"
    release = render(A100, *settings, "models.persona.name=/var/cache/models/own")
    for pod in map(release.pod, ("action", "vllm-persona", "vllm-critic")):
        assert not any({"pin", "--config"} & {*each["args"]} for each in containers(pod))
        assert not allows(release, End.of(pod), End.of(release.pod("coordinator")), 7450)


def test_training_jobs_get_valid_configs_and_a_process_for_each_gpu():
    release, configs = render(SCALED), {}
    for job in release.all("Job"):
        name, pod = job["metadata"]["labels"]["grail/training"], job["spec"]["template"]
        given = dict(each[2:].split("=") for each in containers(pod)[0]["args"][3:])
        text = release.one("ConfigMap", volumes(pod)["config"]["configMap"]["name"])["data"]["train.toml"]
        configs[name] = Config.layered(tomllib.loads(text), policy=given.get("policy"), model=given["model"])
        assert given["seed"] == ("20000000" if name == "exact" else "0")
        assert given.get("max-staleness") == ("0" if name == "reasoning" else None)
        assert any(each["name"] == "example" for each in containers(pod)) == (name != "exact")
    assert {name: config.policy for name, config in configs.items()} == {
        "example": "grail",
        "exact": "grail",
        "reasoning": "reasoning",
    }
    exact = configs["exact"].training
    assert (exact.processes, exact.steps, exact.learning_rate) == (4, 1_000_000, 1e-5)
    assert (configs["reasoning"].reasoning.processes, configs["example"].training.processes) == (2, 1)
    assert release.settings().models.allowed == (configs["exact"].model,)


def test_the_guides_training_jobs_render(tmp_path):
    guide = (ROOT / "docs/how-to/deploy-on-kubernetes.md").read_text()
    [example, *_] = re.findall(r"```yaml\n(.*?)```", guide, re.DOTALL)
    (tmp_path / "values.yaml").write_text(example.replace("data-ID", "data-0123abcd"))
    jobs = render((*A100, tmp_path / "values.yaml")).all("Job")
    assert {job["metadata"]["labels"]["grail/training"] for job in jobs} == {"clicks", "thoughts"}


@pytest.mark.parametrize("setting", ["example.enabled=false", "example=null"])
def test_a_training_job_can_be_left_out(setting):
    assert render(CPU, f"training.jobs.{setting}").all("Job") == []


def test_only_the_trial_serves_synthetic_people_by_default():
    def deployed(files):
        words = [word for pod in render(files).pods for word in containers(pod)[0]["args"]]
        return [word.removeprefix("--deploy-as=") for word in words if word.startswith("--deploy-as=")]

    assert (deployed(CPU), deployed(A100)) == (["default"], ["example"])


def replaced(files, setting):
    """The components whose pods an upgrade would replace."""
    before, after = render(files), render(files, setting)
    return {pod["metadata"]["labels"][COMPONENT] for pod in before.pods if pod not in after.pods} - {"check"}


@pytest.mark.parametrize(
    ("files", "setting", "components"),
    [
        (A100, "worker.replicas=3,kafka.partitions=96,settings.kafka.connect_seconds=5", set()),
        (A100, "settings.jobs.max_staleness=2,settings.jobs.max_upload_megabytes=9", {"coordinator"}),
        (A100, "settings.jobs.attempts=5", {"coordinator", "discriminator", "worker", "learner"}),
        (A100, "settings.grpc.queue=3,auth.namedTokensSecret=callers", {*SERVICES}),
        (A100, "settings.retention.jobs_days=30,settings.jobs.max_tokens=5000000", {"coordinator"}),
        (A100, "models.critic.concurrency=3", {"persona", "game"}),
        (A100, "models.critic.name=other", {"persona", "game", "vllm-critic", "coordinator", "learner"}),
        (
            A100,
            "training.jobs.new.model=other,training.jobs.new.policy=reasoning",
            {"coordinator", "learner"},
        ),
        (A100, "training.jobs.example.config.refits=1", {"train"}),
        (CPU, "models.allowed={other}", ON_KAFKA),
        (CPU, "settings.grpc.grace_seconds=5", {*ROLES}),
        (CPU, "kafka.prefix=other", {*ON_KAFKA, "train"}),
        (CPU, "auth.tls.existingSecret=tls", {*ROLES, "train"}),
    ],
)
def test_a_change_replaces_only_the_pods_that_it_concerns(files, setting, components):
    assert replaced(files, setting) == components


def test_the_chown_job_holds_every_shared_claim_and_is_the_only_pod_that_is_not_restricted():
    settings = "modelCache.type=claim", "sharedVolumes.groups={0,4242}"
    release = render(IDLE, *settings, "sharedVolumes.chown=true")
    chown = release.pod("chown")
    assert [pod for pod in release.pods if pod != chown] == render(IDLE, *settings).pods

    def claims(*pods):
        mounted = (each.get("persistentVolumeClaim") for pod in pods for each in volumes(pod).values())
        return {each["claimName"] for each in mounted if each}

    assert claims(chown) == claims(*release.pods) == {"grail-store", "grail-model-cache", "adapters"}
    for pod in release.pods:
        assert pod == chown or pod["spec"]["securityContext"]["supplementalGroups"] == [0, 4242]


@pytest.mark.parametrize("one_node", [False, True])
def test_no_read_write_once_claim_is_shared_between_nodes(one_node):
    release = render(CPU, f"store.claim.singleNode={json.dumps(one_node)}", "modelCache.type=claim")
    modes = {}
    for claim in release.all("PersistentVolumeClaim"):
        name, [mode] = claim["metadata"]["name"], claim["spec"]["accessModes"]
        modes[name] = mode
        source = {"claimName": name}
        users = [
            pod
            for pod in release.pods
            if any(each.get("persistentVolumeClaim") == source for each in volumes(pod).values())
        ]
        if mode == "ReadWriteOnce" and users != [release.pod("kafka")]:
            for pod in users:
                [term] = pod["spec"]["affinity"]["podAffinity"][
                    "requiredDuringSchedulingIgnoredDuringExecution"
                ]
                assert term["topologyKey"] == "kubernetes.io/hostname"
                chosen = [
                    each
                    for each in release.pods
                    if selects(term["labelSelector"], each["metadata"]["labels"])
                ]
                assert chosen == users
    assert modes["grail-store"] == ("ReadWriteOnce" if one_node else "ReadWriteMany")
    assert modes["grail-model-cache"] == "ReadWriteMany"


def test_with_everything_external_the_chart_runs_grail_alone():
    release = render(EXTERNAL)
    assert not release.all("PersistentVolumeClaim", "StatefulSet", "Kafka")
    assert {each["command"][0] for pod in release.pods for each in pod["spec"]["containers"]} == {"grail"}
    settings, worker = release.settings(), variables(containers(release.pod("worker"))[0])
    assert (settings.store, settings.grpc.concurrency, settings.jobs.max_staleness) == (
        "s3://results/grail",
        8,
        0,
    )
    assert worker["AWS_ENDPOINT_URL"] == "http://s3.example:9000"
    assert worker["AWS_SECRET_ACCESS_KEY"]["secretKeyRef"]["name"] == "s3"
    assert "AWS_SECRET_ACCESS_KEY" not in variables(containers(release.pod("game"))[0])


def test_without_an_image_helm_says_how_to_build_one():
    result = template()
    assert result.returncode and "image.repository is required" in result.stderr
    assert "make image IMAGE=" in result.stderr


@pytest.mark.parametrize(
    ("files", "setting", "message"),
    [
        (CPU, "workers.replicas=2", "additional properties 'workers' not allowed"),
        (CPU, "worker.replicas=many", "at '/worker/replicas': got string, want integer"),
        (CPU, "coordinator.replicas=2", "at '/coordinator': additional properties 'replicas'"),
        (CPU, "kafka.type=bitnami", "must be one of 'trial', 'strimzi', 'external'"),
        (CPU, "store.claim.size=20GB", "at '/store/claim/size'"),
        (CPU, "settings.grpc.queues=3", "at '/settings/grpc': additional properties 'queues'"),
        (CPU, "models.action.type=transformers", "must be one of 'none', 'vllm', 'external'"),
        (CPU, "training.jobs.My_Job.seed=1", "invalid propertyName 'My_Job'"),
        (CPU, "training.jobs.example.data=./logs", "at '/training/jobs/example/data'"),
        (CPU, "training.jobs.example.deployAs=My Model", "at '/training/jobs/example/deployAs'"),
        (CPU, "image.repository=host:5000/grail:1", "Put that in image.tag"),
        (CPU, "auth.tls.mutual=true", "needs auth.tls.existingSecret"),
        (CPU, "store.type=s3", "needs store.s3.bucket"),
        (CPU, "store.s3.bucket=results", "no effect without store.type=s3"),
        (CPU, "kafka.type=external", "needs kafka.external.brokers"),
        (EXTERNAL, "kafka.type=trial", "no effect without kafka.type=external"),
        (EXTERNAL, "kafka.external.sasl.username=", "needs all of mechanism, username and existingSecret"),
        (EXTERNAL, "kafka.external.tls.enabled=false", "Certificates have no effect"),
        (EXTERNAL, "models.critic.baseUrl=", "models.critic.type=external needs a baseUrl"),
        (EXTERNAL, "models.critic.type=vllm", "models.critic.baseUrl has no effect"),
        (EXTERNAL, "models.action.adapterClaim=", "Name that in models.action.adapterClaim"),
        (EXTERNAL, "worker.autoscaling.minReplicas=13", "minReplicas is above maxReplicas"),
        (CPU, "worker.replicas=13", "Of 13 workers, only 12 could be busy"),
        (SCALED, "monitoring.serviceMonitor=false", "reads vLLM's queue from Prometheus"),
        (SCALED, "models.critic.autoscaling.minReplicas=5", "critic.autoscaling.minReplicas is above"),
        (EXTERNAL, "worker.autoscaling.minReplicas=0", "Only models scale to zero"),
        (IDLE, "models.action.autoscaling.maxReplicas=2", "Set its maxReplicas to 1"),
        (IDLE, "models.action.adapterClaim=", "claim for its adapters"),
        (SCALED, "modelCache.type=emptyDir,sharedVolumes.chown=true", "chown has no effect"),
        (CPU, "training.jobs.example.gpus=1", "training.jobs.example needs a model"),
        (CPU, "training.jobs.example.config.policy=grpo", "put policy beside config"),
        (A100, "training.jobs.example.policy=logit", "logit uses no language model"),
        (A100, "training.jobs.example.policy=reasoning", "which the action service cannot run"),
        (A100, "models.action.name=other", "needs the action service to run Qwen/"),
        (A100, "training.jobs.example.config.language.weights=all", "Drop deployAs"),
        (A100, "training.jobs.example.config.language.lora_rank=32", "above models.action.maxLoraRank"),
    ],
)
def test_a_wrong_value_gets_a_clear_message(files, setting, message):
    result = template(*flags(files, setting))
    assert result.returncode and message in result.stderr
