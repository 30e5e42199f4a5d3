"""Running an ONNX file in onnxruntime, OpenCV DNN and OpenVINO. The export extra is imported lazily."""

import sys

import numpy as np


def run_onnxruntime(path, inputs, output_names):
    import onnxruntime

    return onnxruntime.InferenceSession(path).run(output_names, inputs)


def run_opencv(path, inputs, output_names):
    import cv2

    network = cv2.dnn.readNetFromONNX(str(path))
    for name, value in inputs.items():
        network.setInput(value, name)
    return network.forward(output_names)


def run_openvino(path, inputs, output_names):
    # Importing openvino sends a usage event through this package. If it cannot be imported, openvino uses a stub.
    sys.modules["openvino_telemetry"] = None
    import openvino

    outputs = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(inputs)
    return [outputs[name] for name in output_names]


def find_uint8_consumers(model):
    """Return the operator types of the nodes in `model` that read a uint8 tensor."""
    import onnx

    graph, uint8 = onnx.shape_inference.infer_shapes(model).graph, onnx.TensorProto.UINT8
    names = {value.name for value in (*graph.input, *graph.value_info) if value.type.tensor_type.elem_type == uint8}
    names |= {tensor.name for tensor in graph.initializer if tensor.data_type == uint8}
    return [node.op_type for node in graph.node if names.intersection(node.input)]


def assert_portable(path, inputs):
    """Assert that only a Cast reads uint8, as TensorRT requires, and that OpenCV and OpenVINO match onnxruntime."""
    import onnx

    from vcjax.export import verify

    model = onnx.load(path)
    assert find_uint8_consumers(model) == ["Cast" for value in inputs.values() if value.dtype == np.uint8]
    output_names = [output.name for output in model.graph.output]
    # Detections are matched regardless of order, because OpenVINO's TopK orders equal scores differently.
    compute_error = verify.compute_detection_error if "boxes" in output_names else verify.compute_relative_error
    expected = dict(zip(output_names, run_onnxruntime(path, inputs, output_names), strict=True))
    for run_model in (run_opencv, run_openvino):
        actual = dict(zip(output_names, run_model(path, inputs, output_names), strict=True))
        assert [value.shape for value in actual.values()] == [value.shape for value in expected.values()]
        assert compute_error(actual, expected) < 1e-4, run_model.__name__
