"""The action service answers as the respondent does in one process. It runs here, with no broker."""

import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from grail import api
from grail.core.answers import Answers, Question
from grail.core.errors import InputError, Unsupported
from grail.core.store import Store
from grail.examples.survey import example_survey
from grail.logs.answers import load_answers
from grail.v1 import action_pb2
from grail.v1.answers_pb2 import AnswerTable, Column
from grail_services.client import Client, answer_situation
from grail_services.monitoring import metrics
from grail_services.rpc.server import serve
from grail_services.settings import Cluster, Models
from grail_services.stages import action
from grail_services.stages.action import ActionService
from grail_services.storage.store import ClusterStore, is_tuned_respondent
from grail_services.wire.answers import answer_tables, read_situations, read_table
from tests.cluster.processes import until
from tools.broker import free_ports

SURVEY = example_survey(people=150)
CELLS = 2**19


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The model, and its respondent on a server that takes small messages."""
    folder = tmp_path_factory.mktemp("served")
    Store(data := folder / "survey").write_together(SURVEY.files(), "answers.csv")
    model, storage = (
        api.train(data, folder / "model", respondent="logit"),
        ClusterStore(str(folder / "store")),
    )
    ids = storage.uploads.add_model(folder / "model"), storage.uploads.add_data(data)
    cluster = Cluster(first_port=free_ports(7), grpc={"max_message_megabytes": 2, "patience_seconds": 0})
    process = SimpleNamespace(cluster=cluster, role="action", stopping=threading.Event())
    process.start = lambda work, awaited=False: awaited and threading.Thread(target=work).start()
    serve(process, "action", ActionService(process, storage), cluster.port("action"), running=1)
    with Client(cluster) as client:
        yield model, client.respondent(*ids)
    process.stopping.set()


def test_the_client_gives_the_respondents_chances_in_the_order_asked(served):
    model, remote = served
    answers = model.respondent.on_scale(load_answers(example_survey(1, 700).data))
    rows = np.random.default_rng(0).permutation(len(answers))[:5000]
    assert len(list(answer_tables(answers, rows, remote.channel.settings.most_cells))) > 1
    expected = model.respondent.probabilities(answers, rows)
    np.testing.assert_allclose(remote.probabilities(answers, rows), expected, atol=1e-6)
    assert remote.describe().family == "logit" and remote.version.startswith("model-")


def test_plain_values_give_the_same_and_what_is_new_is_named(served, caplog):
    model, remote = served
    answers = model.respondent.on_scale(load_answers(SURVEY.data))
    own = answers.table().query("person_id == person_id.iloc[0]")
    [row], others = own.index[own["question"] == "levy"], own[own["question"] != "levy"]
    person, history = answers.people.iloc[0].to_dict(), others.set_index("question")["answer"].to_dict()
    chances = remote.ask("levy", person, history, {"frame": own["frame"][row]})
    expected = model.respondent.probabilities(answers, np.array([row]))[0, : len(chances)]
    assert list(chances.values()) == pytest.approx(expected, abs=1e-6) and not caplog.text
    assert remote.ask("levy", person, conditions={"frame": "toll"}) != chances and "'frame'" in caplog.text


def test_what_the_model_cannot_answer_is_refused(served):
    _, remote = served
    for arguments, message in {
        ("unheard",): "not among the questions",
        (Question("unheard", ("a", "b")),): "has no language in it",
        ("levy", (("age", "old"),)): "is a number",
        ("levy", (), (("bus_use", "Daily"),)): "not among its options",
        ("levy", (), (), (("step", 1),)): "cannot be the name of a condition",
    }.items():
        with pytest.raises(InputError, match=message):
            remote.ask(arguments[0], *map(dict, arguments[1:]))
    with pytest.raises(InputError, match="either situations or a table"):
        remote.channel.call("PredictAnswers", action_pb2.PredictAnswersRequest(model=remote.model))


def test_calls_that_share_a_batch_get_the_chances_notes_and_errors_that_each_gets_alone(served, monkeypatch):
    _, remote = served
    people = load_answers(SURVEY.data).people.iloc[:12].to_dict("records")
    people[3]["area"] = "moon"  # which only its own caller may hear of
    people[4]["age"] = None
    del people[5]["income"]
    histories = [{"voted": "Yes"}, {"voted": "No", "bus_use": "Often"}, {}] * 4
    histories[7] = {"voted": "Perhaps"}
    described = [
        answer_situation(["levy", "listens"][: 1 + place % 2], person, history, {"frame": "fee"})
        for place, (person, history) in enumerate(zip(people, histories, strict=True))
    ]
    described[8] = answer_situation(["levy"], people[8])
    requests = [
        action_pb2.PredictAnswersRequest(model=remote.model, situations=some)
        for some in (*([one] for one in described), described[:2])
    ]
    call, go, sizes = remote.channel._stub.PredictAnswers, threading.Event(), []

    def held_back(situations, *rest):
        go.wait()
        sizes.append(len(situations))
        return read_situations(situations, *rest)

    monkeypatch.setattr(action, "read_situations", held_back)
    calls = [call.future(request) for request in requests]
    until(lambda: metrics.QUEUE_DEPTH.labels("action")._value.get() >= len(calls) - 1, "they wait", 60)
    go.set()
    assert [place for place, one in enumerate(calls) if one.exception()] == [7]
    assert "not among its options" in calls[7].details()
    del calls[7], requests[7]
    assert [place for place, one in enumerate(calls) if one.result().warnings] == [3, 4, 5, 7]
    for request, shared in zip(requests, (one.result() for one in calls), strict=True):
        alone = call(request)
        assert shared.warnings == alone.warnings
        for ours, theirs in zip(shared.answers, alone.answers, strict=True):
            assert (ours.question, ours.options) == (theirs.question, theirs.options)
            assert ours.probabilities == pytest.approx(theirs.probabilities, abs=1e-6)
    assert max(sizes) > 2


def game():
    """Two pairs play two rounds, and one person is asked the same thing twice at once."""
    table = pd.DataFrame(
        {"person_id": [*"aabbccdd", "d"], "question": "move", "answer": [*"CDDDCCD", None, "C"]}
    )
    table = table.assign(group=[*"xxxxyyyy", "y"], round=[1, 2] * 4 + [2], stake=[1.5] * 8 + [np.nan])
    people = pd.DataFrame({"town": ["A", None, "B", "A"]}, pd.Index([*"abcd"], name="person_id"), dtype="str")
    return Answers.of(table, [Question("move", ("C", "D"))], people)


def test_a_table_carries_the_whole_group_and_no_other():
    answers = game()
    rows = np.flatnonzero((answers.keys()["person_id"] == "d") & (answers.rows["round"] == 2))[::-1]
    [(_, table)] = answer_tables(answers, rows, CELLS)
    received, asked = read_table(table, answers.questions, CELLS)
    assert list(received.people.index) == ["c", "d"]
    for ours, theirs in ((asked, rows), (received.seen(asked)[1], answers.seen(rows)[1])):
        sent = answers.table().iloc[theirs].reset_index(drop=True).astype({"round": float})
        pd.testing.assert_frame_equal(received.table().iloc[ours].reset_index(drop=True), sent)


def test_where_answers_have_an_order_each_question_sees_the_whole_history_and_no_other_question():
    questions = [Question(name, ("0", "1")) for name in "pqrs"]
    like = Answers.of(
        pd.DataFrame([{"person_id": "a", "question": "p", "answer": "1", "step": 1}]), questions
    )
    situation = answer_situation(["q", "p"], history={"s": 1, "r": 0})
    answers, rows = read_situations([situation], questions, like, CELLS)
    assert answers.question[rows].tolist() == [1, 0]
    assert answers.question[answers.seen(rows)[1]].tolist() == [3, 2, 3, 2]
    with pytest.raises(InputError, match="only a table"):
        read_situations([situation], questions, game(), CELLS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"asked": [99]}, "Ask about some"),
        ({"rows": [Column(name="extra", numbers=[1])]}, "one length"),
        ({"rows": [Column(name="extra", texts=["a"], codes=[1] * 9)]}, "a code"),
        ({"rows": [Column(name="step", texts=["a"], codes=[0] * 9)]}, "as numbers"),
    ],
)
def test_a_faulty_table_is_refused(change, message):
    answers = game()
    [(_, table)] = answer_tables(answers, np.arange(9), CELLS)
    table.MergeFrom(AnswerTable(**change))
    with pytest.raises(InputError, match=message):
        read_table(table, answers.questions, CELLS)


@pytest.mark.parametrize(
    ("name", "weights", "message"), [("other", "lora", "is on 'other'"), ("base", "all", "--all-weights")]
)
def test_a_tuned_respondent_that_the_clusters_vllm_cannot_take_is_refused(tmp_path, name, weights, message):
    (folder := Store(tmp_path)).write_json("respondent.json", {"family": "language"})
    folder.write_json("language.json", {"name": name, "settings": {"weights": weights}})
    models = Models(action={"name": "base", "backend": "vllm-server", "base_url": "http://127.0.0.1:1/v1"})
    with pytest.raises(Unsupported, match=message):
        is_tuned_respondent(SimpleNamespace(folder=lambda stage: folder), models)
