"""Tiny models in parts, and of speech. Each answers with the words that it was given."""

import numpy as np

from support import models, raw_data
from support.raw_data import WORDS, write_json

RATE = 16_000
WORD_S = 0.25
END = WORDS.index("[SEP]")
SIZE = len(WORDS)
CACHE = f"float[1,1,past,{SIZE}]"
CROSS = f"float[1,1,source,{SIZE}]"
HIDDEN = f"float[1,source,{SIZE}]"
STEP_OUTPUTS = f'float[1,1,{SIZE}] logits, float[1,1,total,{SIZE}] "present.0.decoder.key"'
CONSTANTS = {"eye": np.eye(SIZE, dtype=np.float32), "one": [1]}
# The centres of twelve mel bands, from Transformers' mel_filter_bank.
_BAND_HZ = (232, 464, 696, 928, 1180, 1499, 1904, 2419, 3073, 3904, 4959, 6299)


def _step(past, cross, offset, suffix=""):
    """Scores the source's token at `offset` from the number of tokens in the cache."""
    body = f"""
        row~ = Gather(eye, input_ids)
        new~ = Unsqueeze(row~, one)
        "present.0.decoder.key~" = {f"Concat<axis=2>({past}, new~)" if past else "Identity(new~)"}
        total~ = Shape<start=2, end=3>("present.0.decoder.key~")
        length~ = Shape<start=2, end=3>({cross})
        last~ = Sub(length~, one)
        shift~ = Constant<value_ints=[{offset - 1}]>()
        wanted~ = Add(total~, shift~)
        place~ = Min(wanted~, last~)
        copied~ = Gather<axis=2>({cross}, place~)
        flat~ = Squeeze(copied~, one)
        logits~ = MatMul(flat~, scale)"""
    return body.replace("~", suffix)


def _save(folder, part, signature, body, **constants):
    used = {**CONSTANTS, "scale": 10 * CONSTANTS["eye"], **constants}
    used = {name: value for name, value in used.items() if f"{name}," in body or f"{name})" in body}
    models.save(models.build(signature, body, **used), folder / f"{part}.onnx")


def _decoder(folder, name, offset):
    past, cross = '"past_key_values.0.decoder.key"', '"past_key_values.0.encoder.key"'
    signature = f"(int64[1,1] input_ids, {CACHE} {past}, {CROSS} {cross}) => ({STEP_OUTPUTS})"
    _save(folder, name, signature, _step(past, cross, offset))


def _batching_decoder(folder, *, masks):
    """As `_decoder`, for any number of rows. Without a mask, it takes padding for a token."""
    past, cross = '"past_key_values.0.decoder.key"', '"past_key_values.0.encoder.key"'
    inputs = f"int64[n,1] input_ids, float[n,1,past,{SIZE}] {past}, float[n,1,s,{SIZE}] {cross}"
    body = _step(past, cross, 1)
    if masks:
        inputs += ", int64[n,s] encoder_attention_mask"
        lookup = """lengths = ReduceSum(encoder_attention_mask, one) ends = Sub(lengths, one)
            own = Min(wanted, ends) index = Unsqueeze(own, one) rows = Squeeze(CROSS, one)
            flat = GatherND<batch_dims=1>(rows, index) logits = MatMul(flat, scale)"""
        body = body[: body.index("place =")] + lookup.replace("CROSS", cross)
    outputs = STEP_OUTPUTS.replace("[1,", "[n,")
    _save(folder, "decoder_model", f"({inputs}) => ({outputs})", body)


