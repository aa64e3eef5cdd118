"""Tiny text models with heads, and their tasks as a sweep would plan and gate them."""

import itertools
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from routetune.configs.settings import Settings, make_settings
from routetune.evaluators import tasks
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.gate import preparation, verdict
from routetune.evaluators.gate.criteria import Criteria
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.tasks.inspection import inspect
from routetune.evaluators.tasks.preparing import prepare
from routetune.session.planning import with_default_score
from support import models, raw_data
from support.raw_data import TABLE, WORDS

TEXTS = [" ".join(words) for words in itertools.combinations(WORDS[4:], 2)]
CLASSES = ("bad", "fair", "good")
TAGS = ("O", "B-ANIMAL", "I-ANIMAL", "B-THING")


@dataclass
class Planned:
    settings: Settings
    workload: Workload

    @property
    def criteria(self):
        return Criteria.of(self.settings, self.workload.info)

    def prepared(self):
        preparation.prepare(self.settings, self.workload)
        preparation.require_sound(self.settings, self.workload, self.criteria)
        return self

    def task(self, spoil=lambda inputs, outputs: outputs):
        """Over the reference, whose outputs `spoil` may change."""
        reference = Reference(self.settings.model)
        return tasks.over_function(lambda x, _: spoil(x, reference.run(x)), self.workload)

    def accuracy(self, *spoil):
        return verdict.check(self.task(*spoil), self.workload, self.criteria, calibrated=False)

    def reason(self, *spoil):
        return self.criteria.reason(self.accuracy(*spoil))


def planned(model, inputs=None, **options):
    inputs = inputs or samples(model.parent)
    settings = make_settings(None, {"model": model, "inputs": inputs, **options})
    settings = prepare(settings, [model.parent], Path("store"))
    info = inspect(settings)
    folder = Path(f"workload-{len(list(Path().glob('workload-*')))}")
    return Planned(with_default_score(settings, info), Workload(folder, info))


def samples(folder):
    """Those that a builder wrote beside its model."""
    return str(next(folder.glob("samples.*")))


def _model(folder, table, result, body, configuration):
    """It looks each token up in `table`, and hides the padding."""
    raw_data.tokenizer(folder)
    raw_data.write_json(folder / "config.json", configuration)
    model = models.build(
        "(int64[batch,sequence] input_ids, int64[batch,sequence] attention_mask)"
        f" => (float[{result}] logits)",
        f"""rows = Gather(table, input_ids)
            mask = Cast<to=1>(attention_mask)
            column = Unsqueeze(mask, last)
            tokens = Mul(rows, column)
            {body}""",
        table=np.float32(table),
        last=[2],
        axis=[1],
    )
    return models.save(model, folder / "model.onnx")


def _summing(folder, table, configuration):
    body = "logits = ReduceSum<keepdims=0>(tokens, axis)"
    return _model(folder, table, f"batch,{table.shape[1]}", body, configuration)


def logits(*texts):
    """What `classifier` makes of a text or a pair. `reranker` has the first column."""
    ids = [2] + [WORDS.index(word) for text in texts for word in [*text.split(), "[SEP]"]]
    return TABLE[ids].sum(axis=0)


def classifier(folder, classes=CLASSES, **configuration):
    model = _summing(
        folder, TABLE[:, : len(classes)], {"id2label": dict(enumerate(classes)), **configuration}
    )
    (folder / "samples.txt").write_text("\n".join(TEXTS))
    return model


def reranker(folder, **configuration):
    model = _summing(folder, TABLE[:, :1], {"id2label": {0: "LABEL_0"}, **configuration})
    lines = [json.dumps({"query": query, "passages": TEXTS[:12]}) for query in ("cat", "a dog")]
    (folder / "samples.jsonl").write_text("\n".join(lines))
    return model


def tagger(folder):
    """`cat` and `dog` begin an ANIMAL, `sat` and `ran` carry it on, and `mat` is a THING."""
    own = {"cat": 1, "dog": 1, "sat": 2, "ran": 2, "mat": 3}
    table = 4 * np.eye(len(TAGS))[[own.get(word, 0) for word in WORDS]]
    shape = f"batch,sequence,{len(TAGS)}"
    configuration = {"id2label": dict(enumerate(TAGS))}
    model = _model(folder, table, shape, "logits = Identity(tokens)", configuration)
    (folder / "samples.txt").write_text("\n".join(TEXTS))
    return model
