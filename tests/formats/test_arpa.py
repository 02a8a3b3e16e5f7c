import gzip

import pytest

import fsa
from examples import ARPA, same


def grammar(path, data):
    path.write_bytes(data)
    return fsa.grammar_fsa(fsa.read_arpa(path), fsa.SymbolTable.from_str("a 1\nab 2\ncab 3"))


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(ARPA.encode()),
        ARPA.replace("\n", "\r\n").encode("utf-8-sig"),
        ARPA.replace("\n", "\r").encode(),
        ("A title, which mentions \\data\\ too\n\n" + ARPA.replace("\t", "  ").replace("=", " = ")).encode(),
        ARPA.replace(" ", "\t").replace("\n\n", "\n").strip().encode(),
    ],
    ids=["gzip", "windows", "cr", "title", "tabs"],
)
def test_files_as_people_save_them_read_alike(tmp_path, data):
    assert same(grammar(tmp_path / "lm", data), grammar(tmp_path / "clean", ARPA.encode()))


def test_counts_that_disagree_with_the_header_give_a_warning(tmp_path):
    with pytest.warns(UserWarning, match=r"promises \[6, 9, 1\].*\[6, 4, 1\]"):
        grammar(tmp_path / "lm", ARPA.replace("2=4", "2=9").encode())


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not an ARPA file"),
        (ARPA[: ARPA.index("\\3-grams")].encode(), "line 19.*truncated"),
        (gzip.compress(ARPA.encode())[:-20], "truncated"),
        (ARPA.replace("-0.3\ta ab", "-0.3\ta abba").encode(), "line 16: the word 'abba' has no unigram"),
        (ARPA.replace("-0.3\ta ab", "-0.3\ta").encode(), "line 16: a 2-gram has"),
        (ARPA.replace("-0.3\ta ab", "-0,3\ta ab").encode(), "line 16.*'-0,3'"),
        (ARPA.replace("\\2-grams", "\\4-grams").encode(), "line 14: expected"),
        (ARPA.replace("zoo", "caf\xe9").encode("latin-1"), "line 12.*not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_file_names_the_line_and_the_cause(tmp_path, data, cause):
    with pytest.raises(ValueError, match=f"lm: .*{cause}"):
        grammar(tmp_path / "lm", data)


def test_a_repeated_ngram_keeps_its_first_line(tmp_path):
    repeats = ARPA.replace("-0.25\tcab a\n", "-0.25\tcab a\n-2\ta ab\t-1\n").replace("-1.3\tzoo", "-1.3\tzoo\n-5\tab")
    with pytest.warns(UserWarning, match="2 of the lines repeat an n-gram, such as 'ab'"):
        assert same(grammar(tmp_path / "lm", repeats.encode()), grammar(tmp_path / "clean", ARPA.encode()))
