"""Every flag of trtexec 8.6 to 11.1 that is not honoured: why it is only noted, or is refused."""


def _by_flag(by_reason: dict[str, str]) -> dict[str, str]:
    return {name: reason for reason, names in by_reason.items() for name in names.split()}


# They ask for what routetune does anyway.
ALWAYS_SO = frozenset(
    {
        "useCudaGraph",
        "noDataTransfers",
        "stronglyTyped",
        "explicitBatch",
        "nativeInstanceNorm",
        "ni",
    }
)

# They cannot change the engine that is built.
NOTED = _by_flag(
    {
        "every engine is run, to gate and time it": "skipInference buildOnly",
        "`tune profile` gives the winner's layers and their times, and no such file is written": (
            "dumpProfile exportProfile separateProfileRun dumpLayerInfo exportLayerInfo"
        ),
        "`tune show --json` gives the times, and no such file is written": "exportTimes",
        "the median and the 99th percentile are reported": "avgRuns percentile",
        "outputs are compared, and neither printed nor written": (
            "dumpOutput exportOutput dumpRawBindingsToFile"
        ),
        "no such report is made": (
            "dumpRefit dumpOptimizationProfile monitorMemory timeDeserialize timeRefit"
        ),
        "routes are ranked by their time on the device, and the winner's time with copies is "
        "reported too": "includeDataTransfers exposeDMA useManagedMemory",
        "one thread makes calls back to back, and CUDA events time them": (
            "useSpinWait noSpinWait threads sleepTime idleTime"
        ),
        "each execution context has memory of its own": "allocationStrategy",
        "the types in the graph are always obeyed": "precisionConstraints explicitPrecision",
        "the builder's caches stay on, and `tune clean` empties the work folder's": (
            "noBuilderCache noCompilationCache"
        ),
        "TensorRT 10 and later have no such setting": "minTiming heuristic",
        "only DLA uses it": "allowGPUFallback",
        "only --loadEngine uses it": "asyncFileReader",
        "TensorRT keeps its temporary files where TMPDIR says": "tempdir",
        "calibration runs at the samples' own shapes": (
            "minShapesCalib optShapesCalib maxShapesCalib calibProfile"
        ),
    }
)

REFUSED = _by_flag(
    {
        "routetune builds for the GPU, not for DLA": (
            "useDLACore buildDLAStandalone layerDeviceTypes adjustForDLA reportCapabilityDLA "
            "uint8AsymmetricQuantizationDLA"
        ),
        "routetune builds no safety-certified engines": (
            "safe restricted consistency safetyPlugins dumpKernelText remoteAutoTuningConfig "
            "cpuOnly std serialized"
        ),
        "routetune builds its engines from --onnx": (
            "loadEngine getPlanVersionOnly refitFromOnnx deploy model output uff uffInput uffNHWC"
        ),
        "an ONNX model's batch is a dimension, which --shapes gives": "batch maxBatch",
        "layers are strongly typed. precision=mixed in --tuneBuildRoutes finds those that must "
        "stay in fp32": "layerPrecisions layerOutputTypes",
        "scales come from samples, not from a calibration cache. Give them with --loadInputs, or "
        "with `tune sweep --calibration`": "calib",
        "the gate must run the very engine that is saved, here and with its weights": (
            "stripWeights stripAllWeights weightless runtimePlatform"
        ),
        "weights are never streamed": "allowWeightStreaming weightStreamingBudget",
        "several profiles need a weight each, which `tune sweep --profile` takes": (
            "profile useProfile"
        ),
        "plugins are loaded beside a plan, and never put in it": (
            "setPluginsToSerialize ignoreParsedPluginLibs"
        ),
        "the ONNX parser runs with its defaults": "pluginInstanceNorm pi enablePluginOverride",
        "debug tensors change what is fused. `tune explain` finds where an engine goes wrong": (
            "markDebug markUnfusedTensorsAsDebugTensors saveDebugTensors saveAllDebugTensors"
        ),
        "engines run on the full runtime, with its defaults": (
            "useRuntime leanDLLPath tempfileControls persistentCacheRatio"
        ),
        "it changes the engine, and routetune has no knob for it": (
            "directIO preview l2LimitForTiling decomposableAttentions distributiveIndependence"
        ),
        "a sweep builds routes that no timing cache has seen": "errorOnTimingCacheMiss",
        "trtexec passes it only to its own child processes": "tuningResultFile",
    }
)
