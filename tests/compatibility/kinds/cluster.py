"""A cluster's store in the middle of a training job, and a record of each kind from Kafka.

The deployed model is the one in stored/1, which is uploaded again, so that it is not stored twice.
"""

import base64
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest import mock

import pandas as pd
from google.protobuf.json_format import MessageToDict

from grail.core import weights
from grail.examples.survey import example_survey
from grail.jobs.train import TrainingSpec
from grail.lm.usage import Usage
from grail.logs.dataset import load_dataset
from grail.training.gail import Batch, PolicyOutputs
from grail.training.settings import Training
from grail.v1 import events_pb2 as events
from grail.v1.coordinator_pb2 import JOB_STATE_RUNNING, Job
from grail_services.bus import topics
from grail_services.bus.producer import Producer, parse
from grail_services.jobs.resources import ClusterResources, Connections
from grail_services.settings import Cluster
from grail_services.stages.action import ActorLoader
from grail_services.storage.deployments import Deployment
from grail_services.storage.ids import DATA, make_id
from grail_services.storage.store import ClusterStore
from grail_services.training.consumers import RewardConsumer
from grail_services.training.transport import Exchange, pack_batch, pack_outputs, read_batch, read_rewards
from tests.cheap_models import fit_cheap_policy, priced_world
from tests.compatibility.store import STORED
from tests.worlds import save

JOB = make_id("job", b"training")
MESSAGES = {
    topics.TRAININGS: events.Unit,
    topics.POLICIES: events.PolicyAnnouncement,
    topics.ROLLOUTS: events.RolloutBatch,
    topics.DEAD_LETTERS: events.DeadLetter,
    topics.SCORED: events.Signal,
}


def write():
    storage, settings = ClusterStore("store"), Cluster()
    with mock.patch.multiple(
        "grail_services.bus.producer", KafkaProducer=mock.DEFAULT, create_topics=mock.DEFAULT
    ) as kafka:
        producer = Producer(settings.kafka)
    with TemporaryDirectory() as scratch:
        data_id = storage.uploads.add_data(save(priced_world(1, people=3), Path(scratch, "log")))
        storage.uploads.add_data(save(example_survey(1, 1).data, Path(scratch, "survey")))
        pool = save({"pool": pd.DataFrame({"party": ["Democrat", "Republican"]})}, Path(scratch, "pools"))
        storage.uploads.add_file(pool)
        storage.uploads.add_folder(pool)
    model_id = storage.uploads.add_model(STORED / "1/run/model")
    storage.deployments.deploy("default", Deployment(model_id, data_id), producer, "operator")
    storage.uploads.store.remove(model_id)
    storage.pins.pin("maker/model", "0123456789" * 4)
    _begin_training(Connections(settings, storage, producer, None), data_id)

    steps = [events.RolloutStep(slate=["a", "b"], item_id="b", position=2, probability=0.25)]
    rollouts = [events.Rollout(person_id="p", steps=steps, outcome=0.5)]
    producer.send(topics.ROLLOUTS, [("b", events.RolloutBatch(batch_id="b", job_id=JOB, rollouts=rollouts))])
    producer.send(topics.TRAININGS, [(JOB, events.Unit(job_id=JOB, attempt=1, name="learn"))])
    producer.dead_letter(SimpleNamespace(topic="units", partition=1, offset=2), "failed", "It broke.", JOB, 1)
    records = {
        topic.rpartition(".")[2]: {
            "headers": {name: text.decode() for name, text in headers},
            "value": base64.b64encode(value).decode(),
        }
        for (topic, value, _, headers, _), _ in kafka["KafkaProducer"].return_value.send.call_args_list
    }
    Path("kafka.json").write_text(json.dumps(records, indent=1))


