// Instantiates the kernels that query a language model, for the host build.
#include "words/queries.h"
