// The JNI methods of kinglet.Native for thermal state, traffic counters, energy meters and tuning.
#include "bindings/jni/java.h"

using namespace kinglet::jni;

namespace {

enum class MeterKind : jint { kNone, kJoules, kBattery };

bool read_joules(void* context, double* joules) {
  *joules = Call::meter(context, 0);
  return true;
}

bool read_battery(void* context, double* current, double* voltage, bool* charging) {
  *current = Call::meter(context, 0);
  *voltage = Call::meter(context, 1);
  *charging = Call::meter(context, 2) != 0;
  return true;
}

class Meter {
 public:
  Meter(jint kind, void* context)
      : kind_(static_cast<MeterKind>(kind)),
        meter_{sizeof meter_, kind_ == MeterKind::kJoules ? read_joules : nullptr,
               kind_ == MeterKind::kBattery ? read_battery : nullptr, context} {}

  const kinglet_meter* get() const { return kind_ == MeterKind::kNone ? nullptr : &meter_; }

 private:
  MeterKind kind_;
  kinglet_meter meter_;
};

}  // namespace

KINGLET_NATIVE(void, setThermal, jlong model, jint state) {
  run(env,
      [&](const Call& call) { call.check(kinglet_model_set_thermal(handle<kinglet_model>(model), state)); });
}

KINGLET_NATIVE(jdoubleArray, traffic, jlong model) {
  return run(env, [&](const Call& call) {
    auto prompt = sized_struct<kinglet_traffic>();
    auto decoding = sized_struct<kinglet_traffic>();
    call.check(kinglet_model_get_traffic(handle<kinglet_model>(model), &prompt, &decoding));
    return call.numbers({real(prompt.bytes), real(prompt.operations), real(prompt.tokens), prompt.seconds,
                         prompt.modelled_joules, real(decoding.bytes), real(decoding.operations),
                         real(decoding.tokens), decoding.seconds, decoding.modelled_joules});
  });
}

KINGLET_NATIVE(jdoubleArray, measureEnergy, jlong model, jint meter_kind, jdouble seconds, jint prompt,
               jint depth, jobject callback) {
  return run(env, [&](Call& call) {
    void* const context = call.context_for(callback);
    const Meter meter(meter_kind, context);
    const kinglet_energy_options options = {sizeof options, meter.get(), seconds, prompt, depth};
    auto use = sized_struct<kinglet_energy_use>();
    call.check(kinglet_measure_energy(handle<kinglet_model>(model), &options, Call::progress, context, &use));
    return call.numbers({use.prefill_tokens_per_s, use.decode_tokens_per_s, use.prefill_joules_per_token,
                         use.decode_joules_per_token, use.idle_watts, real(use.measured)});
  });
}

KINGLET_NATIVE(jdoubleArray, tune, jlong model, jbyteArray profile, jint goal, jint meter_kind,
               jdouble seconds, jobject callback) {
  return run(env, [&](Call& call) {
    void* const context = call.context_for(callback);
    const Meter meter(meter_kind, context);
    const kinglet_tune_options options = {sizeof options, meter.get(), seconds, goal};
    auto tuning = sized_struct<kinglet_tuning>();
    call.check(kinglet_tune(handle<kinglet_model>(model), call.c_string(profile), &options, Call::progress,
                            context, &tuning));
    return call.numbers({1.0 * tuning.threads, 1.0 * tuning.prompt_threads, 1.0 * tuning.prompt_chunk,
                         tuning.prefill_tokens_per_s, tuning.decode_tokens_per_s});
  });
}