def answers(folder):
    storage, messages = ClusterStore(str(folder / "store")), _messages(folder / "kafka.json")
    connections, deployed = (
        Connections(Cluster(), storage, None, None),
        storage.deployments.resolve("default"),
    )
    storage.uploads.add_model(STORED / "1/run/model")
    dataset, tables = load_dataset(storage.uploads.folder(deployed.data_id, DATA)), {}
    choices, loader = dataset.choices(), ActorLoader(connections.cluster.models, storage)
    for name, model in {"deployed": "default", "in-training": JOB}.items():
        policy = loader.load(storage.deployments.resolve(model).version).policy(None)
        tables[name] = pd.DataFrame(policy.probabilities(choices.states, choices.slates))
    tables["rewards"] = pd.DataFrame(_reward(connections, messages.pop(topics.SCORED.suffix)).logged)
    tables |= {"people": dataset.people.reset_index(), "actions": dataset.actions}
    for path in Path(folder, "store/inputs").glob("data-*/answers-rows.parquet"):
        tables["answers"] = load_dataset(storage.uploads.store / path.parent.name).answers.rows
    for path in Path(folder, "store/inputs").glob("file-*"):
        fetched = storage.uploads.fetch(path.name, folder / "fetched")
        tables[fetched.name.partition(".")[0]] = pd.read_csv(next(fetched.glob("*"), fetched))

    status, spec = storage.jobs.status(JOB), connections.training_spec(JOB)
    records = {"status": status, **messages}
    records |= {f"deployment_{entry.number}": entry for entry in storage.deployments.history("default")}
    records |= {f"pin_{pin.model}": pin for pin in storage.pins.all()}
    facts = {name: MessageToDict(one, preserving_proto_field_name=True) for name, one in records.items()}
    facts["spec"] = {"data_id": spec.data_id, "policy": spec.config.policy, "seed": spec.seed}
    facts["usage"] = vars(storage.jobs.ledger(status).total())
    return tables | {"records": pd.json_normalize(facts)}


def _begin_training(connections, data_id):
    """Step 0 has been rewarded, and step 1 is on its way to the discriminator."""
    storage, resources = connections.storage, ClusterResources(connections)
    config = {"policy": "grail", "retrieval": {"embedding_model": None}}
    spec = TrainingSpec.from_request({"data_id": data_id, "config": config, "seed": 5}, resources)
    status = Job(job_id=JOB, kind="training", state=JOB_STATE_RUNNING, attempt=1, done=1, total=300)
    storage.jobs.write_spec(JOB, "training", spec.model_dump(mode="json"))
    storage.jobs.write_status(status)
    storage.jobs.ledger(status).add(Usage(tokens=120, cost=0.25))

    dataset, policy = resources.dataset(data_id), fit_cheap_policy("supervised", priced_world())
    exchange = Exchange(JOB, 1, spec, dataset.tables, storage, connections.producer)
    transport = exchange.open_transport(policy, policy.encoder.encoding, Training())
    transport.publish(1, {name: array * 0.5 for name, array in weights.get_weights(policy.network).items()})
    choices = dataset.choices()
    outputs = pack_outputs(PolicyOutputs(policy.probabilities(choices.states, choices.slates)))
    first, second = (
        events.Signal(
            job_id=JOB, attempt=1, step=step, task=pack_batch(Batch(step, choices, 1.0)), collected=outputs
        )
        for step in (0, 1)
    )
    _reward(connections, first)
    connections.producer.send(topics.SCORED, [(JOB, second)])


def _reward(connections, message):
    """What a discriminator service that has just started makes of a step."""
    consumer = RewardConsumer(None, connections)
    job = consumer._job(JOB)
    consumer._add_to(message, read_batch(message, job.tables), job)
    return read_rewards(message)


def _messages(path):
    records, messages = json.loads(path.read_text()), {}
    for topic, kind in MESSAGES.items():
        headers = [(name, text.encode()) for name, text in records[topic.suffix]["headers"].items()]
        record = SimpleNamespace(headers=headers, value=base64.b64decode(records[topic.suffix]["value"]))
        messages[topic.suffix] = parse(record, kind, topic)
    return messages
