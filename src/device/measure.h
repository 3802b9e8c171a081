// Measures a model's energy per token with an EnergyMeter, and the device's idle power to subtract from it.
#pragma once

#include "device/workload.h"
#include "kinglet/energy.h"

namespace kinglet::device {

struct Measurement {
  PhaseTraffic traffic;
  double seconds = 0;  // wall-clock
  double joules = 0;   // of the whole device, if there is a meter

  // With no idle power, the joules come from the EnergyModel.
  TokenCost per_token(std::optional<double> idle_watts) const;
};

// Runs for about `seconds`, and then to the end of a prefill. `on_step` is called before each pass.
Measurement measure_workload(Workload& workload, EnergyMeter* meter, double seconds,
                             FunctionRef<void()> on_step = {});
// Call it after some load, from which a battery meter infers its unit of current.
double idle_watts(EnergyMeter& meter, double seconds, FunctionRef<void()> on_step = {});

void check_seconds(double seconds);

}  // namespace kinglet::device
