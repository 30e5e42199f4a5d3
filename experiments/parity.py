"""Measure the error of pretrained logits against timm, for the table in docs/python.md.

Usage: `python -m experiments.parity`
"""

import jax
import numpy as np
import timm
import torch

import vcjax
from experiments import pages
from experiments.tables import Row, records

CHECKPOINTS = (
    "efficientnet_b4.ra2_in1k",
    "mobilenetv2_100.ra_in1k",
    "resnet18.a1_in1k",
    "resnet50.a1_in1k",
    "swin_tiny_patch4_window7_224.ms_in1k",
    "vit_small_patch16_224.augreg_in21k_ft_in1k",
)


def measure_logit_error(checkpoint: str) -> Row:
    """Compare the logits of vcjax and timm on four random images.

    Args:
        checkpoint: The name of a timm checkpoint.

    Returns:
        A table row with the input size, and the maximum absolute error relative to timm's largest absolute logit.
    """
    model, variables = vcjax.load_pretrained(checkpoint)
    images = np.random.default_rng(0).standard_normal((4, *model.preprocessing.size, 3), np.float32)
    torch_model = timm.create_model(checkpoint, pretrained=True).eval()
    with torch.no_grad():
        torch_logits = torch_model(torch.tensor(images).permute(0, 3, 1, 2)).numpy()
    with jax.default_matmul_precision("highest"):  # a GPU would otherwise use TF32
        jax_logits = np.asarray(jax.jit(model.apply)(variables, images))
    error = abs(jax_logits - torch_logits).max() / abs(torch_logits).max()
    return {"Checkpoint": f"`{checkpoint}`", "Pixels": images.shape[1], "Error": f"{error:.1e}"}


def main() -> None:
    """Measure all `CHECKPOINTS`, save the record, and update the docs page."""
    rows = [measure_logit_error(checkpoint) for checkpoint in CHECKPOINTS]
    records.save_record(pages.PARITY_RECORD_PATH, {"rows": rows, **records.collect_provenance("torch", "timm")})
    pages.update_page(pages.ROOT / "docs" / "python.md")


if __name__ == "__main__":
    main()
