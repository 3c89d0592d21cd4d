from .effects import effects as effects
from .evaluation import evaluate as evaluate
from .fitting import run as run
from .fitting import train as train
from .logs import audit as audit
from .logs import import_example as import_example
from .prediction import Model as Model
from .prediction import predict as predict
