// Measures the energy that a token costs, and tunes thread settings for speed or energy on this device.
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

// A source of energy readings, which an app may implement. One thread at a time calls it.
class EnergyMeter {
 public:
  virtual ~EnergyMeter() = default;

  // Energy used since any fixed moment. A measurement polls about ten times a second, between forward passes.
  virtual Result<double> joules() = 0;
  virtual std::string name() const { return "host"; }

  // These read Linux's files under `sysfs`, and fail with the reason if those are missing or unreadable.
  static Result<std::shared_ptr<EnergyMeter>> battery(const std::filesystem::path& sysfs = "/sys") noexcept;
  static Result<std::shared_ptr<EnergyMeter>> rapl(const std::filesystem::path& sysfs = "/sys") noexcept;
  // For Android apps, which cannot read those files but have BatteryManager.
  static Result<std::shared_ptr<EnergyMeter>> from_readings(std::function<BatteryReading()> read) noexcept;
};

// A linear estimate of the joules above idle. The defaults are a guess at a phone; `kinglet energy` fits them
// where it has a meter.
struct EnergyModel {
  double watts_per_thread = 1;
  double joules_per_byte = 200e-12;
  double joules_per_operation = 10e-12;

  double joules(const PhaseTraffic& traffic) const noexcept;
};

struct EnergyOptions {
  std::shared_ptr<EnergyMeter> meter{};  // null: the default EnergyModel gives an estimate
  double seconds = 5;                    // for each of prefill, decoding and, with a meter, idling
  int prompt = 512;                      // tokens to prefill into an empty session
  int depth = 0;                         // tokens in the KV cache before decoding
  Progress progress{};
};

// All fields but `tokens_per_s` are per token.
struct TokenCost {
  double tokens_per_s = 0;
  double joules = 0;  // above idle. A noisy meter can put it below 0.
  double bytes = 0;
  double operations = 0;
};

struct EnergyUse {
  TokenCost prompt;
  TokenCost decoding;
  bool measured = false;  // if false, the joules are EnergyModel's estimate
  double idle_watts = 0;  // if measured
};

// This and tune() need the model, and the device, to be otherwise idle.
Result<EnergyUse> measure_energy(const Model& model, const EnergyOptions& options = {}) noexcept;

enum class TuneGoal : int {
  kSpeed = 0,
  kEnergy = 1,  // the least energy within 8% of the best speed
};

struct TuneOptions {
  TuneGoal goal = TuneGoal::kSpeed;
  std::shared_ptr<EnergyMeter> meter{};  // for kEnergy; null: energy is estimated
  double seconds = 45;                   // the time limit
  Progress progress{};
};

struct Tuning {
  int threads = 0;
  int prompt_threads = 0;
  int prompt_chunk = 0;  // the most tokens in one prefill pass
  double decode_tokens_per_s = 0;
  double prefill_tokens_per_s = 0;
};

// Tries thread counts, cores and prefill chunk sizes, and saves the best in `profile`, beside those of other
// models. They apply once the model is opened with ModelOptions::profile. Tuning allocates scratch and a
// short KV cache of its own, outside ModelOptions::memory.
Result<Tuning> tune(const Model& model, const std::filesystem::path& profile,
                    const TuneOptions& options = {}) noexcept;

}  // namespace kinglet
