from .games import play_game as play_game
from .games import sample_size as sample_size
from .logs import audit as audit
from .logs import import_example as import_example
from .personas import generate_personas as generate_personas
from .personas import match_personas as match_personas
from .personas import survey_personas as survey_personas
