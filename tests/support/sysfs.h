// A fake /sys in a temporary folder, with batteries and RAPL zones.
#pragma once

#include <fstream>

#include "support/support.h"

namespace kinglet::testing {

class Sysfs : public TempFolder {
 public:
  template <class Value>
  void put(std::string_view file, const Value& value) const {
    std::filesystem::create_directories((*this / file).parent_path());
    std::ofstream(*this / file) << value << '\n';
  }

  void battery(std::string_view name, std::string_view status, long long current, long long voltage) const {
    const std::string folder = fmt::format("class/power_supply/{}/", name);
    put(folder + "type", "Battery");
    put(folder + "status", status);
    put(folder + "current_now", current);
    put(folder + "voltage_now", voltage);
  }

  void zone(std::string_view number, std::string_view name, long long microjoules) const {
    const std::string folder = fmt::format("class/powercap/{}/", number);
    put(folder + "name", name);
    put(folder + "max_energy_range_uj", 1'000'000'000);
    put(folder + "energy_uj", microjoules);
  }
};

}  // namespace kinglet::testing
