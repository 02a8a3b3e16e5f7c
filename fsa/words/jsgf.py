"""The JSpeech Grammar Format: parsing its rules, and expanding them into arcs."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, NoReturn

from fsa.core.files import naming, read_text, split_fields
from fsa.words.word_arcs import WordArcs

_TOKEN = re.compile(
    r"""(?P<skipped>\s+|//[^\r\n]*|/\*.*?\*/|\{(?:\\.|[^\\}])*\}|\#(?i:JSGF)[^;\r\n]*;?|(?<![^\r\n])\#[^\r\n]*)
    |<(?P<rule>[^<>\s]+)>
    |"(?P<quoted>(?:\\.|[^\\"\r\n])*)"
    |/(?!\*)(?P<weight>[^/\r\n]*)/
    |(?P<mark>[;=|*+()\[\]])
    |(?P<word>[^\s;=|*+()\[\]<>{}"/]+)
    |(?P<stray>.)""",
    re.VERBOSE | re.DOTALL,
)
_SIGNS = re.compile(r"#JSGF\b|<[^<>\s]+>\s*=", re.IGNORECASE)
_HALF = math.log(0.5)


def is_jsgf(text: str) -> bool:
    return _SIGNS.search(text) is not None


class _Token(NamedTuple):
    kind: str
    text: str
    line: int


class _Node(NamedTuple):
    """A "word" or a "rule" has a text. A "sequence", "choice" or "repeat" has parts, and a choice their scores."""

    kind: str
    text: str = ""
    parts: tuple[_Node, ...] = ()
    scores: tuple[float, ...] = ()
    line: int = 0


_NOTHING = _Node("sequence")


@dataclass(eq=False)
class _Grammar:
    path: Path | None
    name: str = ""
    rules: dict[str, _Node] = field(default_factory=dict)
    public: list[str] = field(default_factory=list)
    imports: list[_Token] = field(default_factory=list)


def _tokens(text: str) -> Iterator[_Token]:
    line = 1
    for match in _TOKEN.finditer(re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))):
        kind = match.lastgroup or ""
        if kind == "stray":
            what = "/*" if match.string.startswith("/*", match.start()) else match[0]
            raise ValueError(f"line {line}: {what!r} has no partner, or encloses what it may not")
        if kind != "skipped":
            yield _Token(match[kind] if kind == "mark" else kind, match[kind], line)
        line += match[0].count("\n")
    yield _Token("end", "", line)


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = _tokens(text)
        self._next = next(self._tokens)

    def _take(self, kind: str) -> _Token | None:
        token = self._next
        if token.kind != kind:
            return None
        self._next = next(self._tokens)
        return token

    def _fail(self, expected: str) -> NoReturn:
        found = {"end": "the end", "rule": f"<{self._next.text}>"}.get(self._next.kind, repr(self._next.text))
        hint = "; the rule before may lack its ';'" * (self._next.kind == "=")
        raise ValueError(f"line {self._next.line}: expected {expected}, but found {found}{hint}")

    def _expect(self, kind: str) -> _Token:
        return self._take(kind) or self._fail({"rule": "a <rule>", "word": "a name"}.get(kind, repr(kind)))

    def grammar(self, path: Path | None) -> _Grammar:
        grammar = _Grammar(path)
        while self._next.kind != "end":
            keyword = self._next.text.lower() if self._next.kind == "word" else ""
            if keyword in ("grammar", "import", "public"):
                self._take("word")
            if keyword == "grammar":
                grammar.name = self._expect("word").text
            elif keyword == "import":
                grammar.imports.append(self._expect("rule"))
            else:
                name = self._expect("rule")
                if name.text in grammar.rules or name.text in ("NULL", "VOID"):
                    raise ValueError(f"line {name.line}: the rule <{name.text}> is already defined")
                self._expect("=")
                grammar.rules[name.text] = self._choice()
                grammar.public += [name.text] * (keyword == "public")
            self._expect(";")
        return grammar

    def _choice(self) -> _Node:
        line, weights = self._next.line, []
        parts: list[_Node] = []
        while not parts or self._take("|"):
            if weight := self._take("weight"):
                weights.append(_weight(weight))
            parts.append(self._sequence())
        if weights and (len(weights) < len(parts) or not 0 < sum(weights) < math.inf):
            raise ValueError(f"line {line}: if one alternative has a weight, all need one, and one must be above 0")
        weights = weights or [1.0] * len(parts)
        total = math.log(sum(weights))
        scores = tuple(math.log(weight) - total if weight else -math.inf for weight in weights)
        return _Node("choice", parts=tuple(parts), scores=scores)

    def _sequence(self) -> _Node:
        parts = []
        while part := self._item():
            while repeat := self._take("*") or self._take("+"):
                part = _Node("repeat", parts=(part,))
                part = _optional(part) if repeat.kind == "*" else part
            parts.append(part)
        return _Node("sequence", parts=tuple(parts)) if parts else self._fail("a word, a <rule> or a group")

    def _item(self) -> _Node | None:
        if token := self._take("word") or self._take("rule"):
            return _Node(token.kind, token.text, line=token.line)
        if token := self._take("quoted"):
            words = split_fields(re.sub(r"\\(.)", r"\1", token.text))
            return _Node("sequence", parts=tuple(_Node("word", word) for word in words))
        if token := self._take("(") or self._take("["):
            inner = self._choice()
            self._expect(")" if token.kind == "(" else "]")
            return inner if token.kind == "(" else _optional(inner)
        return None


def _optional(node: _Node) -> _Node:
    return _Node("choice", parts=(node, _NOTHING), scores=(_HALF, _HALF))


def _weight(token: _Token) -> float:
    if not re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?[fF]?\s*", token.text):
        raise ValueError(f"line {token.line}: the weight /{token.text}/ must be a number from 0 up, such as /0.5/")
    return float(token.text.strip().rstrip("fF"))


class _Expander:
    """A rule is laid out once for each state that follows it, so that a reference at its own end becomes a loop."""

    def __init__(self, root: _Grammar) -> None:
        self.arcs, self._root = WordArcs(), root
        self._files: dict[Path, _Grammar] = {root.path.resolve(): root} if root.path else {}
        self._entries: dict[tuple[_Grammar, str, int], int] = {}  # With the state that follows.
        self._open: dict[tuple[_Grammar, str], int] = {}  # The rules being laid out, and what follows each.

    def add(self, node: _Node, home: _Grammar, source: int, dest: int, score: float) -> None:
        arcs = self.arcs
        if node.kind == "word" or node == _NOTHING or (node.kind, node.text) == ("rule", "NULL"):
            arcs.add(source, dest, node.text if node.kind == "word" else None, score)
        elif node.kind == "choice":
            for part, own in zip(node.parts, node.scores):
                self.add(part, home, source, dest, score + own)
        elif node.kind == "sequence":
            states = [source, *(arcs.new_state() for _ in node.parts[1:]), dest]
            for i, part in enumerate(node.parts):
                self.add(part, home, states[i], states[i + 1], 0.0 if i else score)
        elif node.kind == "repeat":
            before, after = arcs.new_state(), arcs.new_state()
            self.add(node.parts[0], home, before, after, 0.0)
            for arc in ((source, before, None, score), (after, before, None, _HALF), (after, dest, None, _HALF)):
                arcs.add(*arc)
        elif node.text != "VOID":
            arcs.add(source, self._entry(node, home, dest), None, score)

    def _entry(self, reference: _Node, home: _Grammar, dest: int) -> int:
        grammar, name = rule = self._resolved(reference, home)
        if self._open.get(rule, dest) != dest:
            cause = "refers to itself before its end, which no finite automaton allows; repeat with * or +"
            raise ValueError(f"{self._place(home, reference.line)}: the rule <{name}> {cause}")
        if (*rule, dest) not in self._entries:
            entry = self._entries[grammar, name, dest] = self.arcs.new_state()
            self._open[rule] = dest
            self.add(grammar.rules[name], grammar, entry, dest, 0.0)
            del self._open[rule]
        return self._entries[grammar, name, dest]

    def _place(self, home: _Grammar, line: int) -> str:
        return f"line {line}" if home is self._root else f"{home.path}: line {line}"

    def _resolved(self, reference: _Node, home: _Grammar) -> tuple[_Grammar, str]:
        owner, _, name = reference.text.rpartition(".")
        if name in home.rules and owner in ("", home.name, home.name.rpartition(".")[2]):
            return home, name
        imported = (each.text.rpartition(".") for each in home.imports)
        sources = [
            full for full, _, what in imported if what in (name, "*") and owner in ("", full, full.split(".")[-1])
        ]
        grammars = {self._imported(full, home, reference.line) for full in sources or filter(None, [owner])}
        found = [grammar for grammar in grammars if name in grammar.public]
        if len(found) != 1:
            cause = "is imported from two grammars" if found else "is not defined, or is not public where it is"
            raise ValueError(f"{self._place(home, reference.line)}: the rule <{reference.text}> {cause}")
        return found[0], name

    def _imported(self, name: str, home: _Grammar, line: int) -> _Grammar:
        """The grammar a.b is the file b.gram or a/b.gram, beside the one that imports it."""
        stems = name.split(".")[-1], name.replace(".", "/"), name
        folders = [each.path.parent for each in (home, self._root) if each.path]
        paths = (folder / (stem + suffix) for folder in folders for stem in stems for suffix in (".gram", ".jsgf"))
        if (path := next(filter(Path.is_file, paths), None)) is None:
            raise ValueError(f"{self._place(home, line)}: there is no file {stems[0]}.gram beside this one to import")
        if path.resolve() not in self._files:
            text = read_text(path)
            with naming(path):
                self._files[path.resolve()] = _Parser(text).grammar(path)
        return self._files[path.resolve()]


def jsgf_arcs(text: str, path: Path | None, rule: str | None) -> WordArcs:
    """The sentences of one `rule`, or else of all the public ones. Imports are looked for beside `path`."""
    try:
        grammar = _Parser(text).grammar(path)
        names = grammar.public if rule is None else [rule.strip("<>")]
        if not names or names[0] not in grammar.rules:
            known = ", ".join(f"<{name}>" for name in list(grammar.rules)[:8]) or "none"
            raise ValueError(f"there is no {f'rule <{names[0]}>' if names else 'public rule'}; the rules are: {known}")
        expander = _Expander(grammar)
        for name in names:
            expander.add(_Node("rule", name), grammar, WordArcs.START, WordArcs.END, -math.log(len(names)))
    except RecursionError:
        raise ValueError("the rules are nested too deeply") from None
    return expander.arcs
