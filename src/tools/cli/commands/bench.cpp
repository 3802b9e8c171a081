// `kinglet bench`: measures prefill and decoding speed.
#include "tools/cli/commands/commands.h"
#include "tools/cli/report.h"

namespace kinglet::cli {

int run_bench(const Arguments& arguments) {
  const auto [model, session] = open_adapted(arguments.model, arguments.adapters, arguments.session);
  device::SpeedOptions options = arguments.speed;
  options.session = session;
  const device::Speed speed = device::measure_speed(model, options);
  Report()
      .add("prefill_tokens_per_s", speed.prefill_tokens_per_s)
      .add("decode_tokens_per_s", speed.decode_tokens_per_s)
      .add("bytes_per_token", speed.bytes_per_token)
      .add("kernels", model.info().kernels)
      .add("bits", model.info().bits)
      .add("threads", model.info().threads)
      .add("prompt_threads", model.info().prompt_threads)
      .add("tuned", model.info().tuned)
      .print(arguments.json);
  return 0;
}

}  // namespace kinglet::cli
