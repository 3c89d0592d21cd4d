from .logs import audit as audit
from .logs import import_example as import_example
