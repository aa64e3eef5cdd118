"""An embedding model in each form that sentence-transformers offers, through its public API."""

from pathlib import Path

import sentence_transformers as library
from sentence_transformers import SentenceTransformer


def reference(model, texts, device):
    """The embeddings in fp32."""
    return SentenceTransformer(model, device=device).encode(texts)


def on_gpu(model):
    """By name, a function that opens each form."""
    return {"PyTorch fp16": lambda: SentenceTransformer(model, device="cuda").half()}


def on_cpu(model, folder, samples):
    """The same for the CPU. The ONNX and OpenVINO forms are made once, in the folder."""
    onnx, openvino = folder / "peer-onnx", folder / "peer-openvino"
    if not onnx.exists():
        _make_onnx(model, onnx)
    if not openvino.exists():
        _make_openvino(model, openvino, samples)
    forms = {"PyTorch fp32": lambda: SentenceTransformer(model, device="cpu")}
    for root, backend, pattern in ((onnx, "onnx", "*.onnx"), (openvino, "openvino", "*.xml")):
        for file in sorted((root / backend).glob(pattern)):
            forms[file.name] = lambda root=root, backend=backend, file=file: _opened(
                root, backend, file.relative_to(root)
            )
    return forms


def _opened(root, backend, file):
    options = {"file_name": str(file)}
    if backend == "onnx":
        options["provider"] = "CPUExecutionProvider"
    return SentenceTransformer(str(root), device="cpu", backend=backend, model_kwargs=options)


def _make_onnx(model, root):
    """Plain, optimised, and in 8 bits for a CPU with VNNI and for one without."""
    options = {"export": True, "provider": "CPUExecutionProvider"}
    plain = SentenceTransformer(model, device="cpu", backend="onnx", model_kwargs=options)
    plain.save_pretrained(str(root))
    library.export_optimized_onnx_model(plain, "O3", str(root))
    for kind in ("avx2", "avx512_vnni"):
        library.export_dynamic_quantized_onnx_model(plain, kind, str(root))


def _make_openvino(model, root, samples):
    """Its own 8-bit export reads a data set from the hub, so NNCF is given the samples here."""
    import nncf
    import openvino

    options = {"export": True}
    plain = SentenceTransformer(model, device="cpu", backend="openvino", model_kwargs=options)
    plain.save_pretrained(str(root))
    graph = openvino.Core().read_model(root / "openvino/openvino_model.xml")
    batches = [
        dict(plain.tokenizer([text], truncation=True, return_tensors="np")) for text in samples
    ]
    quantized = nncf.quantize(
        graph,
        nncf.Dataset(batches),
        model_type=nncf.ModelType.TRANSFORMER,
        subset_size=len(batches),
    )
    openvino.save_model(quantized, Path(root, "openvino/openvino_model_qint8.xml"))
