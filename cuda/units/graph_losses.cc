// Instantiates the kernels of losses over graphs for the host build.
#include "losses/forward_backward.h"
#include "losses/full_graphs.h"
#include "losses/samples.h"
#include "losses/viterbi.h"
