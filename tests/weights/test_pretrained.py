"""Loading of safetensors files without PyTorch. `tests/parity` checks that the loaded models match timm's."""

import json
import os
import pickle

import chex
import huggingface_hub
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

import vcjax
from tests.helpers import sample_normal

VIT_NAME = "vit_tiny_patch16_224"
VIT_FIELDS = {"width": 32, "depth": 3, "heads": 2}
TIMM_CONFIG = {
    "architecture": VIT_NAME,
    "pretrained_cfg": {
        "input_size": [3, 64, 64],
        "crop_pct": 1.0,
        "interpolation": "bilinear",
        "mean": [0.1, 0.2, 0.3],
        "std": [1, 2, 3],
    },
}


@pytest.fixture
def state_dict():
    """A small ViT with 9 classes, with timm's keys and PyTorch's layout."""
    block_shapes = {
        "norm1": (32,),
        "norm2": (32,),
        "attn.qkv": (96, 32),
        "attn.proj": (32, 32),
        "mlp.fc1": (128, 32),
        "mlp.fc2": (32, 128),
    }
    weight_shapes = {"patch_embed.proj": (32, 3, 16, 16), "norm": (32,), "head": (9, 32)}
    for index in range(VIT_FIELDS["depth"]):
        weight_shapes |= {f"blocks.{index}.{layer}": shape for layer, shape in block_shapes.items()}
    shapes = {"cls_token": (1, 1, 32), "pos_embed": (1, 197, 32)}
    for layer, shape in weight_shapes.items():
        shapes |= {f"{layer}.weight": shape, f"{layer}.bias": shape[:1]}
    return {key: 0.1 * sample_normal(*shape, seed=seed) for seed, (key, shape) in enumerate(shapes.items())}


@pytest.fixture
def save_and_load(tmp_path):
    def load(state_dict, name=VIT_NAME, **options):
        save_file(state_dict, tmp_path / "model.safetensors")
        return vcjax.load_pretrained(name, file=tmp_path / "model.safetensors", **VIT_FIELDS | options)

    return load


@pytest.fixture
def tagged_checkpoint(state_dict, tmp_path, monkeypatch):
    """The name of a checkpoint that a mock hub serves from `tmp_path`, with `TIMM_CONFIG`."""
    save_file(state_dict, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(TIMM_CONFIG))

    def download_file(repo_id, filename):
        assert repo_id == f"timm/{VIT_NAME}.other"
        return tmp_path / filename

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    return f"{VIT_NAME}.other"


def test_load_pretrained_file_sets_class_count_and_transposes_kernels(state_dict, save_and_load):
    model, variables = save_and_load(state_dict)
    params = jax.device_get(variables["params"])
    assert (model.num_classes, model.preprocessing.mean) == (9, (0.5, 0.5, 0.5))
    np.testing.assert_array_equal(
        params["blocks_2"]["attn"]["proj"]["kernel"].T, state_dict["blocks.2.attn.proj.weight"]
    )
    assert params["embed"]["proj"]["kernel"][4, 5, 1, 7] == state_dict["patch_embed.proj.weight"][7, 1, 4, 5]


def test_load_pretrained_bfloat16_file_returns_float32(state_dict, save_and_load):
    _, variables = save_and_load({key: tensor.astype(jnp.bfloat16) for key, tensor in state_dict.items()})
    assert variables["params"]["head"]["bias"].dtype == np.float32
    np.testing.assert_allclose(variables["params"]["head"]["bias"], state_dict["head.bias"], rtol=1e-2)


def test_load_pretrained_zero_classes_returns_embedding(state_dict, save_and_load):
    model, variables = save_and_load(state_dict, num_classes=0)
    outputs = jax.eval_shape(model.apply, variables, np.zeros((2, 224, 224, 3), np.float32))
    assert "head" not in variables["params"]
    assert outputs.shape == (2, model.width)


def test_load_pretrained_indvit_from_vit_initializes_new_layers_and_resamples_positions(state_dict, save_and_load):
    _, variables = save_and_load(state_dict, "indvit_tiny", num_classes=4, image_size=(112, 320), cnn_widths=(16,))
    params = jax.device_get(variables["params"])
    actual, stored = params["embed"]["pos_embed"][0], state_dict["pos_embed"][0]
    expected_channel = Image.fromarray(stored[1:, 5].reshape(14, 14)).resize((20, 7), Image.Resampling.BICUBIC)

    assert params["head"]["kernel"].shape == (32, 4)
    assert not params["fusion"]["kernel"].any()
    np.testing.assert_array_equal(actual[0], stored[0])
    np.testing.assert_allclose(actual[1:, 5].reshape(7, 20), expected_channel, atol=1e-5)


