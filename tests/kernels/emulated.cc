// The emulated build, as a library for ctypes, with one kernel that is wrong on purpose.
#include "team/team.h"

namespace fsa {

// Each worker reads its neighbour's slot; without the barrier, that is a race.
struct PlantedRace {
  int barrier;

  void operator()(Team& team) const {
    struct Slots { int written[Team::size], read[Team::size]; };
    SHARED(Slots, slots);
    slots.written[team.rank] = team.rank;
    if (barrier) team.sync();
    slots.read[team.rank] = slots.written[(team.rank + 1) % Team::size];
  }
};
REGISTER(PlantedRace);

}  // namespace fsa

extern "C" void launch(const char* kernel, const char* arguments, int teams, int threads) {
  fsa::kernel_table().at(kernel).run(arguments, teams, threads);
}
