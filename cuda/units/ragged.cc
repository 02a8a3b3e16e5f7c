// Instantiates the kernels of ragged tensors for the host build.
#include "ragged/gather.h"
#include "ragged/matrices.h"
#include "ragged/ranges.h"
#include "ragged/reduce.h"
#include "ragged/rows.h"
#include "ragged/scan.h"
#include "ragged/softmax.h"
#include "ragged/sort.h"
