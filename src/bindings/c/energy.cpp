// The C API for thermal state, traffic counters, energy meters and tuning.
#include "bindings/c/arguments.h"

using namespace kinglet;
using namespace kinglet::bindings;

namespace {

void require_reading(bool was_read) {
  if (!was_read) fail(ErrorCode::kIo, "the app's meter could not be read");
}

class HostMeter final : public EnergyMeter {
 public:
  explicit HostMeter(const kinglet_meter& meter) : meter_(meter) {}

  Result<double> joules() override {
    double joules = 0;
    require_reading(meter_.read_joules(meter_.context, &joules));
    return joules;
  }

 private:
  kinglet_meter meter_;
};

std::shared_ptr<EnergyMeter> to_meter(const kinglet_meter* given) {
  if (given == nullptr) return nullptr;
  check_size(given->size, sizeof *given, "the meter");
  if ((given->read_joules == nullptr) == (given->read_battery == nullptr))
    fail(ErrorCode::kInvalidArgument, "a meter needs exactly one of read_joules and read_battery");
  if (given->read_joules != nullptr) return std::make_shared<HostMeter>(*given);
  return unwrap(EnergyMeter::from_readings([meter = *given] {
    BatteryReading reading;
    require_reading(meter.read_battery(meter.context, &reading.current, &reading.voltage, &reading.charging));
    return reading;
  }));
}

kinglet_traffic from_traffic(const PhaseTraffic& impl) {
  return {sizeof(kinglet_traffic),   impl.total().bytes, impl.total().operations, impl.tokens, impl.seconds,
          EnergyModel().joules(impl)};
}

}  // namespace

kinglet_status kinglet_model_set_thermal(kinglet_model model, int32_t state) {
  return call([&] { unwrap(find(model)->set_thermal(static_cast<Thermal>(state))); });
}

kinglet_status kinglet_model_get_traffic(kinglet_model model, kinglet_traffic* prompt,
                                         kinglet_traffic* decoding) {
  return call([&] {
    const Traffic impl = find(model)->traffic();
    output(decoding, "decoding");
    output(prompt, "prompt") = from_traffic(impl.prompt);
    *decoding = from_traffic(impl.decoding);
  });
}

kinglet_status kinglet_measure_energy(kinglet_model model, const kinglet_energy_options* options,
                                      kinglet_progress progress, void* context, kinglet_energy_use* use) {
  return call([&] {
    kinglet_energy_use& out = output(use, "use");
    const kinglet_energy_options given = options_of(options, kinglet_default_energy_options());
    const EnergyUse impl =
        unwrap(measure_energy(*find(model), {to_meter(given.meter), given.seconds, given.prompt, given.depth,
                                             to_progress(progress, context)}));
    out = {sizeof out,         impl.prompt.tokens_per_s, impl.decoding.tokens_per_s,
           impl.prompt.joules, impl.decoding.joules,     impl.idle_watts,
           impl.measured};
  });
}

kinglet_status kinglet_tune(kinglet_model model, const char* profile, const kinglet_tune_options* options,
                            kinglet_progress progress, void* context, kinglet_tuning* tuning) {
  return call([&] {
    kinglet_tuning& out = output(tuning, "tuning");
    const kinglet_tune_options given = options_of(options, kinglet_default_tune_options());
    const Tuning impl = unwrap(tune(*find(model), path_of(profile),
                                    {static_cast<TuneGoal>(given.goal), to_meter(given.meter), given.seconds,
                                     to_progress(progress, context)}));
    out = {sizeof out,
           impl.threads,
           impl.prompt_threads,
           impl.prompt_chunk,
           impl.prefill_tokens_per_s,
           impl.decode_tokens_per_s};
  });
}
