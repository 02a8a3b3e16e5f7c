// Instantiates the kernels of searches over frames for the host build.
#include "fsa/align.h"
#include "fsa/graph_search.h"
#include "fsa/intersect_dense.h"
#include "fsa/search_stream.h"
#include "fsa/transducer_lattice.h"
#include "fsa/transducer_search.h"
