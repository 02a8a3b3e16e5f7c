"""Transducer (RNN-T) losses. docs/transducer.md defines the nodes (s, t), px, py and the boundary."""