def test_load_pretrained_strips_wrapper_prefixes(state_dict, save_and_load):
    _, actual = save_and_load({f"_orig_mod.module.{key}": tensor for key, tensor in state_dict.items()})
    _, expected = save_and_load(state_dict)
    chex.assert_trees_all_equal(actual, expected)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda tensors: tensors.pop("blocks.1.norm2.bias"), "missing: blocks.1.norm2.bias"),
        (lambda tensors: tensors.pop("head.bias"), "missing: head.bias"),
        (lambda tensors: tensors.update(dist_token=sample_normal(1, 1, 32)), "unused: dist_token"),
        (lambda tensors: tensors.update(cls_token=sample_normal(1, 1, 8)), r"wrong shape: cls_token \[1, 1, 8\]"),
        (lambda tensors: tensors.update(pos_embed=sample_normal(1, 198, 32)), "wrong shape: pos_embed"),
        (lambda tensors: tensors["norm.bias"].put(3, np.nan), r"invalid values: norm.bias \(NaN or infinite"),
        (lambda tensors: tensors.update(cls_token=np.ones((1, 1, 32), "i1")), r"invalid values: cls_token \(int8"),
    ],
)
def test_load_pretrained_invalid_tensor_raises_with_its_key(state_dict, save_and_load, corrupt, message):
    corrupt(state_dict)
    with pytest.raises(vcjax.VcjaxError, match=message):
        save_and_load(state_dict)


def test_load_pretrained_other_architecture_lists_first_keys(state_dict, tmp_path):
    save_file(state_dict, tmp_path / "vit.safetensors")
    with pytest.raises(vcjax.VcjaxError, match=r"as pvt_v2_b0.*missing: .* more; unused: blocks\.0\.attn\.proj\.bias"):
        vcjax.load_pretrained("pvt_v2_b0", file=tmp_path / "vit.safetensors", depths=(1, 0, 0, 0))


def test_load_pretrained_missing_file_raises(tmp_path):
    with pytest.raises(vcjax.VcjaxError, match=r"no weights file at .*weights\.pth"):
        vcjax.load_pretrained("resnet18", file=tmp_path / "weights.pth")


def test_load_pretrained_other_file_format_raises(tmp_path):
    (tmp_path / "weights.pth").write_bytes(b"PK\x03\x04 not safetensors")
    with pytest.raises(vcjax.VcjaxError, match=r"weights\.pth is not a valid safetensors file"):
        vcjax.load_pretrained("resnet18", file=tmp_path / "weights.pth")


def test_load_pretrained_truncated_file_lists_incomplete_tensors(state_dict, tmp_path):
    path = tmp_path / "weights.safetensors"
    save_file(state_dict, path)
    path.write_bytes(path.read_bytes()[: -state_dict["pos_embed"].nbytes - 1])
    with pytest.raises(vcjax.VcjaxError, match=r"incomplete: patch_embed\.proj\.weight, pos_embed\.$"):
        vcjax.load_pretrained(VIT_NAME, file=path, **VIT_FIELDS)


def test_load_pretrained_float8_tensor_raises_with_its_key(tmp_path):
    header = json.dumps({"fc.bias": {"dtype": "F8_E4M3", "shape": [2], "data_offsets": [0, 2]}}).encode()
    (tmp_path / "weights.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(2))
    with pytest.raises(vcjax.VcjaxError, match=r"8 bits or fewer: fc\.bias"):
        vcjax.load_pretrained("resnet18", file=tmp_path / "weights.safetensors")


def test_load_pretrained_pickle_with_safetensors_suffix_is_not_unpickled(tmp_path):
    marker_directory = tmp_path / "unpickled"

    class CreatesDirectoryWhenUnpickled:
        def __reduce__(self):
            return os.mkdir, (str(marker_directory),)

    (tmp_path / "weights.safetensors").write_bytes(pickle.dumps(CreatesDirectoryWhenUnpickled()))
    with pytest.raises(vcjax.VcjaxError, match="never loaded"):
        vcjax.load_pretrained("resnet18", file=tmp_path / "weights.safetensors")
    assert not marker_directory.exists()


def test_load_pretrained_reads_preprocessing_from_adjacent_or_hub_config(tagged_checkpoint, tmp_path):
    from_file = vcjax.load_pretrained(VIT_NAME, file=tmp_path / "model.safetensors", **VIT_FIELDS)[0].preprocessing
    from_hub = vcjax.load_pretrained(tagged_checkpoint, **VIT_FIELDS)[0].preprocessing
    assert (from_file.size, from_file.mean, from_file.interpolation) == ((64, 64), (0.1, 0.2, 0.3), "bilinear")
    assert from_hub == from_file


def test_fit_hub_checkpoint_provides_weights_and_normalization(state_dict, tagged_checkpoint, tmp_path, color_dataset):
    overrides = {"weights": tagged_checkpoint, "epochs": 1, "image_size": 32, "runtime.figure_images": 0}
    overrides |= {f"model_args.{field}": value for field, value in VIT_FIELDS.items()}

    run = vcjax.fit(color_dataset, tmp_path / "run", vcjax.recipe(VIT_NAME).override(overrides))

    assert run.model.preprocessing.std == (1, 2, 3)
    np.testing.assert_allclose(run.variables["params"]["norm"]["scale"], state_dict["norm.weight"], atol=1e-3)
