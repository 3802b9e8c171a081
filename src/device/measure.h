// Watching a meter while a model works, and while it does not.
#pragma once

#include "device/workload.h"
#include "kinglet/energy.h"

namespace kinglet::device {

struct Measurement {
  PhaseTraffic traffic;
  double seconds = 0;  // on the clock
  double joules = 0;   // of the whole device, if there is a meter

  // With no idle power, the joules are modelled.
  TokenCost per_token(std::optional<double> idle_watts) const;
};

// Works for about so long, and then to the end of a prompt. `between` is called before each pass.
Measurement watch(Workload& workload, EnergyMeter* meter, double seconds, FunctionRef<void()> between = {});
// Call it after some work, which tells a battery's meter its units.
double idle_watts(EnergyMeter& meter, double seconds, FunctionRef<void()> between = {});

void check_seconds(double seconds);

}  // namespace kinglet::device
