"""Beam search of a transducer (RNN-T) through a graph."""
