// Instantiates the kernels that stand between a search and its words, for the host build.
#include "fsa/best_words.h"
#include "fsa/pauses.h"