def echo_model(folder, form="own"):
    """Its `own` form takes one row. `batching` and `unmasked` take more.

    Optimum's forms are `split` and `merged`.
    """
    raw_data.tokenizer(folder)
    stated = {"decoder_start_token_id": 0, "eos_token_id": END, "vocab_size": SIZE}
    write_json(folder / "config.json", {"is_encoder_decoder": True, **stated})
    write_json(folder / "generation_config.json", {"max_position_embeddings": 16})
    encoded = '"present.0.encoder.key"'
    if form in ("own", "batching", "unmasked"):
        body = f"rows = Gather(eye, input_ids) {encoded} = Unsqueeze(rows, one)"
        inputs = "int64[1,source] input_ids" + ", int64[1,source] attention_mask" * (form != "own")
        _save(folder, "encoder_model", f"({inputs}) => ({CROSS} {encoded})", body)
        _decoder(folder, "decoder_model", 1)
        if form != "own":
            _batching_decoder(folder, masks=form == "batching")
        return folder
    signature = f"(int64[1,source] input_ids) => ({HIDDEN} last_hidden_state)"
    _save(folder, "encoder_model", signature, "last_hidden_state = Gather(eye, input_ids)")
    inputs = f"int64[1,1] input_ids, {HIDDEN} encoder_hidden_states"
    if form == "split":
        body = f"{encoded} = Unsqueeze(encoder_hidden_states, one)" + _step(None, encoded, 1)
        _save(folder, "decoder_model", f"({inputs}) => ({STEP_OUTPUTS}, {CROSS} {encoded})", body)
        _decoder(folder, "decoder_with_past_model", 1)
        return folder
    past, cross = '"past_key_values.0.decoder.key"', '"past_key_values.0.encoder.key"'
    body = f"""logits, "present.0.decoder.key", {encoded} = If(use_cache_branch) <
        then_branch = later () => (logits_b, "present.0.decoder.key_b", stand_in) {{
            {_step(past, cross, 1, "_b")}
            stand_in = Identity(new_b) }},
        else_branch = first () => (logits_a, "present.0.decoder.key_a", keys) {{
            keys = Unsqueeze(encoder_hidden_states, one)
            {_step(None, "keys", 1, "_a")} }}>"""
    inputs += f", {CACHE} {past}, float[1,1,kept,{SIZE}] {cross}, bool[1] use_cache_branch"
    outputs = f"{STEP_OUTPUTS}, float[1,1,given,{SIZE}] {encoded}"
    _save(folder, "decoder_model_merged", f"({inputs}) => ({outputs})", body)
    return folder


def whisper_model(folder):
    """It hears a second at a time, and each quarter's loudest mel band is a token."""
    raw_data.tokenizer(folder)
    extractor = {"feature_extractor_type": "WhisperFeatureExtractor", "sampling_rate": RATE}
    sizes = {"chunk_length": 1, "feature_size": SIZE, "n_fft": 400, "hop_length": 160}
    write_json(folder / "preprocessor_config.json", extractor | sizes)
    write_json(folder / "config.json", {"is_encoder_decoder": True, "max_target_positions": 12})
    tokens = {"decoder_start_token_id": 2, "eos_token_id": END, "no_timestamps_token_id": SIZE - 1}
    choices = {"lang_to_id": {"<|en|>": 0, "<|de|>": 1}, "task_to_id": {"transcribe": 2}}
    choices["forced_decoder_ids"] = [[1, None], [2, 2]]
    write_json(folder / "generation_config.json", tokens | choices)
    _save(
        folder,
        "encoder_model",
        f'(float[1,{SIZE},100] input_features) => (float[1,1,5,{SIZE}] "present.0.encoder.key")',
        """pooled = AveragePool<kernel_shape=[25], strides=[25]>(input_features)
           rows = Transpose<perm=[0,2,1]>(pooled)
           biased = Add(rows, silence)
           ended = Concat<axis=1>(biased, stop)
           "present.0.encoder.key" = Unsqueeze(ended, one)""",
        silence=CONSTANTS["eye"][0] / 4,
        stop=CONSTANTS["eye"][END][None, None],
    )
    _decoder(folder, "decoder_model", -3)
    return folder


def ctc_model(folder):
    """Each tenth of a second is an A if it is above zero, a B if below, and else a space."""
    extractor = {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "do_normalize": False}
    write_json(folder / "preprocessor_config.json", {**extractor, "sampling_rate": RATE})
    write_json(folder / "vocab.json", {"<pad>": 0, "|": 1, "A": 2, "B": 3})
    model = models.build(
        "(float[batch,samples] input_values) => (float[batch,frames,4] logits)",
        """channel = Unsqueeze(input_values, one)
           means = AveragePool<kernel_shape=[1600], strides=[1600]>(channel)
           frames = Transpose<perm=[0,2,1]>(means)
           scores = Mul(frames, signs)
           logits = Add(scores, bias)""",
        one=[1],
        signs=np.float32([0, 0, 10, -10]),
        bias=np.float32([0, 1, 0, 0]),
    )
    return models.save(model, folder / "model.onnx")


def levels(letters):
    """What `ctc_model` hears as these letters."""
    return np.repeat(np.float32([{"A": 0.5, "B": -0.5, " ": 0}[c] for c in letters]), 3200)


def tones(text, rate=RATE):
    """What `whisper_model` hears as these words. A dash is a pause."""
    times = np.arange(round(WORD_S * rate)) / rate
    pitches = [0 if word == "-" else _BAND_HZ[WORDS.index(word)] for word in text.split()]
    return np.float32(np.concatenate([np.sin(2 * np.pi * hz * times) for hz in pitches]) / 2)


def clip(path, samples, rate=RATE):
    path.parent.mkdir(parents=True, exist_ok=True)
    import soundfile  # The tests that use only texts can then run without it.

    soundfile.write(path, samples, rate)
    return path
