"""The PyTorch equivalent of `vcjax predict`.

Usage: `python -m experiments.bench.torch_predict CHECKPOINT BATCH_SIZE OUTPUT IMAGE...`
"""

import csv
import sys
from pathlib import Path

import torch

from experiments.bench.torch_loader import TorchLoader
from experiments.bench.torch_steps import TorchRunner
from vcjax.data.decode import ImageFile
from vcjax.data.records import Record


def main(checkpoint_path: str, batch_size: str, output_path: str, *image_paths: str) -> None:
    """Write one CSV row of predictions per image.

    Args:
        checkpoint_path: A pickled `(TorchSetup, state_dict)`, which the benchmark has written to its scratch directory.
        batch_size: The number of images per forward pass.
        output_path: The CSV file to write.
        *image_paths: The image files.
    """
    setup, state_dict = torch.load(checkpoint_path, weights_only=False)
    module = setup.create_network()
    module.load_state_dict(state_dict)
    runner = TorchRunner(setup, module, training=False)
    records = [Record(path, ImageFile(Path(path)), 0) for path in image_paths]
    loader = TorchLoader(records, setup.model.preprocessing, augment=None, device=setup.device)

    rows = []
    for images, _ in loader.iterate_sequential_batches(int(batch_size)):
        for output in runner.infer(images):
            columns = output.values() if runner.is_detector else output.softmax(0).max(0)
            rows.append([column.tolist() for column in columns])
    with Path(output_path).open("w", newline="") as file:
        csv.writer(file).writerows([path, *row] for path, row in zip(image_paths, rows, strict=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
