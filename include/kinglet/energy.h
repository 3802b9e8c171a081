// The energy that a token costs, and the settings that lower it on this device.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "kinglet/model.h"
#include "kinglet/result.h"
#include "kinglet/traffic.h"
#include "kinglet/types.h"

namespace kinglet {

struct BatteryReading {
  double current = 0;  // in µA or mA, with either sign: as Android's BATTERY_PROPERTY_CURRENT_NOW
  double voltage = 0;  // in µV, mV or V
  bool charging = false;
};

// An app may implement it, for a meter of its own. One thread at a time calls it.
class EnergyMeter {
 public:
  virtual ~EnergyMeter() = default;

  // Used since any fixed moment. A measurement asks about ten times a second, between passes.
  virtual Result<double> joules() = 0;
  virtual std::string name() const { return "host"; }

  // These read Linux's files under `sysfs`, and fail with the reason if those are missing or closed to the
  // app.
  static Result<std::shared_ptr<EnergyMeter>> battery(const std::filesystem::path& sysfs = "/sys") noexcept;
  static Result<std::shared_ptr<EnergyMeter>> rapl(const std::filesystem::path& sysfs = "/sys") noexcept;
  // For Android's apps, which may not read those files but have BatteryManager.
  static Result<std::shared_ptr<EnergyMeter>> from_readings(std::function<BatteryReading()> read) noexcept;
};

// Joules above idle. The defaults are a guess at a phone; `kinglet energy` fits them where it has a meter.
struct EnergyModel {
  double watts_per_thread = 1;
  double joules_per_byte = 200e-12;
  double joules_per_operation = 10e-12;

  double joules(const PhaseTraffic& traffic) const noexcept;
};

struct EnergyOptions {
  std::shared_ptr<EnergyMeter> meter{};  // null: the default EnergyModel gives an estimate
  double seconds = 5;                    // for each of prompts, decoding and, with a meter, idling
  int prompt = 512;                      // tokens fed to an empty session
  int depth = 0;                         // tokens in the cache before decoding
  Progress progress{};
};

// All but the rate are for one token.
struct TokenCost {
  double tokens_per_s = 0;
  double joules = 0;  // above idle. A noisy meter can put it below 0.
  double bytes = 0;
  double operations = 0;
};

struct EnergyUse {
  TokenCost prompt;
  TokenCost decoding;
  bool measured = false;  // or else the joules are modelled
  double idle_watts = 0;  // if measured
};

// This and tune() need the model, and the device, to be otherwise idle.
Result<EnergyUse> measure_energy(const Model& model, const EnergyOptions& options = {}) noexcept;

enum class TuneGoal : int {
  kSpeed = 0,
  kEnergy = 1,  // the least within 8% of the best speed
};

struct TuneOptions {
  TuneGoal goal = TuneGoal::kSpeed;
  std::shared_ptr<EnergyMeter> meter{};  // for kEnergy; null: it is modelled
  double seconds = 45;                   // the most that it takes
  Progress progress{};
};

struct Tuning {
  int threads = 0;
  int prompt_threads = 0;
  int prompt_chunk = 0;  // the most tokens in a pass
  double decode_tokens_per_s = 0;
  double prefill_tokens_per_s = 0;
};

// Tries threads, cores and prompt chunks, and saves the best in `profile` beside those of other models. They
// count once the model is opened with ModelOptions::profile. Meanwhile it has scratch and a short
// cache of its own, outside ModelOptions::memory.
Result<Tuning> tune(const Model& model, const std::filesystem::path& profile,
                    const TuneOptions& options = {}) noexcept;

}  // namespace kinglet
