"""KServe's version 2 over HTTP, with Triton's extension for binary tensors. It calls `run`."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np
from starlette.responses import Response

from routetune import __version__
from routetune.evaluators.errors import some
from routetune.evaluators.model.specs import TensorSpec
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.serving import arrays, fields
from routetune.serving.arrays import to_json
from routetune.serving.endpoint import Protocol, Route
from routetune.serving.exchange import Exchange, json_response
from routetune.serving.fields import Fields
from routetune.serving.refusals import Refusal, bad_field

_JSON_LENGTH = "Inference-Header-Content-Length"
_DTYPES = {
    "BOOL": "bool",
    **{
        f"{kind}{bits}".upper(): f"{kind}{bits}"
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
_DATATYPES = {dtype: datatype for datatype, dtype in _DTYPES.items()}
_NULL = msgspec.Raw(b"null")
Size = Annotated[int, msgspec.Meta(ge=0)]


class _InputParameters(Fields):
    binary_data_size: Size | None = None


class _Input(Fields):
    name: str
    shape: Annotated[list[Size], msgspec.Meta(max_length=32)]
    datatype: str
    data: msgspec.Raw = _NULL
    parameters: _InputParameters = msgspec.field(default_factory=_InputParameters)


class _OutputParameters(Fields):
    binary_data: bool | None = None


class _Output(Fields):
    name: str
    parameters: _OutputParameters = msgspec.field(default_factory=_OutputParameters)


class _Parameters(Fields):
    binary_data_output: bool = False


class _Inference(Fields):
    inputs: list[_Input]
    outputs: list[_Output] = msgspec.field(default_factory=list)
    id: str | None = None
    parameters: _Parameters = msgspec.field(default_factory=_Parameters)


async def _live(exchange: Exchange) -> Response:
    return Response()


async def _ready(exchange: Exchange) -> Response:
    """The protocol says no with a 4xx."""
    return Response(status_code=200 if exchange.site.is_ready else 400)


async def _model_ready(exchange: Exchange) -> Response:
    if exchange.site.is_ready:
        exchange.site.model(exchange.named)
    return await _ready(exchange)


async def _server_metadata(exchange: Exchange) -> Response:
    extensions = ["binary_tensor_data"]
    return json_response({"name": "routetune", "version": __version__, "extensions": extensions})


async def _model_metadata(exchange: Exchange) -> Response:
    model = exchange.site.model(exchange.named)
    info = model.engine.info
    tensors = {"inputs": _described(info.inputs), "outputs": _described(info.outputs)}
    return json_response({"name": model.name, "platform": "routetune_bundle", **tensors})


def _described(specs: Sequence[TensorSpec]) -> list[dict[str, Any]]:
    """The protocol cannot say that a rank is unknown, so that is one open dimension."""
    return [
        {
            "name": spec.name,
            "datatype": _DATATYPES.get(spec.dtype, "BYTES"),
            "shape": [-1]
            if spec.dims is None
            else [d if isinstance(d, int) else -1 for d in spec.dims],
        }
        for spec in specs
    ]


async def _infer(exchange: Exchange) -> Response:
    model = exchange.enter(exchange.named, "run")
    body = memoryview(exchange.body)
    length = exchange.request.headers.get(_JSON_LENGTH, str(len(body)))
    if not (length.isdecimal() and len(length) < 20 and int(length) <= len(body)):
        raise bad_field(_JSON_LENGTH, "must be the number of bytes of the JSON in the body.")
    asked = fields.from_json(body[: int(length)], _Inference)
    known = [spec.name for spec in model.engine.info.outputs]
    for number, output in enumerate(asked.outputs):
        if output.name not in known:
            raise bad_field(f"outputs[{number}].name", f"must be one of {some(known)}.")
    inputs = await arrays.aside(int(length), _inputs, asked.inputs, body[int(length) :])
    for name in inputs.keys() & model.engine.info.row_inputs:
        exchange.limits.require_items(name, np.atleast_1d(inputs[name]))
    outputs = await model.call("run", inputs)
    size_bytes = sum(each.nbytes for each in outputs.values())
    return await arrays.aside(size_bytes, _response, model.name, asked, outputs)


def _inputs(given: Sequence[_Input], binary: memoryview) -> Tensors:
    """The binary tensors follow the JSON, in their order there."""
    tensors = {}
    for number, each in enumerate(given):
        field, size = f"inputs[{number}]", each.parameters.binary_data_size
        if each.name in tensors:
            raise bad_field(f"{field}.name", "is that of an earlier input. Send each once.")
        if each.datatype not in _DTYPES:
            raise bad_field(f"{field}.datatype", f"must be one of {', '.join(_DTYPES)}.")
        if (size is None) == (each.data == _NULL):
            raise bad_field(field, "needs either data or parameters.binary_data_size.")
        dtype, count = np.dtype(_DTYPES[each.datatype]), math.prod(each.shape)
        if size is None:
            values = _from_list(f"{field}.data", each.data, dtype)
        elif size == count * dtype.itemsize and size <= len(binary):
            values, binary = np.frombuffer(binary[:size], dtype).copy(), binary[size:]
        else:
            raise bad_field(
                f"{field}.parameters.binary_data_size",
                f"is {size:,}. Its shape takes {count * dtype.itemsize:,} bytes, and the body has "
                f"{len(binary):,} left.",
            )
        try:
            tensors[each.name] = values.reshape(each.shape)
        except ValueError:
            raise bad_field(f"{field}.shape", f"does not fit its {values.size:,} values.") from None
    if len(binary):
        raise Refusal(400, f"The body has {len(binary):,} bytes after its last tensor. Cut them.")
    return tensors


def _from_list(field: str, data: msgspec.Raw, dtype: np.dtype[Any]) -> Array:
    try:
        return arrays.flat(memoryview(data), dtype)
    except ValueError:
        fault = (
            f"must hold only values that fit {_DATATYPES[dtype.name]}, in one list or even rows."
        )
        raise bad_field(field, fault) from None


def _response(model: str, asked: _Inference, outputs: Tensors) -> Response:
    listed, binary = [], []
    for wanted in asked.outputs or map(_Output, outputs):
        tensor, is_binary = outputs[wanted.name], wanted.parameters.binary_data
        entry = {
            "name": wanted.name,
            "datatype": _DATATYPES[tensor.dtype.name],
            "shape": tensor.shape,
        }
        if asked.parameters.binary_data_output if is_binary is None else is_binary:
            listed.append({**entry, "parameters": {"binary_data_size": tensor.nbytes}})
            binary.append(tensor.tobytes())
        elif np.isfinite(tensor).all():
            listed.append({**entry, "data": tensor.ravel()})
        else:
            raise bad_field(
                "binary_data", f"is needed: JSON has no NaN or infinity, as '{wanted.name}' does."
            )
    document = {"model_name": model, "outputs": listed} | ({"id": asked.id} if asked.id else {})
    if not binary:
        return json_response(document)
    head = to_json(document)
    headers = {_JSON_LENGTH: str(len(head))}
    return Response(b"".join([head, *binary]), 200, headers, "application/octet-stream")


PROTOCOL = Protocol(
    routes=[
        Route("GET", "/v2", _server_metadata),
        Route("GET", "/v2/health/live", _live, is_public=True),
        Route("GET", "/v2/health/ready", _ready, is_public=True),
        Route("GET", "/v2/models/{model}", _model_metadata),
        Route("GET", "/v2/models/{model}/ready", _model_ready),
        Route("POST", "/v2/models/{model}/infer", _infer, takes_uploads=True),
    ],
    error_form=lambda refusal: {"error": refusal.message},
)
