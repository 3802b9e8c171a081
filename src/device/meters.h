// The built-in energy meters, a battery gauge and Intel RAPL: choosing one, and integrating battery readings.
#pragma once

#include <optional>
#include <string_view>

#include "kinglet/energy.h"

namespace kinglet::device {

// Integrates a battery's power over time. The caller gives the time, so it does not depend on a clock.
class BatteryIntegrator {
 public:
  // Returns the joules since the first reading.
  double add(const BatteryReading& reading, double seconds);

 private:
  std::optional<double> last_seconds_;
  double last_power_ = 0;  // these two have the gauge's own unit of current
  double energy_ = 0;
  bool in_microamps_ = false;
};

struct MeterChoice {
  std::shared_ptr<EnergyMeter> meter;
  std::string why_none;
};

// "battery" and "rapl" fail if they are unavailable. "auto" takes the first available, and "none" none.
MeterChoice choose_meter(std::string_view name, const std::filesystem::path& sysfs);

}  // namespace kinglet::device
