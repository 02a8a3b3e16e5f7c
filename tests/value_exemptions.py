"""Where a call is meant to break a rule of tests/robustness/test_values.py. Each entry is a pair of patterns: one for
the call, and one for "argument, variation: finding"."""

import re

EXEMPTIONS = [
    # Documented views, and objects that hold what they are given.
    (r"^(RaggedTensor\(|ragged.from_(row|off)|DenseFsaVec|Nbest\(|Fsa\(|Fsa.from_dict|do_rnnt_pruning)", "aliased"),
    (r"\.(with_values|to|cpu|detach|\w+_ax[ie]s|unsqueeze|unbind|arange|as_dict|named_tensor_attr)\(", "aliased"),
    (r"^(rows3.__getitem__|connect|fix_for_boundary)", "aliased"),
    # Torch's own arithmetic and layers, with torch's own errors, limits and gradients.
    (r"\.(map|map_values|abs|log|sqrt|add|__mul__|normalize)\(", r"^(self|other|value|alpha), (torch|-inf|inference)"),
    (r"^layer|nn.Transformer|nn.[cC]ross", "-inf|inference|unclear (Runtime|Value|Index|NotImplemented)Error.*/torch/"),
    (r"dot_product_attention", "^(query|key|value), (-inf|torch.float64: refused)"),
    (r"^rows.map\(", "an axis more"),
    (r"\.(eq|ne|add|__mul__)\(", "^(other|value), (-922|an object|a NoneType|a str|a list)"),
    # The answer depends on the dtype.
    (r"to_str_simple\(\)|vectors.max|rows.__getitem__", "torch.*another answer"),
    (r"^Fsa\(", r"^arcs, torch.int64"),  # Scores are packed as 32 bits.
    (r"^layer|nn.Transformer", r"torch.float64: refused"),
    # The answer is a position, a comparison or bits, or has no use for the number.
    (r"argm|sort_\(|\.(eq|ne)\(|remove_values|to_tensor\(graphs\)$|as_dict|arcs_as_tensor", "NaN: dropped"),
    (r"arcs_as_tensor|as_dict|^to_tensor|softmax|^to_|to_str", "-inf: not the limit"),
    (r"ragged.index\(", "default_value, NaN"),
    (r"^properties_to_str", "truncated"),
    (r"smoothed|^pruned_transducer", "^lm, NaN: dropped"),  # In padding, which may hold anything.
    # With no path left, an arc scores -inf and an expectation is 0.
    (r"^push_weights|get_arc_post|stochastic|^expected_cost|^entropy|(?i:^mwer)", "-inf: not the limit"),
    # Anything may be an attribute or a symbol. The errors name the attribute, or the file.
    (r"^Fsa\(|tokens.add", "^(aux_labels|symbol), an object"),
    (r"__setattr__", r"^name|^value.*Error\(.(scores|labels)"),
    (r"^compile_hlg|^Decoder|^(compile|read)_grammar|^transducer_search", "FileNotFoundError"),
    (r"^expected_cost", "^costs, -inf: a NaN gradient"),  # The result is not finite either.
    (r"^tokens.add", "unhashable|belongs to"),
    # Errors that do not yet name the argument.
]

# Valid requests for gigabytes, or for hours.
TOO_LARGE = [
    (r"ragged.arange", "an entry of -?214"),
    (r"^transducer_search", r"^lengths, an entry of (1000|214|429)"),
    (r"^random_fsa_vec|is_rand_equivalent|random_ragged", r"^(npath|max_num_axes), (214|429|922)"),
]


def _matches(table, call, finding):
    return any(re.search(calls, call) and re.search(findings, finding) for calls, findings in table)


def is_exempt(call, finding):
    return _matches(EXEMPTIONS, call, finding)


def is_too_large(call, variation):
    return _matches(TOO_LARGE, call, variation)
