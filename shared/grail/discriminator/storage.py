"""Saving either discriminator, and loading it without knowing its kind."""

from grail.core import weights
from grail.core.protocols import TrainableDiscriminator
from grail.core.store import Store
from grail.discriminator.networks import CompactDiscriminator, TextDiscriminator

FORMAT_VERSION = 2
MANIFEST = "discriminator.json"


def save_discriminator(discriminator: TrainableDiscriminator, store: Store) -> None:
    store.write_arrays("weights.safetensors", weights.get_weights(discriminator.network))
    store.write_json(MANIFEST, {"format_version": FORMAT_VERSION, **discriminator.shape()})


def load_discriminator(store: Store, device: str = "auto") -> TrainableDiscriminator:
    shape = store.read_manifest(MANIFEST, FORMAT_VERSION)
    discriminator: TrainableDiscriminator
    if shape["kind"] == "compact":
        discriminator = CompactDiscriminator.of_shape(shape, store.location)
    else:
        discriminator = TextDiscriminator(
            shape["name"], shape["can_decline"], 0, device, ordered=shape.get("ordered", True)
        )
    weights.set_weights(discriminator.network, store.read_arrays("weights.safetensors"))
    return discriminator
