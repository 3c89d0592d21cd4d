from grail.v1 import answers_pb2 as _answers_pb2
from grail.v1 import states_pb2 as _states_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PredictChoicesRequest(_message.Message):
    __slots__ = ("model", "batch", "refit", "baseline")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    REFIT_FIELD_NUMBER: _ClassVar[int]
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    model: _states_pb2.ModelRef
    batch: _states_pb2.Batch
    refit: int
    baseline: str
    def __init__(self, model: _Optional[_Union[_states_pb2.ModelRef, _Mapping]] = ..., batch: _Optional[_Union[_states_pb2.Batch, _Mapping]] = ..., refit: _Optional[int] = ..., baseline: _Optional[str] = ...) -> None: ...

class PredictChoicesResponse(_message.Message):
    __slots__ = ("model_version", "probabilities", "packed")
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    model_version: str
    probabilities: _containers.RepeatedCompositeFieldContainer[_states_pb2.SlateValues]
    packed: _states_pb2.Arrays
    def __init__(self, model_version: _Optional[str] = ..., probabilities: _Optional[_Iterable[_Union[_states_pb2.SlateValues, _Mapping]]] = ..., packed: _Optional[_Union[_states_pb2.Arrays, _Mapping]] = ...) -> None: ...

class StreamChoicesRequest(_message.Message):
    __slots__ = ("request",)
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    request: PredictChoicesRequest
    def __init__(self, request: _Optional[_Union[PredictChoicesRequest, _Mapping]] = ...) -> None: ...

class StreamChoicesResponse(_message.Message):
    __slots__ = ("piece",)
    PIECE_FIELD_NUMBER: _ClassVar[int]
    piece: PredictChoicesResponse
    def __init__(self, piece: _Optional[_Union[PredictChoicesResponse, _Mapping]] = ...) -> None: ...

class DescribeRespondentRequest(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: _states_pb2.ModelRef
    def __init__(self, model: _Optional[_Union[_states_pb2.ModelRef, _Mapping]] = ...) -> None: ...

class DescribeRespondentResponse(_message.Message):
    __slots__ = ("model_version", "family", "reads_text", "questions")
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    FAMILY_FIELD_NUMBER: _ClassVar[int]
    READS_TEXT_FIELD_NUMBER: _ClassVar[int]
    QUESTIONS_FIELD_NUMBER: _ClassVar[int]
    model_version: str
    family: str
    reads_text: bool
    questions: _containers.RepeatedCompositeFieldContainer[_answers_pb2.Question]
    def __init__(self, model_version: _Optional[str] = ..., family: _Optional[str] = ..., reads_text: _Optional[bool] = ..., questions: _Optional[_Iterable[_Union[_answers_pb2.Question, _Mapping]]] = ...) -> None: ...

class PredictAnswersRequest(_message.Message):
    __slots__ = ("model", "situations", "table", "questions", "unnormalised")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SITUATIONS_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    QUESTIONS_FIELD_NUMBER: _ClassVar[int]
    UNNORMALISED_FIELD_NUMBER: _ClassVar[int]
    model: _states_pb2.ModelRef
    situations: _containers.RepeatedCompositeFieldContainer[_answers_pb2.AnswerSituation]
    table: _answers_pb2.AnswerTable
    questions: _containers.RepeatedCompositeFieldContainer[_answers_pb2.Question]
    unnormalised: bool
    def __init__(self, model: _Optional[_Union[_states_pb2.ModelRef, _Mapping]] = ..., situations: _Optional[_Iterable[_Union[_answers_pb2.AnswerSituation, _Mapping]]] = ..., table: _Optional[_Union[_answers_pb2.AnswerTable, _Mapping]] = ..., questions: _Optional[_Iterable[_Union[_answers_pb2.Question, _Mapping]]] = ..., unnormalised: _Optional[bool] = ...) -> None: ...

class PredictAnswersResponse(_message.Message):
    __slots__ = ("model_version", "answers", "packed", "warnings")
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    PACKED_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    model_version: str
    answers: _containers.RepeatedCompositeFieldContainer[_answers_pb2.AnswerDistribution]
    packed: _states_pb2.Arrays
    warnings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, model_version: _Optional[str] = ..., answers: _Optional[_Iterable[_Union[_answers_pb2.AnswerDistribution, _Mapping]]] = ..., packed: _Optional[_Union[_states_pb2.Arrays, _Mapping]] = ..., warnings: _Optional[_Iterable[str]] = ...) -> None: ...
