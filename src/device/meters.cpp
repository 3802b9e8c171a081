#include "device/meters.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/small_sort.h"
#include "base/stopwatch.h"
#include "base/strings.h"
#include "base/sysfs.h"

namespace kinglet {
namespace device {
namespace {

namespace fs = std::filesystem;

double read_number(const fs::path& path) {
  const auto number = to_integer<long long>(read_attribute(path));
  if (!number) fail(ErrorCode::kDamaged, "{} does not hold a number", path.string());
  return static_cast<double>(*number);
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  check_path(folder);
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  if (error && error != std::errc::no_such_file_or_directory)
    fail(ErrorCode::kIo, "cannot read {}: {}", folder.string(), error.message());
  std::vector<fs::path> paths(begin(entries), end(entries));
  heap_sort(paths);
  return paths;
}

double volts_of(double voltage) {
  if (voltage > 100'000) return voltage / 1e6;
  return voltage > 100 ? voltage / 1e3 : voltage;
}

class Battery final : public EnergyMeter {
 public:
  explicit Battery(std::function<BatteryReading()> read) : read_(std::move(read)) {}

  Result<double> joules() override {
    return guarded([&] { return integrator_.add(read_(), stopwatch_.seconds()); });
  }
  std::string name() const override { return "battery"; }

 private:
  std::function<BatteryReading()> read_;
  Stopwatch stopwatch_;
  BatteryIntegrator integrator_;
};

// A phone lists its one battery under several names. A laptop may have two, and its mouse one more.
std::vector<fs::path> batteries_in(const fs::path& folder) {
  check_path(folder);
  if (std::error_code ignored; fs::exists(folder / "battery", ignored)) return {folder / "battery"};
  std::vector<fs::path> found = entries_of(folder);
  std::erase_if(found, [](const fs::path& supply) {
    return attribute_or_empty(supply / "type") != "Battery" ||
           attribute_or_empty(supply / "scope") == "Device";
  });
  if (found.empty()) fail(ErrorCode::kNotFound, "there is no battery under {}", folder.string());
  return found;
}

// None if no charger reports its state. A battery's own status is less reliable: some say "Not charging" with
// no cable, and others "Discharging" on a weak one.
std::optional<bool> is_plugged_in(const fs::path& folder) {
  std::optional<bool> plugged;
  for (const fs::path& supply : entries_of(folder)) {
    const std::string type = attribute_or_empty(supply / "type");
    if (type != "Mains" && type != "Wireless" && !type.starts_with("USB")) continue;
    if (const std::string online = attribute_or_empty(supply / "online"); !online.empty())
      plugged = plugged.value_or(false) || online != "0";
  }
  return plugged;
}

// Combines the discharging batteries into one reading.
BatteryReading read_batteries(const std::vector<fs::path>& batteries) {
  const std::optional<bool> plugged = is_plugged_in(batteries[0].parent_path());
  BatteryReading all = {.charging = true};
  double power = 0;
  for (const fs::path& battery : batteries) {
    const std::string status = read_attribute(battery / "status");
    if (status == "Charging" || plugged.value_or(false)) return {.charging = true};
    if (status != "Discharging" && !plugged.has_value()) continue;
    all = {.voltage = volts_of(read_number(battery / "voltage_now"))};
    power += fs::exists(battery / "power_now") && !fs::exists(battery / "current_now")
                 ? std::abs(read_number(battery / "power_now"))
                 : std::abs(read_number(battery / "current_now")) * all.voltage;
  }
  all.current = all.voltage > 0 ? power / all.voltage : 0;
  return all;
}

class Rapl final : public EnergyMeter {
 public:
  // Sums the package and DRAM zones: a package includes its cores, but not DRAM. Others would count twice.
  explicit Rapl(const fs::path& folder) {
    for (const fs::path& zone : entries_of(folder)) {
      if (!zone.filename().string().starts_with("intel-rapl:")) continue;
      const std::string name = read_attribute(zone / "name");
      if (name.starts_with("package") || name == "dram")
        zones_.push_back(
            {zone / "energy_uj", read_number(zone / "max_energy_range_uj"), read_number(zone / "energy_uj")});
    }
    if (zones_.empty()) fail(ErrorCode::kNotFound, "there is no RAPL counter under {}", folder.string());
  }

  Result<double> joules() override {
    return guarded([&] {
      for (Zone& zone : zones_) {
        const double now = read_number(zone.counter);
        microjoules_ += now - zone.last + (now < zone.last ? zone.range : 0);
        zone.last = now;
      }
      return microjoules_ / 1e6;
    });
  }
  std::string name() const override { return "rapl"; }

 private:
  struct Zone {
    fs::path counter;
    double range;
    double last;
  };

  std::vector<Zone> zones_;
  double microjoules_ = 0;
};

}  // namespace

// Gauges report mA or uA. No phone draws 10 A, and none runs a model on under 10 mA, though an idle one may.
// So the first reading of 10,000 or more means uA.
double BatteryIntegrator::add(const BatteryReading& reading, double seconds) {
  constexpr double kMaxMilliamps = 10'000;
  if (reading.charging)
    fail(ErrorCode::kUnsupported,
         "the device is plugged in, so its battery's current means nothing. Unplug it.");
  // Android gives the minimum integer for a current that it does not know.
  if (!(std::abs(reading.current) < 1e8) || !std::isfinite(reading.voltage) || reading.voltage <= 0)
    fail(ErrorCode::kInvalidArgument, "a battery cannot have a current of {} at a voltage of {}",
         reading.current, reading.voltage);
  in_microamps_ = in_microamps_ || std::abs(reading.current) >= kMaxMilliamps;
  const double power = std::abs(reading.current) * volts_of(reading.voltage);
  energy_ += (power + last_power_) / 2 * (seconds - last_seconds_.value_or(seconds));
  last_power_ = power;
  last_seconds_ = seconds;
  return energy_ / (in_microamps_ ? 1e6 : 1e3);
}

MeterChoice choose_meter(std::string_view name, const fs::path& sysfs) {
  if (name == "none") return {nullptr, "no meter was asked for"};
  if (name == "battery") return {unwrap(EnergyMeter::battery(sysfs)), ""};
  if (name == "rapl") return {unwrap(EnergyMeter::rapl(sysfs)), ""};
  if (name != "auto")
    fail(ErrorCode::kInvalidArgument, "a meter is auto, battery, rapl or none, not \"{}\"", name);
  const auto battery = EnergyMeter::battery(sysfs);
  if (battery) return {*battery, ""};
  const auto rapl = EnergyMeter::rapl(sysfs);
  if (rapl) return {*rapl, ""};
  return {nullptr, battery.error().message() + "; " + rapl.error().message()};
}

}  // namespace device

Result<std::shared_ptr<EnergyMeter>> EnergyMeter::from_readings(
    std::function<BatteryReading()> read) noexcept {
  return guarded([&]() -> std::shared_ptr<EnergyMeter> {
    if (!read) fail(ErrorCode::kInvalidArgument, "the function that reads the battery is empty");
    auto meter = std::make_shared<device::Battery>(std::move(read));
    unwrap(meter->joules());
    return meter;
  });
}

Result<std::shared_ptr<EnergyMeter>> EnergyMeter::battery(const std::filesystem::path& sysfs) noexcept {
  return guarded([&] {
    return unwrap(from_readings([batteries = device::batteries_in(sysfs / "class/power_supply")] {
      return device::read_batteries(batteries);
    }));
  });
}

Result<std::shared_ptr<EnergyMeter>> EnergyMeter::rapl(const std::filesystem::path& sysfs) noexcept {
  return guarded([&]() -> std::shared_ptr<EnergyMeter> {
    return std::make_shared<device::Rapl>(sysfs / "class/powercap");
  });
}

}  // namespace kinglet
