from grail.v1 import states_pb2 as _states_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Question(_message.Message):
    __slots__ = ("name", "options", "values", "edges", "text", "study", "undeclared")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    EDGES_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    STUDY_FIELD_NUMBER: _ClassVar[int]
    UNDECLARED_FIELD_NUMBER: _ClassVar[int]
    name: str
    options: _containers.RepeatedScalarFieldContainer[str]
    values: _containers.RepeatedScalarFieldContainer[float]
    edges: _containers.RepeatedScalarFieldContainer[float]
    text: str
    study: str
    undeclared: bool
    def __init__(self, name: _Optional[str] = ..., options: _Optional[_Iterable[str]] = ..., values: _Optional[_Iterable[float]] = ..., edges: _Optional[_Iterable[float]] = ..., text: _Optional[str] = ..., study: _Optional[str] = ..., undeclared: _Optional[bool] = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("question", "answer", "conditions")
    QUESTION_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    CONDITIONS_FIELD_NUMBER: _ClassVar[int]
    question: str
    answer: str
    conditions: _containers.RepeatedCompositeFieldContainer[_states_pb2.Attribute]
    def __init__(self, question: _Optional[str] = ..., answer: _Optional[str] = ..., conditions: _Optional[_Iterable[_Union[_states_pb2.Attribute, _Mapping]]] = ...) -> None: ...

class AnswerSituation(_message.Message):
    __slots__ = ("person", "history", "asked")
    PERSON_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    ASKED_FIELD_NUMBER: _ClassVar[int]
    person: _containers.RepeatedCompositeFieldContainer[_states_pb2.Attribute]
    history: _containers.RepeatedCompositeFieldContainer[Answer]
    asked: _containers.RepeatedCompositeFieldContainer[Answer]
    def __init__(self, person: _Optional[_Iterable[_Union[_states_pb2.Attribute, _Mapping]]] = ..., history: _Optional[_Iterable[_Union[Answer, _Mapping]]] = ..., asked: _Optional[_Iterable[_Union[Answer, _Mapping]]] = ...) -> None: ...

class Column(_message.Message):
    __slots__ = ("name", "numbers", "texts", "codes")
    NAME_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    CODES_FIELD_NUMBER: _ClassVar[int]
    name: str
    numbers: _containers.RepeatedScalarFieldContainer[float]
    texts: _containers.RepeatedScalarFieldContainer[str]
    codes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[str] = ..., numbers: _Optional[_Iterable[float]] = ..., texts: _Optional[_Iterable[str]] = ..., codes: _Optional[_Iterable[int]] = ...) -> None: ...

class AnswerTable(_message.Message):
    __slots__ = ("rows", "people", "asked")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    PEOPLE_FIELD_NUMBER: _ClassVar[int]
    ASKED_FIELD_NUMBER: _ClassVar[int]
    rows: _containers.RepeatedCompositeFieldContainer[Column]
    people: _containers.RepeatedCompositeFieldContainer[Column]
    asked: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, rows: _Optional[_Iterable[_Union[Column, _Mapping]]] = ..., people: _Optional[_Iterable[_Union[Column, _Mapping]]] = ..., asked: _Optional[_Iterable[int]] = ...) -> None: ...

class AnswerDistribution(_message.Message):
    __slots__ = ("question", "options", "probabilities")
    QUESTION_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    question: str
    options: _containers.RepeatedScalarFieldContainer[str]
    probabilities: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, question: _Optional[str] = ..., options: _Optional[_Iterable[str]] = ..., probabilities: _Optional[_Iterable[float]] = ...) -> None: ...
