from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class LanguageModel(_message.Message):
    __slots__ = ("name", "backend", "parameters", "is_tuned", "samples")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    IS_TUNED_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    name: str
    backend: str
    parameters: int
    is_tuned: bool
    samples: int
    def __init__(self, name: _Optional[str] = ..., backend: _Optional[str] = ..., parameters: _Optional[int] = ..., is_tuned: _Optional[bool] = ..., samples: _Optional[int] = ...) -> None: ...

class LanguageModels(_message.Message):
    __slots__ = ("model_version", "model", "critic", "warnings", "served")
    MODEL_VERSION_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    CRITIC_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    SERVED_FIELD_NUMBER: _ClassVar[int]
    model_version: str
    model: LanguageModel
    critic: str
    warnings: _containers.RepeatedScalarFieldContainer[str]
    served: _containers.RepeatedCompositeFieldContainer[ServedModel]
    def __init__(self, model_version: _Optional[str] = ..., model: _Optional[_Union[LanguageModel, _Mapping]] = ..., critic: _Optional[str] = ..., warnings: _Optional[_Iterable[str]] = ..., served: _Optional[_Iterable[_Union[ServedModel, _Mapping]]] = ...) -> None: ...

class ServedModel(_message.Message):
    __slots__ = ("listing", "log_probabilities")
    LISTING_FIELD_NUMBER: _ClassVar[int]
    LOG_PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    listing: str
    log_probabilities: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, listing: _Optional[str] = ..., log_probabilities: _Optional[_Iterable[float]] = ...) -> None: ...
