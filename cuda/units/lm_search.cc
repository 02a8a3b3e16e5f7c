// Instantiates the search of a lexicon and a language model for the host build.
#include "words/lm_search.h"
