#include "quantize/calibrated_pack.h"

#include <fmt/ranges.h>

#include "base/heap.h"
#include "quantize/allocation/sensitivity.h"
#include "quantize/calibration/windows.h"
#include "quantize/distill/distillation.h"
#include "quantize/gptq/sequential.h"
#include "quantize/pack_version.h"
#include "quantize/round_to_nearest.h"
#include "runtime/access.h"
#include "train/text_generation.h"

namespace kinglet::quantize {
namespace {

constexpr std::size_t kMaxTokens = 32768;
constexpr std::size_t kTokensForColumn = 32;  // a small model's Hessians gain nothing from more
constexpr std::size_t kMatchedShare = 3;      // multiplies GPTQ's tokens when distillation follows
constexpr std::size_t kDistilledShare = 12;   // the same, for distillation's training text
constexpr std::size_t kSensitivityTokens = 4096;

// Where each stage ends, as a fraction of the total time.
struct Timetable {
  double guide;
  double text;
  double widths;
  double rounding;
  double more_text;
};
constexpr std::array<Timetable, 3> kTimetables = {{// by Effort
                                                   {0.45, 0.45, 0.75, 1, 1},
                                                   {0.05, 0.3, 0.36, 1, 1},
                                                   {0.004, 0.07, 0.075, 0.24, 0.45}}};

// Samples about `tokens` tokens of the user's data; the caller fills any shortfall. Null without data.
using Draw = FunctionRef<Windows(const runtime::Engine& guide, std::size_t tokens)>;

class Recipe {
 public:
  Recipe(const SourceModel& origin, WorkFolder work, Effort effort, Draw draw, Report report)
      : origin_(origin),
        job_(origin.job()),
        effort_(effort),
        draw_(draw),
        report_(report),
        times_(kTimetables.at(static_cast<std::size_t>(effort))),
        work_(std::move(work)),
        guide_(make_guide()),
        windows_(gather_text((effort == Effort::kBest ? kMatchedShare : 1) * tokens_wanted(),
                             between(times_.guide, times_.text))) {}

  BitWidths widths_within(std::uint64_t bytes) const {
    const WorkFile harms = work_.piece("harms", [&](format::ContainerWriter& out) {
      const graph::Weights weights = runtime::read_weights(guide_.file(), job_.graph);
      train::ComputeContext compute = {job_.path,    job_.graph,           weights,
                                       job_.workers, job_.workers.count(), origin_.window_tokens()};
      // Bounds the memory, so that a device that can run a model can also pack it.
      if (effort_ == Effort::kFast) compute.capacity = sensitivity_capacity(compute, bytes);
      const std::vector<train::Batch> batches =
          batches_of(split_windows(windows_, compute.capacity), compute.capacity, kSensitivityTokens);
      release_free_heap();
      out.add("harms", measure_sensitivity(compute, job_.source, origin_.description().score, batches,
                                           releasing_guide(times_.text, times_.widths)));
    });
    guide_.release();
    return choose_widths(job_.graph, harms.array<KlByBitWidth>("harms"), bytes);
  }

  // Writes every section of the model file except the description.
  void write(const BitWidths& widths, format::ContainerWriter& out) {
    if (effort_ == Effort::kFast)
      return write_nearest_from(guide_.file(), job_, widths, out, releasing_guide(times_.widths, 1));
    if (effort_ == Effort::kBest) return write_distilled(compensated_model(widths), out);
    work_.depend_on(widths);
    write_compensated(widths, out);
  }

  WorkFile compensated_model(const BitWidths& widths) {
    work_.depend_on(widths);
    const auto make = [&](format::ContainerWriter& piece) {
      write_compensated(widths, piece);
      format::write_description(piece, description_with("mixed"));
    };
    return work_.piece("student", make, format::kModelFile);
  }

 private:
  void write_compensated(const BitWidths& widths, format::ContainerWriter& out) {
    const std::vector<WorkFile> pieces =
        quantize_sequentially(job_, guide_, widths, batches_of(windows_, origin_.window_tokens()), work_,
                              between(times_.widths, times_.rounding));
    for (const format::Section& section : guide_.file().sections()) {
      if (format::is_of_description(section.name) || is_of_calibration(section.name)) continue;
      const auto found = std::ranges::find_if(
          pieces, [&](const WorkFile& piece) { return piece.file().contains(section.name); });
      const WorkFile& piece = found == pieces.end() ? guide_ : *found;
      out.copy(piece.file(), section.name);
      piece.release();
    }
  }

