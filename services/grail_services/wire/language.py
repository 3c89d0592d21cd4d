"""Personas, and the facts of a language model."""

import json
from dataclasses import asdict
from typing import Any

from grail.core.errors import InputError
from grail.core.protocols import Persona
from grail.lm.interface import ModelFacts
from grail.v1 import language_pb2, persona_pb2


def json_object(text: str, field: str) -> dict[str, Any]:
    try:
        value = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{field} is not valid JSON: {error}.") from error
    if not isinstance(value, dict):
        raise InputError(f"{field} must hold a JSON object.")
    return value


def facts_message(facts: ModelFacts) -> language_pb2.LanguageModel:
    return language_pb2.LanguageModel(**asdict(facts))


def read_facts(model: language_pb2.LanguageModel) -> ModelFacts:
    return ModelFacts(model.name, model.backend, model.parameters or None, model.is_tuned, model.samples)


def persona_message(persona: Persona) -> persona_pb2.Persona:
    traits = [
        persona_pb2.Trait(name=name, categories=shares, probabilities=shares.values())
        for name, shares in persona.traits.items()
    ]
    return persona_pb2.Persona(
        persona_id=persona.persona_id,
        backstory=persona.backstory,
        traits=traits,
        notes_json=json.dumps(persona.notes),
    )


def read_persona(message: persona_pb2.Persona) -> Persona:
    if any(len(trait.categories) != len(trait.probabilities) for trait in message.traits):
        raise InputError("A trait needs one probability for each category.")
    traits = {
        trait.name: dict(zip(trait.categories, trait.probabilities, strict=True)) for trait in message.traits
    }
    return Persona(
        message.persona_id, message.backstory, traits, json_object(message.notes_json, "notes_json")
    )
