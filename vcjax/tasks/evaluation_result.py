"""The inputs and outputs of a task's figures."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from vcjax.config.schema import Config
from vcjax.console import get_logger
from vcjax.data.dataset import DecodedDataset

logger = get_logger(__name__)


class EvaluationResult(NamedTuple):
    """A trained model and its results on the reported split.

    Attributes:
        config: The run's config.
        classes: The class names, in the order of the logits.
        model: The Linen module.
        variables: The evaluated variables, on the host.
        examples: The reported split.
        outputs: The outputs of `Task.infer` for all of `examples`.
        scores: The content of `results.json`.
        figures_directory: Where figures are written.
    """

    config: Config
    classes: Sequence[str]
    model: Any
    variables: dict[str, Any]
    examples: DecodedDataset
    outputs: dict[str, Any]
    scores: dict[str, Any]
    figures_directory: Path

    @property
    def title(self) -> str:
        """The model's name, marked if the data is synthetic."""
        return self.config.model + (" on demo data" if self.scores["demo"] else "")

    @property
    def caption(self) -> str:
        """The `title` and the name of the split."""
        return f"{self.title}: {self.scores['split']} split"


class ErrorCase(NamedTuple):
    """An image that the model predicted incorrectly.

    Attributes:
        name: The record's name.
        description: A short description of the error.
        images: The images to show, keyed by caption.
    """

    name: str
    description: str
    images: Mapping[str, Image.Image]


class Explanation(NamedTuple):
    """The saliency maps for one image.

    Attributes:
        prediction: The `label` and `score` that are explained. It is empty if the model predicts no label.
        panels: The figure's panels, as pairs of a caption and an image.
    """

    prediction: dict[str, Any]
    panels: list[tuple[str, Image.Image]]


Explainer = Callable[[Image.Image], Explanation]


@contextlib.contextmanager
def log_figure_error(file_name: str) -> Iterator[None]:
    """Log and suppress any error in writing `file_name`, so that the results and other figures are still written."""
    try:
        yield
    except Exception as error:
        reason = str(error).partition("\n")[0][:300]
        logger.warning(f"Could not write {file_name} ({type(error).__name__}: {reason}). The results are not affected.")
