from dataclasses import replace

import pytest

from routetune.evaluators import backends
from routetune.evaluators.backends.base import Machine
from routetune.evaluators.backends.catalog import catalog, default_routes
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model.specs import ModelInfo, Profile
from routetune.evaluators.passes.transform import transform
from routetune.routes.errors import RouteError
from routetune.routes.expression import parse_route
from routetune.routes.fixed import notes_on_fixed, with_fixed
from routetune.search.recipes import Recipes
from support import models
from support.rewriting import offered as matching

RTX = backends.named("tensorrt-rtx")
LIBRARIES = ["cuDNN", "cuBLASLt", "NVRTC"]
H100 = Machine("tensorrt-rtx", "cuda:0", None, "1.4.0", compute_capability=90, features=LIBRARIES)
KERNELS = ["cublas_products", "cuda_norms", "cudnn_attention", "cudnn_other_convolutions"]
PLAIN = ModelInfo((), (), (Profile({}, {}, {}),), opset=17, rewrites={"tanh_gelu": ""})
INFO = replace(PLAIN, rewrites=PLAIN.rewrites | dict.fromkeys(KERNELS, ""))


def offered(machine=H100, info=INFO, backend=RTX, is_scored=False, **fixed):
    return with_fixed(catalog(backend, machine, info, is_scored=is_scored), fixed)


def searched(offer):
    return default_routes(offer, "latency").split(" × ")


def recipe_of(route, offer, info=INFO):
    return Recipes(RTX, H100, info, offer).for_route(parse_route(route, offer))


def test_a_default_sweep_tries_them_but_its_default_route_has_none():
    offer = offered()
    assert set(searched(offer)) - set(searched(offered(info=PLAIN))) == set(KERNELS)
    assert searched(offered(kernels="ON")) == searched(offer)
    assert not notes_on_fixed(offered(kernels="ON"), {"kernels": "ON"})
    assert not recipe_of("precision=fp32", offer).has_kernels


def test_their_8_bits_are_tried_only_under_a_score():
    assert not {"int8", "fp8"} & set(offered().knobs["precision"].values)
    offer = offered(is_scored=True)
    knob = offer.knobs["precision"]
    assert set(knob.only_in_kernels) == {"fp8"} <= set(knob.values)
    assert not offer.notes


def test_off_forbids_them():
    assert searched(offered(kernels="off")) == searched(offered(info=PLAIN))
    for route in ("kernels=on", "cuda_norms=on"):
        with pytest.raises(RouteError, match="every route has kernels=off"):
            parse_route(route, offered(kernels="off"))


def test_on_is_all_that_usually_help_and_a_finer_knob_is_one():
    assert recipe_of("kernels=on", offered()).rewrites == tuple(KERNELS[:3])
    recipe = recipe_of("cuda_norms=at-3fa9c1", offered())
    assert recipe.has_kernels and recipe.rewrites == ("cuda_norms=at-3fa9c1",)


@pytest.mark.parametrize(
    ("change", "lost", "cause"),
    [
        ({"features": ["NVRTC", "cuDNN"]}, "cublas_products", "pip install '.[kernels]'"),
        ({"compute_capability": 75}, "cudnn_attention", "under 8.0"),
    ],
)
def test_a_sweep_goes_on_without_a_kernel_that_cannot_run_and_says_so(change, lost, cause):
    offer = offered(replace(H100, **change))
    assert set(KERNELS) - set(searched(offer)) == {lost}
    assert any(lost in note and cause in note for note in offer.notes)
    assert lost not in recipe_of("kernels=on", offer).rewrites


def test_onnx_runtime_refuses_them():
    offer = offered(Machine("onnxruntime", "cuda:0"), backend=backends.named("onnxruntime"))
    assert not parse_route("kernels=off", offer)
    with pytest.raises(RouteError, match="between TensorRT's plans"):
        parse_route("kernels=on", offer)


def test_a_range_of_shapes_has_no_kernels():
    assert "cublas_products" in matching(models.mlp("n"))
    assert "cublas_products" not in matching(models.mlp("n"), ranged=True)


def test_kernels_in_fp32_are_refused_and_not_ignored(mlp):
    made = models.workload(mlp)
    with pytest.raises(RouteFailure, match="Add precision=fp16"):
        transform(mlp, recipe_of("kernels=on", offered(info=made.info), made.info), made)
