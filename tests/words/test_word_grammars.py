"""Reading grammars. Python's regular expressions are the oracle for JSGF."""

import itertools
import math
import random
import re

import pytest

import fsa


def score_of(grammar, sentence):
    words, table = sentence.split(), grammar.labels_sym
    if not all(word in table for word in words):
        return -math.inf
    paths = fsa.intersect(fsa.arc_sort(fsa.remove_epsilon(grammar)), fsa.linear_fsa([table[word] for word in words]))
    paths = fsa.create_fsa_vec([fsa.top_sort(fsa.connect(paths))])
    return paths.get_tot_scores(use_double_scores=True, log_semiring=True).item()


def sentences(grammar, longest=4):
    """By following every path."""
    arcs, found, seen, stack = grammar.arcs_as_tensor()[:, :3].tolist(), set(), set(), [(0, ())]
    while stack:
        if (place := stack.pop()) in seen or len(place[1]) > longest:
            continue
        seen.add(place)
        for _, dest, label in (arc for arc in arcs if arc[0] == place[0]):
            if label == -1:
                found.add(" ".join(place[1]))
            else:
                stack.append((dest, place[1] + ((grammar.labels_sym[label],) if label else ())))
    return found


def random_expansion(rng, depth, rules):
    """As JSGF and as a regular expression. Some parts become rules."""
    if depth == 0:
        return rng.choice([("a", "a"), ("b", "b"), ('"a b"', "ab"), ("c {tag}", "c"), ("<NULL>", "")])
    (one, first), (two, second) = (random_expansion(rng, rng.randrange(depth), rules) for _ in range(2))
    rules.append(f"<r{len(rules)}> = {one} | {two} <r{len(rules)}>;")
    return rng.choice(
        [
            (f"{one} {two}", first + second),
            (f"({one} | {two})", f"(?:{first}|{second})"),
            (f"(/2/ {one} | /0/ {two} | /1/ <VOID>)", first),
            (f"[{one}] {two}", f"(?:{first})?{second}"),
            (f"({one})* {two}", f"(?:{first})*{second}"),
            (f"({one})+", f"(?:{first})+"),
            (f"<r{len(rules) - 1}>", f"(?:{second})*{first}"),
        ]
    )


@pytest.mark.parametrize("seed", range(40))
def test_jsgf_accepts_what_its_regular_expression_does(seed):
    rules = []
    text, pattern = random_expansion(random.Random(seed), 4, rules)
    grammar = fsa.read_grammar("\n".join(["#JSGF V1.0;", "grammar g;", f"public <s> = {text} | c c c c;", *rules]))
    texts = ("".join(each) for size in range(5) for each in itertools.product("abc", repeat=size))
    assert sentences(grammar) == {" ".join(each) for each in texts if re.fullmatch(f"{pattern}|cccc", each)}


def test_weights_are_probabilities():
    grammar = fsa.read_grammar("public <s> = (/3/ open | /1.0f/ shut) [the] door+;")
    assert score_of(grammar, "open door") == pytest.approx(math.log(0.75 / 2 / 2))
    assert score_of(grammar, "shut the door door") == pytest.approx(math.log(0.25 / 2 / 4))
    assert score_of(fsa.read_grammar(["a", "b c", "a", "d"]), "b c") == pytest.approx(-math.log(3))


def test_imports_and_the_choice_of_a_rule(tmp_path):
    (tmp_path / "com").mkdir()
    (tmp_path / "com/digits.gram").write_text("grammar com.digits; public <digit> = one | <other>; <other> = two;")
    (tmp_path / "main.gram").write_text(
        "grammar main; import <com.digits.*>; /* a\ncomment */ <other> = no; // another\n"
        "public <dial> = dial <digit>; public <quit> = <main.other> <digits.digit>;"
    )
    assert sentences(fsa.read_grammar(tmp_path / "main.gram")) == {"dial one", "dial two", "no one", "no two"}
    assert sentences(fsa.read_grammar(tmp_path / "main.gram", rule="<other>")) == {"no"}


@pytest.mark.parametrize(
    "text",
    [
        "go left\nstop\n",
        "\ufeff# commands\r\n\r\ngo\tleft \r\nstop\r\nstop",
        "\ufeff#jsgf v1.0 UTF-8 en\r\nGRAMMAR g;\r\nPUBLIC <s> =\tgo left\r\n | stop ;",
        "7 1 go 0.5\n1 2 left left\n7 2 stop stop 1e-2\n2 0.1\n",
    ],
)
def test_each_kind_of_file_gives_the_same_sentences(tmp_path, text):
    (tmp_path / "g").write_bytes(text.encode())
    grammar = fsa.read_grammar(tmp_path / "g")
    fsa.write_openfst(grammar, tmp_path / "g.fst")
    assert sentences(grammar) == sentences(fsa.read_grammar(tmp_path / "g.fst")) == {"go left", "stop"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("public <s> = a\n<t> = b;", "line 2: expected ';'.*may lack"),
        ("public <s> = (a | );", "line 1: expected a word"),
        ("public <s> = a;\n\n/* open", r"line 3: '/\*' has no partner"),
        ("public <s> =\n<t>;", "line 2: the rule <t> is not defined"),
        ("public <s> = a <s> b | c;", "refers to itself before its end"),
        ("public <s> = <s> a | b;", "refers to itself before its end"),
        ("public <s> = /1/ a | b;", "all need one"),
        ("public <s> = /1,5/ a | /1/ b;", "/1,5/ must be a number"),
        ("public <s> = a; <s> = b;", "already defined"),
        ("<s> = a;", "no public rule; the rules are: <s>"),
        ("import <x.*>; public <s> = <t>;", "no file x.gram"),
        ("public <s> = <VOID> a;", "no sentence"),
        ("public <s> = " + "(" * 5000, "nested too deeply"),
        ("\n\n", "no sentence"),
        ("0 1 7\n1\n", "ids and no words"),
        ("0 1 a\n0 1 b\n1 2 c d e\n1\n", "line 3: expected"),
        ("\\data\\\nngram 1=1\n", "n-gram model"),
        ('<?xml version="1.0"?>\n<grammar>\nyes\n</grammar>', "in SRGS"),
        ("#ABNF 1.0;\nlanguage en;\n$a = yes;", "in SRGS"),
        ("# yes\nFSG_BEGIN a\nTRANSITION 0 1 1.0 yes\nFSG_END", "in Sphinx's FSG"),
        ('["yes",\n"no"', "line 2"),
        ('// exported\n["yes", "no"]', "line 1"),
        ('{"a":\n["yes"]}', "must be a list"),
        ('["yes", 1]', "must be strings"),
    ],
)
def test_a_bad_grammar_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "g.gram").write_text(text)
    with pytest.raises(ValueError, match=rf"g\.gram: .*{message}"):
        fsa.read_grammar(tmp_path / "g.gram")


def test_rules_that_multiply_are_stopped(monkeypatch):
    monkeypatch.setattr("fsa.words.word_arcs.MOST_ARCS", 1000)
    rules = "".join(f"<r{i}> = <r{i + 1}> <r{i + 1}>;" for i in range(60))
    with pytest.raises(ValueError, match="expands to over 1,000 arcs"):
        fsa.read_grammar(f"public {rules} <r60> = a;")


def test_a_json_list_holds_sentences(tmp_path):
    (tmp_path / "g.json").write_text('["go left", "stop"]')
    assert sentences(fsa.read_grammar(tmp_path / "g.json")) == {"go left", "stop"}