  void write_distilled(const WorkFile& rounded, format::ContainerWriter& out) {
    const Windows windows =
        gather_text(kDistilledShare * tokens_wanted(), between(times_.rounding, times_.more_text));
    const std::shared_ptr<runtime::Engine> student = open(rounded);
    const std::shared_ptr<runtime::Engine> teacher = open(guide_);
    const auto steps = static_cast<int>(batches_of(windows, 2 * origin_.window_tokens()).size());
    Distillation distillation(*student, *teacher, nullptr, corpus_of(windows), {.steps = steps}, work_);
    distillation.run(between(times_.more_text, 1));
    distillation.write_best(out);
  }

  std::shared_ptr<runtime::Engine> open(const WorkFile& model) const {
    return runtime::Access::engine(
        unwrap(Model::open(model.file().name(), {.threads = job_.workers.count()})));
  }

  format::ModelDescription description_with(const char* bits) const {
    format::ModelDescription description = origin_.description();
    description.bits = bits;
    return description;
  }

  std::function<void(double)> between(double from, double to) const {
    return [=, this](double done) { report_(from + std::min(done, 1.0) * (to - from)); };
  }

  // Also releases the reference's pages at each report, so that it is never resident as a whole.
  std::function<void(double)> releasing_guide(double from, double to) const {
    return [this, report = between(from, to)](double done) {
      guide_.release();
      report(done);
    };
  }

  WorkFile make_guide() {
    const format::ModelDescription description = description_with("8");
    // All packed files of a checkpoint share its hash but not their weights, so the file's identity counts.
    work_.depend_on(fmt::format("{} {} {} {} {}", kPackVersion, description.checkpoint,
                                origin_.packed_identity(), description.end_tokens,
                                description.special_tokens));
    work_.depend_on(description.config);
    work_.depend_on(description.chat_template.value_or(""));
    work_.depend_on(origin_.compiled_tokenizer());
    const auto make = [&](format::ContainerWriter& out) {
      write_reference(origin_, out, between(0, times_.guide));
      format::write_description(out, description);
    };
    return work_.piece("guide", make, format::kModelFile);
  }

  std::size_t tokens_wanted() const {
    if (effort_ == Effort::kFast) return kSensitivityTokens;
    const int columns = std::ranges::max(job_.graph.weights, {}, &graph::WeightSpec::columns).columns;
    return std::min(kMaxTokens, kTokensForColumn * columns);
  }

  // The user's text, topped up with the model's own. For Effort::kFast the built-in text is enough.
  Windows gather_text(std::size_t tokens, Report report) {
    const int length = origin_.window_tokens();
    Windows windows = draw_ ? draw_(*open(guide_), tokens) : Windows();
    if (const std::size_t drawn = train::tokens_in(windows); drawn < tokens) {
      const Windows more = effort_ == Effort::kFast ? origin_.built_in_windows()
                                                    : write_windows(open(guide_), origin_.built_in_windows(),
                                                                    length, tokens - drawn, work_, report);
      windows.insert(windows.end(), more.begin(), more.end());
    }
    for (const std::vector<Token>& window : windows) work_.depend_on(window);
    return windows;
  }

  const SourceModel& origin_;
  const Job& job_;
  Effort effort_;
  Draw draw_;
  Report report_;
  Timetable times_;
  WorkFolder work_;
  WorkFile guide_;
  Windows windows_;
};

}  // namespace

void write_calibrated(const SourceModel& origin, const Plan& plan, const PackOptions& options,
                      const WorkFolder& work, format::ContainerWriter& out, Report report) {
  const auto draw = [&](const runtime::Engine& guide, std::size_t tokens) {
    return draw_windows(guide, options.data, origin.window_tokens(), tokens);
  };
  Recipe recipe(origin, work, options.effort, has_data(options) ? Draw(draw) : Draw(), report);
  recipe.write(plan.matrix_bytes > 0 ? recipe.widths_within(plan.matrix_bytes)
                                     : Bits::named(plan.description.bits).widths(origin.job().graph),
               out);
}

WorkFile requantize_with_gptq(const SourceModel& origin, const runtime::Engine& model,
                              const train::Corpus& corpus, const std::filesystem::path& output,
                              Report report) {
  const auto draw = [&](const runtime::Engine& /*reference*/, std::size_t tokens) {
    return draw_trained_windows(corpus, origin.window_tokens(), kMatchedShare * tokens);
  };
  return Recipe(origin, WorkFolder(output), Effort::kGood, draw, report)
      .compensated_model(widths_of(model.weights()));
}

}  // namespace kinglet::quantize
