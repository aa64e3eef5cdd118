"""Tiny classifiers, rerankers and taggers beside their libraries. They need the `torch` extra."""

from pathlib import Path

import numpy as np
import pytest

from routetune import InputError
from routetune.evaluators.checkpoints.contents import MODEL, Checkpoint, notes_of
from routetune.evaluators.tasks.tag import entities
from routetune.evaluators.tasks.tag.words import Words
from support import heads, raw_data
from support.raw_data import TINY

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from routetune.evaluators.checkpoints import answers, exporting, text  # noqa: E402
from routetune.evaluators.model.reference import Reference  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def exported(kind, **stated):
    """Return the export's notes, and a function that asks its library again."""
    torch.manual_seed(0)
    kind(transformers.BertConfig(**TINY, **stated)).save_pretrained("saved")
    raw_data.tokenizer(Path("saved"))
    exporting.export(Checkpoint.at(Path("saved").absolute()), Path("export").absolute())

    @torch.no_grad()
    def compare_again():
        model, tokenizer = kind.from_pretrained("saved"), text.own_tokenizer(Path("saved"))
        asked = answers.of_its_tasks(model, tokenizer, heads.TEXTS, answers.TEXT_DIMS)
        references = {MODEL: Reference(Path("export", MODEL))}
        return answers.compared(Path("export").absolute(), references, asked, Path("saved"))

    return notes_of(Path("export"))[0], compare_again


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


def test_one_logit_is_held_to_both_the_cross_encoder_and_the_pipeline(monkeypatch):
    pytest.importorskip("sentence_transformers")
    identity = {"activation_fn": "torch.nn.modules.linear.Identity"}
    kind = transformers.BertForSequenceClassification
    note, compare_again = exported(kind, num_labels=1, sentence_transformers=identity)
    assert "4 test calls were answered as its library does" in note
    for spoiled in ("rerank.task.activation_of", "classify.task.sigmoid"):
        with monkeypatch.context() as patch, pytest.raises(InputError, match="its own library"):
            wrong = (lambda _: np.tanh) if "rerank" in spoiled else np.tanh
            patch.setattr(f"routetune.evaluators.tasks.{spoiled}", wrong)
            compare_again()


def test_a_tagger_is_held_to_the_pipeline(monkeypatch):
    kind = transformers.BertForTokenClassification
    note, compare_again = exported(kind, id2label=dict(enumerate(heads.TAGS)))
    assert "4 test calls were answered as its library does" in note
    assert compare_again() == len(heads.TEXTS)
    monkeypatch.setattr(entities, "OUTSIDE", "ANIMAL")
    with pytest.raises(InputError, match="its own library"):
        compare_again()


@pytest.mark.filterwarnings("ignore:Tokenizer does not support real words")
@pytest.mark.parametrize("kind", ["BertWordPiece", "ByteLevelBPE", "SentencePieceUnigram"])
def test_words_are_those_of_the_pipeline_with_each_kind_of_tokenizer(kind):
    own = getattr(pytest.importorskip("tokenizers"), f"{kind}Tokenizer")()
    more = {"unk_token": "[UNK]"} if "Unigram" in kind else {}
    own.train_from_iterator(answers.TEXTS, 300, special_tokens=["[UNK]"], **more)
    own.save("tokenizer.json")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file="tokenizer.json", **more)
    tokenizer.unk_token = "[UNK]"
    model = transformers.BertForTokenClassification(transformers.BertConfig(**TINY))
    reader = transformers.TokenClassificationPipeline(
        model=model, tokenizer=tokenizer, device="cpu"
    )
    first = transformers.pipelines.AggregationStrategy.FIRST
    words, plain = Words(Path()), "Nobody told Anna, or the bridgeman."
    for written in (*answers.TEXTS[2:4], "a\nlate  한국 İt", plain):
        found = own.encode(written)
        scores = np.ones((len(found.ids), 2))
        given = found.ids, scores, found.offsets, found.special_tokens_mask, first
        expected = reader.aggregate_words(reader.gather_pre_entities(written, *given), first)
        ours = words.of_text(written, found)
        assert [word[1:] for word in ours] == [(each["start"], each["end"]) for each in expected]
    firsts = words.first_tokens(np.array([found.ids]), np.ones((1, len(found.ids)), bool))
    assert np.flatnonzero(firsts).tolist() == [word.token for word in ours]
