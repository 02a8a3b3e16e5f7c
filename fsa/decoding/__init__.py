"""From a network's output to words: decoding graphs, word lattices, results and alignment."""
