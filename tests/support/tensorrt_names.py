"""Records the names in TensorRT's real bindings, for the stand-in in `strict_tensorrt`.

Unpack each release's `tensorrt-cu13-bindings` (or cu12) wheel into a folder, and run
`python tensorrt_names.py FOLDER... > ../data/tensorrt-names.json`. It needs gcc: the bindings
are imported against empty libraries, so none of TensorRT itself runs.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

CLASSES = (
    *("Builder", "IBuilderConfig", "INetworkDefinition", "IOptimizationProfile", "OnnxParser"),
    *("Runtime", "ICudaEngine", "IExecutionContext", "IPluginRegistry", "ITimingCache"),
)
ENUMS = (
    *("BuilderFlag", "HardwareCompatibilityLevel", "MemoryPoolType", "ProfilingVerbosity"),
    *("NetworkDefinitionCreationFlag", "TilingOptimizationLevel", "TensorIOMode", "TensorLocation"),
    *("DeviceType", "PreviewFeature", "QuantizationFlag", "TacticSource"),
)


def names_of_imported_release():
    import tensorrt_bindings as trt

    def members(name):
        return {key: int(value) for key, value in getattr(trt, name).__members__.items()}

    def public(name):
        return " ".join(each for each in dir(getattr(trt, name)) if not each.startswith("_"))

    return {
        trt.__version__: {
            "classes": {name: public(name) for name in CLASSES},
            "enums": {name: members(name) for name in ENUMS if hasattr(trt, name)},
        }
    }


def names_in(folder):
    bindings = folder / "tensorrt_bindings/tensorrt.so"
    needed = subprocess.check_output(["readelf", "-d", bindings], text=True)
    undefined = subprocess.check_output(["nm", "-D", "-u", bindings], text=True)
    symbols = re.findall(r"U ((?:create|get|init)\w+)", undefined)
    source = "".join(
        f"void *{name}() {{ return 0; }}\n" for name in symbols if name != name.lower()
    )
    with tempfile.TemporaryDirectory() as stubs:
        for library in re.findall(r"\[(libnv[\w.]+)\]", needed):
            command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", f"{stubs}/{library}"]
            subprocess.run(command, input=source, text=True, check=True)
        environment = os.environ | {"LD_LIBRARY_PATH": stubs, "PYTHONPATH": str(folder)}
        return json.loads(subprocess.check_output([sys.executable, __file__], env=environment))


if __name__ == "__main__":
    releases = {} if sys.argv[1:] else names_of_imported_release()
    for argument in sys.argv[1:]:
        releases |= names_in(Path(argument))
    sys.stdout.write(json.dumps(releases, indent=1) + "\n")
