// The public pack(): imports a checkpoint, quantizes it, measures the held-out KL and writes the model file.
#include "kinglet/pack.h"

#include "base/heap.h"
#include "base/progress.h"
#include "quantize/calibrated_pack.h"
#include "quantize/calibration/held_out_kl.h"
#include "quantize/plan.h"
#include "quantize/round_to_nearest.h"

namespace kinglet {
namespace quantize {
namespace {

// The fraction of the total time that writing the weights takes. Measuring the KL takes the rest.
double weights_share(const Plan& plan, Effort effort) {
  if (plan.description.bits == "f32") return 1;
  if (effort != Effort::kFast) return 0.98;
  return plan.matrix_bytes > 0 ? 0.85 : 0.75;
}

void pack_folder(const std::filesystem::path& folder, const std::filesystem::path& output,
                 const PackOptions& options) {
  check_path(folder);
  check_options(options);
  const SourceModel origin(folder, options);
  Plan plan = make_plan(origin, options);
  format::ContainerWriter out(output, format::kModelFile, format::readers_of(plan.description));
  const bool is_resumable = options.size > 0 || options.effort != Effort::kFast || has_data(options);
  const WorkFolder work(output, is_resumable ? WorkFolder::Pieces::kKept : WorkFolder::Pieces::kTemporary);
  const double share = weights_share(plan, options.effort);
  const auto tell = [&](double done) { report(options.progress, done, "packing"); };
  const auto while_writing = [&](double done) { tell(share * done); };

  release_free_heap();
  if (plan.matrix_bytes > 0 || options.effort != Effort::kFast) {
    write_calibrated(origin, plan, options, work, out, while_writing);
  } else {
    write_nearest(origin, Bits::named(plan.description.bits).widths(origin.job().graph), out, while_writing);
  }
  release_free_heap();
  if (plan.description.bits != "f32") {
    plan.description.kl =
        measure_held_out_kl(origin, out.preview(), [&](double done) { tell(share + (1 - share) * done); });
  }
  format::write_description(out, plan.description);
  tell(1);
  out.commit();
  work.remove();
}

}  // namespace
}  // namespace quantize

Result<void> pack(const std::filesystem::path& folder, const std::filesystem::path& output,
                  const PackOptions& options) noexcept {
  Result<void> result = guarded([&] { quantize::pack_folder(folder, output, options); });
  release_free_heap();  // or the memory that packing freed stays resident while the model runs
  return result;
}

}  // namespace kinglet
