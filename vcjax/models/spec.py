"""The metadata that is registered for each named model."""

import dataclasses
from collections.abc import Callable, Mapping

from vcjax.models.base import Model


@dataclasses.dataclass(frozen=True)
class HubCheckpoint:
    """A repository on the Hugging Face hub that has a `model.safetensors` and a `config.json` in timm's format.

    Attributes:
        owner: The user or organization that owns the repository, such as `timm`.
        name: The repository's name: an architecture and optionally a tag, such as `resnet50.a1_in1k`.
        license: SPDX identifier of the license of the weights.
        has_head: Whether the checkpoint has a classification head. Self-supervised checkpoints have none.
    """

    owner: str
    name: str
    license: str
    has_head: bool = True

    @property
    def repo_id(self) -> str:
        """The repository's full name, `owner/name`."""
        return f"{self.owner}/{self.name}"

    @property
    def architecture(self) -> str:
        """`name` without its tag."""
        return self.name.partition(".")[0]


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """How to build, initialize and train one named model.

    Attributes:
        builder: Returns the module with its default fields, including the preprocessing of its default checkpoint.
        recipe: Identifier of the training recipe that `vcjax.recipe` returns for the model.
        checkpoints: The default checkpoint of each field in the model's `backbones`. A model without such fields has
            its checkpoint under the key `backbone`. Empty if there are no pretrained weights.
        key_map: Identifier of the mapping from variable paths to PyTorch state dict keys (`vcjax.weights.key_maps`).
            None if the model loads no state dict itself. Backbones use the key map that is registered for their class.
    """

    builder: Callable[[], Model]
    recipe: str
    checkpoints: Mapping[str, HubCheckpoint] = dataclasses.field(default_factory=dict)
    key_map: str | None = None
