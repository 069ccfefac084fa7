import _checkout
_checkout.main("export-onnx")
