from fsa import RaggedShape, RaggedTensor
