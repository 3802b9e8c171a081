// The parts of the built-in meters that do not depend on the clock, and the choice among them.
#pragma once

#include <optional>
#include <string_view>

#include "kinglet/energy.h"

namespace kinglet::device {

// Sums a battery's power over time.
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

// "battery" and "rapl" fail if they cannot be had. "auto" takes the first that can, and "none" none.
MeterChoice choose_meter(std::string_view name, const std::filesystem::path& sysfs);

}  // namespace kinglet::device
