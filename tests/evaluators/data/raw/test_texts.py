"""Files of texts, as people save them."""

import pytest

from routetune import InputError
from routetune.evaluators.data.raw import texts

WANTED = ["Yes, the café", 'A "dog" ran']


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return texts.read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", 'Yes, the café\nA "dog" ran'),
        ("a.TXT", '\ufeffYes, the café \r\n\r\n  \r\nA "dog" ran\r\n'),
        ("a.txt", 'Yes, the café\rA "dog" ran'.encode("utf-16")),
        ("a.jsonl", '"Yes, the café"\n\n"A \\"dog\\" ran"\n'),
        ("a.jsonl", '{"id": 1, "Text": "Yes, the café"}\n{"text": "A \\"dog\\" ran"}'),
        ("a.jsonl", '{"body": "Yes, the café"}\n{"body": "A \\"dog\\" ran"}'),
        ("a.csv", '"Yes, the café"\n"A ""dog"" ran"\n'),
        ("a.csv", 'id,text\n1,"Yes, the café"\n,\n2,"A ""dog"" ran"\n'),
        ("a.csv", 'sep=;\nid; Sentence ;\n1;Yes, the café;\n2;"A ""dog"" ran";\n'),
        ("a.csv", 'Reviews\n\nid,text\n1,"Yes, the café"\n2,"A ""dog"" ran"\n'),
        ("a.csv", 'text\nYes, the café\n"A ""dog"" ran"\n'),
        ("a.csv", '```csv\ntext\n"Yes, the café"\n"A ""dog"" ran"\n```\n'),
        ("a.tsv", 'id,text\n1,"Yes, the café"\n2,"A ""dog"" ran"\n'),
        ("a.tsv", 'sentence\tid\nYes, the café\t1\nA "dog" ran\t2\n'),
    ],
)
def test_every_form_gives_the_same_texts(tmp_path, name, content):
    assert read(tmp_path, name, content).texts == WANTED


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
@pytest.mark.parametrize("fifth", ["Reviews", "Questions, anyone?", "text"])
@pytest.mark.parametrize("above", ["", "text\n", "My reviews\n\nText\n"])
@pytest.mark.parametrize("line_end", ["\n", "\r\r\n"])
def test_a_text_that_reads_like_a_heading_is_kept(tmp_path, name, fifth, above, line_end):
    written = ["good", "bad", "so so", "fine", fifth, "poor", "great"]
    assert read(tmp_path, name, above + line_end.join(written)).texts == written


@pytest.mark.parametrize("row", ["{text}", "{text}\t{id}", "{id}\t{text}", "{id}\t{text}\t{id}"])
@pytest.mark.parametrize("last", ['a disk of 5"', '"Never', 'he said "no" twice'])
def test_lone_quotes_between_tabs_join_no_rows(tmp_path, row, last):
    written = ['"Great', "so so", last, "fine"]
    lines = [row.format(text=text, id=n) for n, text in enumerate(written)]
    content = "\n".join([row.format(text="text", id="n"), *lines])
    assert read(tmp_path, "a.tsv", content).texts == written


def test_one_column_keeps_line_breaks_and_separators(tmp_path):
    assert read(tmp_path, "a.csv", 'text\n"a\nb"\nc;\nd').texts == ["a\nb", "c;", "d"]


def test_a_spreadsheet_may_quote_between_tabs(tmp_path):
    found = read(tmp_path, "a.tsv", 'id\ttext\n7\t"two\nlines"\n3\t"a ""dog"""\n')
    assert (found.texts, found.ids) == (["two\nlines", 'a "dog"'], ["7", "3"])


def test_a_column_of_labels_stays_with_its_texts(tmp_path):
    found = read(tmp_path, "a.csv", 'label,text\nbad,"two\nlines"\ngood,\ngood,fine\n')
    assert (found.texts, found.labels) == (["two\nlines", "fine"], ["bad", "good"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "\n \n", "holds no text"),
        ("a.txt", "café".encode("cp1252"), "not UTF-8"),
        ("a.txt", "cat".encode("utf-16-le"), "not UTF-8"),
        ("a.jsonl", '"a"\n{"text": }', "Line 2 .* is not JSON"),
        ("a.jsonl", '{"text": "a"}\n{"text": 3}', "Line 2 .* has no text"),
        ("a.jsonl", '{"en": "a", "fr": "b"}', "not clear .* 'en', 'fr'"),
        ("a.csv", "query,document\na,b\n", "not clear .* 'query', 'document'"),
        ("a.csv", "Mine\ntext\na\n", "'text' in .* could be a text, or a heading"),
        ("a.csv", "1,a\n2,b\n3,Reviews\n4,c\n", "not clear .* '1', 'a'"),
        ("a.csv", "en;fr\na;b\n", "not clear .* 'en', 'fr'"),
        ("a.csv", "id,text\n1,Yes, it is\n", "more cells than the header"),
        ("a.csv", 'id,text\n1,"open\n2,b\n', "Close its quotes"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id;Passage;Query;label\n1;b, c;a;1\n;;;\n2;e;d;0\n"),
        ("a.tsv", "sentence1\tsentence2\tlabel\na\tb, c\t1\nd\te\t0"),
        ("a.jsonl", '{"premise": "a", "hypothesis": "b, c"}\n{"hypothesis": "e", "premise": "d"}'),
        ("a.jsonl", '["a", "b, c"]\n\n["d", "e"]'),
    ],
)
def test_pairs_are_read_in_their_own_order(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert texts.read(tmp_path / name, takes_pairs=True).texts == [("a", "b, c"), ("d", "e")]


def test_half_a_pair_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("query,passage\na,b\nc,\n")
    with pytest.raises(InputError, match="pair with 'c'.*only one text"):
        texts.read(tmp_path / "a.csv", takes_pairs=True)


@pytest.mark.parametrize(
    ("last", "kept"),
    [("Total\t2", []), ("SUM:\t", []), ("Total\t3", []), ("Total\t1", ["Total"])],
)
def test_a_spreadsheets_total_is_no_text(tmp_path, last, kept):
    (path := tmp_path / "t.tsv").write_text(f"text\tlabel\nfine\t1\ndull\t0\ngood\t1\n{last}")
    assert texts.read(path).texts == ["fine", "dull", "good", *kept]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("text\tlabel\nfine\t1\ndull\t0\nTotal\t1", "could be data or a total"),
        ("label\n1\n0", "not clear where the texts"),
    ],
)
def test_what_may_be_no_text_is_refused(tmp_path, content, cause):
    (path := tmp_path / "t.tsv").write_text(content)
    with pytest.raises(InputError, match=cause):
        texts.read(path)
