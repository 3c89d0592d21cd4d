"""Callers who share a service: whose turn it is, and predictions that share a batch."""

import threading
from contextlib import ExitStack
from types import SimpleNamespace

import grpc
import numpy as np
import pytest

from grail import api
from grail.logs.reading import load
from grail.v1.action_pb2 import PredictChoicesRequest
from grail.v1.states_pb2 import Batch, ModelRef
from grail_services import roles
from grail_services.client import situation
from grail_services.rpc.channel import Busy
from grail_services.rpc.queue import CallQueue, give_way
from grail_services.stages.action import ActionService
from grail_services.wire.situations import situations
from tests.cluster.processes import until
from tests.services.in_process import in_process
from tests.worlds import QUICK, save, world

WANTED = SimpleNamespace(is_active=lambda: True)


def calling(queue, caller, answer):
    def call():
        with queue.place(caller, WANTED) as placed:
            queue.reply(placed, answer)

    (thread := threading.Thread(target=call, daemon=True)).start()
    return thread


def test_a_caller_waits_for_one_piece_of_a_flood_and_not_for_its_queue():
    queue, order, go = CallQueue("action", 1, 3, seconds=60), [], threading.Event()

    def long_call():
        for _ in range(3):
            go.wait()
            order.append("flood")
            give_way(WANTED)

    threads = [calling(queue, "flood", long_call) for _ in range(10)]
    until(lambda: len(queue._waiting) == 3 and len(queue._unplaced) == 6, "the flood has every place")
    threads.append(calling(queue, "other", lambda: order.append("other")))
    until(lambda: len(queue._waiting) == 4, "the other has a place too")
    go.set()
    for thread in threads:
        thread.join()
    assert order == ["flood", "other", *["flood"] * 29]


def test_a_flood_leaves_a_turn_for_a_caller_that_was_here():
    queue, go = CallQueue("game", 3, 9), threading.Event()
    calling(queue, "other", lambda: None).join()
    threads = [calling(queue, "flood", go.wait) for _ in range(5)]
    until(lambda: len(queue._waiting) + len(queue._holders) == 5, "the flood has come")
    assert len(queue._holders) == 2
    calling(queue, "other", go.set).join()
    for thread in threads:
        thread.join()


def test_a_call_that_gets_no_place_in_time_is_refused_and_leaves_nothing_behind():
    queue = CallQueue("game", 1, 1, seconds=0.01)
    for _ in range(2):
        with ExitStack() as places:
            for _ in range(2):
                places.enter_context(queue.place("flood", WANTED))
            with pytest.raises(Busy), queue.place("flood", WANTED):
                pass
            places.enter_context(queue.place("other", WANTED))


def test_a_batch_waits_for_the_last_ones_replies_but_not_for_a_caller_that_never_reads(monkeypatch):
    queue, order = CallQueue("action", 2, 2), []

    def ask(call, request):
        return queue.reply_in_batch(call, "key", request, lambda requests: order.extend(requests) or requests)

    def following():
        with queue.place("other", WANTED) as call:
            ask(call, "second")

    with queue.place("slow", WANTED) as call:
        ask(call, "first")
        following()
    assert order == ["first", "second"]
    monkeypatch.setattr("grail_services.rpc.queue.REPLY_SECONDS", 3600)
    with queue.place("slow", WANTED) as call:
        ask(call, "first")
        (thread := threading.Thread(target=following, daemon=True)).start()
        until(lambda: queue._replied._waiters, "the next batch waits", 60)
        order.append("sent")
    thread.join()
    assert order[2:] == ["first", "sent", "second"]


def test_fifty_single_predictions_are_answered_together_as_each_is_alone(tmp_path, monkeypatch):
    data = save(world(people=60).data, tmp_path / "world")
    model = api.train(
        data,
        tmp_path / "model",
        **QUICK | {"refits": 0, "policy": "auto", "auto": {"members": ["logit", "trees"]}},
    )
    choices = load(data).choices()[np.arange(0, 200, 4)]
    people = situations(choices.states, choices.slates)
    people[7] = situation(slate=[{"item_id": "v00", "stance": 9}, *"abcdefghi"], history=["v01"] * 30)
    together, sizes, go = ActionService._predict_together, [], threading.Event()

    def held_back(service, requests):
        go.wait()
        sizes.append(len(requests))
        return together(service, requests)

    monkeypatch.setattr(ActionService, "_predict_together", held_back)
    with in_process(tmp_path / "store", "action") as cluster:
        ids = cluster.coordinator.upload_model(model.store.location), cluster.coordinator.upload_data(data)
        call = cluster.client.channels["action"]._stub.PredictChoices

        def request(person):
            return PredictChoicesRequest(
                model=ModelRef(model=ids[0], data_id=ids[1]), batch=Batch(situations=[person])
            )

        faulty = [situation({"unheard of": 1}, ["v00"]), situation()]
        calls = [call.future(request(person)) for person in (*people[:20], *faulty, *people[20:])]
        depth = roles.metrics.QUEUE_DEPTH.labels("action")
        until(lambda: depth._value.get() >= 36, "most of them wait", 60)
        go.set()
        assert [one.code() for one in calls[20:22]] == [grpc.StatusCode.INVALID_ARGUMENT] * 2
        shared = [one.result().probabilities for one in calls[:20] + calls[22:]]
        assert len(shared) == 50 and max(sizes) > 10
        for person, [found] in zip(people[:12], shared, strict=False):
            assert found.options == pytest.approx(call(request(person)).probabilities[0].options, abs=1e-6)
        in_pieces = cluster.client.policy(*ids).predict(people).probabilities
        assert [one for [row] in shared for one in row.options] == pytest.approx(
            [one for row in in_pieces for one in row.options], abs=1e-6
        )


def test_up_says_which_processes_it_waits_for(capsys, monkeypatch):
    def child(name, polls):
        answers = iter([False] * polls + [True])
        return SimpleNamespace(
            name=name, process=SimpleNamespace(poll=lambda: None), is_ready=answers.__next__
        )

    monkeypatch.setattr(roles, "SILENT_SECONDS", 0)
    children = [child("action", 1), child("game", 3)]
    assert roles._become_ready(children, SimpleNamespace(comes_within=lambda seconds: False))
    said = [(line[:6], line.partition(": ")[2]) for line in capsys.readouterr().out.splitlines()]
    assert said == [("0 of 2", "action, game."), ("1 of 2", "game."), ("1 of 2", "game.")]
