"""Tokens, words and transcripts: how they are read, spelled and numbered, and the models that score them."""
