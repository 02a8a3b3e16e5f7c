// Instantiates the kernels of the transducer losses for the host build.
#include "losses/swoosh.h"
#include "losses/transducer_additive.h"
#include "losses/transducer_joint.h"
#include "losses/transducer_pruning.h"
#include "losses/transducer_recursion.h"
