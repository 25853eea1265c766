"""A model backend on ONNX's reference evaluator, which computes each operator in NumPy."""

from cputune import ModelBackend


class Reference(ModelBackend):
    name = "reference"
    packages = ("onnx",)

    def __init__(self, folder, options, shapes):
        import onnx
        from onnx.reference import ReferenceEvaluator

        self.evaluator = ReferenceEvaluator(onnx.load(folder / "model.onnx"))

    def __call__(self, arrays):
        feed = dict(zip(self.evaluator.input_names, arrays, strict=True))
        return [output.copy() for output in self.evaluator.run(None, feed)]
