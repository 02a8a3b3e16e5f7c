"""`fsa compile`: build a decoding graph from tokens and a language model."""

import argparse
import sys
from typing import Any

from fsa.cli.graph_files import checked_output
from fsa.decoding.graph import DecodingGraph
from fsa.decoding.hlg import compile_hlg
from fsa.io.saved import save
from fsa.words.lexicon import Lexicon
from fsa.words.vocabulary import UNKNOWN_COST, UNKNOWN_TOKEN_COST


def _name_or_id(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def add_blank_argument(parser: argparse.ArgumentParser) -> None:
    meaning = "a name or id (default: by the tokens' names and the network's output)"
    parser.add_argument("--blank", type=_name_or_id, metavar="TOKEN", help=meaning)


def add_lexicon_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tokens", metavar="FILE", help="lines of `token [id]`, a vocab.json or a tokenizer.json")
    spelling = parser.add_mutually_exclusive_group()
    spelling.add_argument(
        "--lexicon",
        metavar="FILE",
        help="lines of `word [probability] token token ...` (default: spell words letter by letter)",
    )
    spelling.add_argument("--sentencepiece", metavar="FILE", help="a model that spells words, and can give the tokens")
    add_blank_argument(parser)
    parser.add_argument("--silence", type=_name_or_id, metavar="TOKEN", help="a token that may stand between words")
    parser.add_argument(
        "--silence-cost", type=float, default=0.0, metavar="X", help="nats for each silence (default: %(default)s)"
    )


def lexicon_from(args: argparse.Namespace) -> Lexicon:
    """With no --lexicon, it lists no words, and spells any by rule."""
    tokens = args.tokens
    options = {"blank": args.blank, "silence": args.silence, "silence_cost": args.silence_cost}
    if args.sentencepiece is not None:
        return Lexicon.from_sentencepiece(args.sentencepiece, tokens, **options)
    if tokens is None:
        raise ValueError("give --tokens, or a model with --sentencepiece")
    if args.lexicon is not None:
        return Lexicon.from_file(args.lexicon, tokens, **options)
    return Lexicon((), tokens, **options)


def add_vocabulary_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--closed-vocabulary", action="store_true", help="decode only the model's words")
    for flag, default, what in (
        ("--unknown-cost", UNKNOWN_COST, "a word that the model lacks"),
        ("--unknown-token-cost", UNKNOWN_TOKEN_COST, "each token of such a word"),
    ):
        parser.add_argument(
            flag, type=float, default=default, metavar="X", help=f"nats for {what} (default: {default})"
        )


def vocabulary_options(args: argparse.Namespace, lexicon: Lexicon) -> dict[str, Any]:
    """Those that `compile_hlg` and `Decoder.from_lm` share."""
    if args.closed_vocabulary and args.lm is None and lexicon._writes_words:
        raise ValueError("--closed-vocabulary keeps to the words of a language model, so it needs --lm")
    return {
        "open_vocabulary": not args.closed_vocabulary and lexicon._writes_words,
        "unknown_cost": args.unknown_cost,
        "unknown_token_cost": args.unknown_token_cost,
    }


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_lexicon_arguments(parser)
    parser.add_argument(
        "--lm",
        metavar="FILE",
        help="a language model: ARPA, a KenLM trie, or ours (default: none, for greedy decoding)",
    )
    add_vocabulary_arguments(parser)
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the graph file to write")


def run(args: argparse.Namespace) -> None:
    output = checked_output(args.output, args.tokens, args.lm, args.lexicon, args.sentencepiece)
    lexicon = lexicon_from(args)
    graph = compile_hlg(lexicon.tokens, args.lm, lexicon, **vocabulary_options(args, lexicon), progress=True)
    save(graph, output)
    vocabulary = DecodingGraph.from_fsa(graph).vocabulary
    words = f"{len(vocabulary.known_words()):,} words{' and an open vocabulary' * vocabulary.is_open}"
    print(f"wrote {output}: {words}, {graph.shape[0]:,} states, {graph.num_arcs:,} arcs", file=sys.stderr)
