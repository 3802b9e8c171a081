// The battery and RAPL energy meters, on a fake sysfs.
#include "device/meters.h"

#include <unistd.h>

#include <thread>

#include "base/stopwatch.h"
#include "support/sysfs.h"

namespace kinglet::testing {
namespace {

using ::testing::HasSubstr;
namespace fs = std::filesystem;

// The meter's own clock runs for at least the inner stopwatch's time, and at most the outer's.
::testing::AssertionResult draws(const Sysfs& sysfs, double watts) {
  const Stopwatch outer;
  const std::shared_ptr<EnergyMeter> meter = unwrap(EnergyMeter::battery(sysfs.path()));
  const double min_joules =
      watts * seconds_of([] { std::this_thread::sleep_for(std::chrono::milliseconds(20)); });
  const double joules = unwrap(meter->joules());
  if (joules >= min_joules && joules <= watts * outer.seconds()) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << joules << " joules, where " << min_joules << " were due";
}

TEST(Battery, ReadsEitherUnitWithEitherSign) {
  for (const long long current : {500'000, -500'000, 500, -500}) {
    for (const long long voltage : {4'000'000, 4'000}) {
      const Sysfs sysfs;
      sysfs.battery("battery", "Discharging", current, voltage);
      sysfs.battery("bms", "Discharging", current, voltage);
      EXPECT_TRUE(draws(sysfs, 2)) << current << ", " << voltage;
    }
  }
}

TEST(Battery, AddsALaptopsTwoButNotItsMouse) {
  const Sysfs sysfs;
  sysfs.battery("BAT0", "Discharging", 1'000'000, 12'000'000);
  sysfs.battery("BAT1", "Discharging", 0, 11'000'000);
  fs::remove(sysfs / "class/power_supply/BAT1/current_now");
  sysfs.put("class/power_supply/BAT1/power_now", 30'000'000);
  sysfs.battery("BAT2", "Not charging", 9'000'000, 12'000'000);
  sysfs.battery("mouse", "Charging", 1, 1);
  sysfs.put("class/power_supply/mouse/scope", "Device");
  sysfs.put("class/power_supply/AC/type", "Mains");
  EXPECT_TRUE(draws(sysfs, 42));
}

TEST(Battery, RefusesWhilePluggedInAndThenResumes) {
  for (const char* status : {"Charging", "Full", "Not charging"}) {
    const Sysfs sysfs;
    sysfs.battery("battery", "Discharging", 500, 4000);
    const std::shared_ptr<EnergyMeter> meter = unwrap(EnergyMeter::battery(sysfs.path()));
    sysfs.battery("battery", status, 500, 4000);
    EXPECT_TRUE(fails(meter->joules(), ErrorCode::kUnsupported, "plugged in"));
    EXPECT_TRUE(fails(EnergyMeter::battery(sysfs.path()), ErrorCode::kUnsupported, "plugged in"));
    sysfs.battery("battery", "Discharging", 500, 4000);
    EXPECT_TRUE(meter->joules());
  }
}

TEST(Battery, BelievesTheChargerOverItsOwnStatus) {
  const Sysfs sysfs;
  sysfs.battery("battery", "Not charging", 500, 4000);
  sysfs.put("class/power_supply/usb/type", "USB_PD");
  sysfs.put("class/power_supply/usb/online", 0);
  EXPECT_TRUE(draws(sysfs, 2));
  sysfs.battery("battery", "Discharging", 500, 4000);
  sysfs.put("class/power_supply/usb/online", 1);
  EXPECT_TRUE(fails(EnergyMeter::battery(sysfs.path()), ErrorCode::kUnsupported, "plugged in"));
}

TEST(Battery, IntegratesPowerAndKeepsItsUnitAtLowCurrent) {
  device::BatteryIntegrator integrator;
  EXPECT_EQ(integrator.add({-1'000'000, 4000}, 7), 0);
  EXPECT_DOUBLE_EQ(integrator.add({-500'000, 4000}, 9), 6);
  const double before = integrator.add({-5000, 4000}, 9);
  EXPECT_NEAR(integrator.add({-5000, 4000}, 19) - before, 0.2, 1e-9);
  EXPECT_TRUE(throws([&] { integrator.add({1, 0}, 20); }, ErrorCode::kInvalidArgument, "voltage of 0"));
  EXPECT_TRUE(throws([&] { integrator.add({NAN, 4}, 20); }, ErrorCode::kInvalidArgument, "nan"));
  EXPECT_TRUE(throws([&] { integrator.add({INT32_MIN, 4}, 20); }, ErrorCode::kInvalidArgument,
                     "current of -2147483648"));
}

TEST(Rapl, AddsPackagesAndMemoryAcrossAWrap) {
  const Sysfs sysfs;
  const auto set = [&](long long package, long long others) {
    sysfs.zone("intel-rapl:0", "package-0", package);
    sysfs.zone("intel-rapl:0:1", "dram", others);
    for (const auto& [zone, name] :
         {std::pair{"intel-rapl:0:0", "core"}, {"intel-rapl:1", "psys"}, {"intel-rapl-mmio:0", "package-0"}})
      sysfs.zone(zone, name, others);
  };
  set(999'000'000, 0);
  sysfs.put("class/powercap/intel-rapl/enabled", 1);
  const std::shared_ptr<EnergyMeter> meter = unwrap(EnergyMeter::rapl(sysfs.path()));
  set(2'000'000, 500'000);
  EXPECT_DOUBLE_EQ(unwrap(meter->joules()), 3.5);
  EXPECT_DOUBLE_EQ(unwrap(meter->joules()), 3.5);
  sysfs.put("class/powercap/intel-rapl:0/energy_uj", "12 J");
  EXPECT_TRUE(fails(meter->joules(), ErrorCode::kDamaged, "energy_uj does not hold a number"));
}

TEST(Meters, NameTheFileThatTheAppMayNotRead) {
  const Sysfs sysfs;
  sysfs.zone("intel-rapl:0", "package-0", 1);
  sysfs.battery("battery", "Discharging", 500, 4000);
  fs::permissions(sysfs.path(), fs::perms::all);
  fs::permissions(sysfs / "class/powercap/intel-rapl:0/energy_uj", fs::perms::none);
  fs::permissions(sysfs / "class/power_supply/battery/current_now", fs::perms::none);
  const bool is_root = geteuid() == 0;  // root ignores file permissions
  ASSERT_TRUE(!is_root || seteuid(65534) == 0);
  const auto rapl = EnergyMeter::rapl(sysfs.path());
  const auto battery = EnergyMeter::battery(sysfs.path());
  ASSERT_TRUE(!is_root || seteuid(0) == 0);
  EXPECT_TRUE(fails(rapl, ErrorCode::kIo, "energy_uj: Permission denied"));
  EXPECT_TRUE(fails(battery, ErrorCode::kIo, "current_now: Permission denied"));
}

TEST(Meters, AutoTakesWhatThereIsAndSaysWhatIsMissing) {
  const Sysfs sysfs;
  const auto choose = [&](const char* name) { return device::choose_meter(name, sysfs.path()); };
  EXPECT_THAT(choose("auto").why_none, AllOf(HasSubstr("no battery"), HasSubstr("no RAPL")));
  EXPECT_TRUE(throws([&] { choose("rapl"); }, ErrorCode::kNotFound, "no RAPL"));
  sysfs.zone("intel-rapl:0", "package-0", 1);
  sysfs.battery("BAT0", "Charging", 500, 4000);
  EXPECT_EQ(choose("auto").meter->name(), "rapl");
  sysfs.battery("BAT0", "Discharging", 500, 4000);
  EXPECT_EQ(choose("auto").meter->name(), "battery");
  EXPECT_EQ(choose("none").meter, nullptr);
}

}  // namespace
}  // namespace kinglet::testing
