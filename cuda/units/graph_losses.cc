// Instantiates the kernels of losses over graphs, for the host build and for the emulated one.
#include "losses/forward_backward.h"
#include "losses/viterbi.h"
