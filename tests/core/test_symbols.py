import pytest

import fsa
from fsa import SymbolTable


def test_a_file_as_people_save_it_round_trips(tmp_path):
    path = tmp_path / "symbols.txt"
    path.write_bytes("\ufeff<blk> 0\r\n\r\n\u5c71\t7\r\n \u3000  2 \r\n\u2028 3".encode())
    table = SymbolTable.from_file(path)
    assert [(i, table[i]) for i in table.ids] == [(0, "<blk>"), (2, "\u3000"), (3, "\u2028"), (7, "\u5c71")]
    assert (table.eps, table.add("new"), table.add("\u5c71"), "new" in table, 9 in table) == (
        "<blk>",
        8,
        7,
        True,
        False,
    )
    table.to_file(path)
    assert SymbolTable.from_file(path) == table


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a 1\nb", "line 2"),
        ("a 1\n\na 2", "line 3.*'a'"),
        ("a 1\nb 1", "line 2.*id 1"),
        ("a -1", "line 1"),
        ("a 1.0", "line 1"),
    ],
)
def test_a_bad_line_is_named(text, cause):
    with pytest.raises(ValueError, match=cause):
        SymbolTable.from_str(text)


def test_merging_refuses_a_contradiction():
    first = SymbolTable.from_str("a 1")
    assert first.merge(SymbolTable.from_str("b 2\na 1")).symbols == ["<eps>", "a", "b"]
    for text in ("b 1", "a 2"):
        with pytest.raises(ValueError, match="'a'"):
            first.merge(SymbolTable.from_str(text))
    with pytest.raises(KeyError):
        first["b"]


def test_symbol_table_with_ideographic_space_token():
    """A character vocabulary holds U+3000; only space and tab separate the fields."""
    table = fsa.SymbolTable.from_str("<blk> 0\n\u5c71 1\n\u3000 2\n\u5ddd\t3\n")
    assert [table[i] for i in range(4)] == ["<blk>", "\u5c71", "\u3000", "\u5ddd"]
