"""The methods of RaggedTensor, one topic to a class."""
