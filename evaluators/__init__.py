"""All that touches a model or a device."""

import os
import sys

# ONNX Runtime's telemetry queues errors for upload, with a caller's values in them. It reads the
# variable only as it is imported. After that, only the call stops its events.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
if _runtime := sys.modules.get("onnxruntime"):
    _runtime.disable_telemetry_events()
