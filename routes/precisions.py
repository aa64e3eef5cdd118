"""The precisions that can repair themselves, by leaving out the nodes that break the gate."""

REPAIRED = {
    "fp16": "mixed",
    "int8": "mixed-int8",
    "int8-dynamic": "mixed-int8-dynamic",
    "fp8": "mixed-fp8",
}
