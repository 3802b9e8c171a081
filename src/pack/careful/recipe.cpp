#include "pack/careful/recipe.h"

#include <fmt/ranges.h>

#include "pack/careful/compensation.h"
#include "pack/careful/sensitivity.h"
#include "pack/careful/text.h"
#include "pack/distill/distillation.h"
#include "pack/nearest.h"
#include "pack/pack_version.h"
#include "runtime/access.h"
#include "train/writing.h"

namespace kinglet::packing {
namespace {

constexpr std::size_t kMostTokens = 32768;
constexpr std::size_t kTokensForColumn = 32;  // more would tell a small model's matrices nothing new
constexpr std::size_t kMatchedShare = 3;      // times as many tokens, for those who wait for distilling
constexpr std::size_t kDistilledShare = 12;   // the same, for its training
constexpr std::size_t kSensitivityTokens = 4096;

// Where each stage ends, as a share of all the time.
struct Timetable {
  double guide;
  double text;
  double widths;
  double rounding;
  double more_text;
};
constexpr std::array<Timetable, 3> kTimetables = {{// by Effort
                                                   {0.35, 0.35, 0.65, 1, 1},
                                                   {0.05, 0.3, 0.36, 1, 1},
                                                   {0.004, 0.07, 0.075, 0.24, 0.45}}};

// The user's text. What it has less than `tokens` is made up.
using Draw = FunctionRef<Windows(const runtime::Engine& guide, std::size_t tokens)>;

class Recipe {
 public:
  Recipe(const Origin& origin, const std::filesystem::path& output, Effort effort, Draw draw, Report report)
      : origin_(origin),
        job_(origin.job()),
        effort_(effort),
        draw_(draw),
        report_(report),
        times_(kTimetables.at(static_cast<std::size_t>(effort))),
        work_(output),
        guide_(make_guide()),
        windows_(gather_text((effort == Effort::kBest ? kMatchedShare : 1) * tokens_wanted(),
                             between(times_.guide, times_.text))) {}

  Widths widths_within(std::uint64_t bytes) const {
    const Piece harms = work_.piece("harms", [&](format::ContainerWriter& out) {
      const graph::Weights weights = runtime::read_weights(guide_.file(), job_.graph);
      const int capacity = origin_.window_tokens();
      out.add("harms",
              measure_harms({job_.path, job_.graph, weights, job_.workers, job_.workers.count(), capacity},
                            job_.source, batches_of(windows_, capacity, kSensitivityTokens),
                            between(times_.text, times_.widths)));
    });
    guide_.release();
    return choose_widths(job_.graph, harms.array<Harm>("harms"), bytes);
  }

  // All of the model file but its description.
  void write(const Widths& widths, format::ContainerWriter& out) {
    if (effort_ == Effort::kFast) return write_nearest(origin_, widths, out, between(times_.widths, 1));
    if (effort_ == Effort::kBest) return write_distilled(compensated_model(widths), out);
    work_.depend_on(widths);
    write_compensated(widths, out);
  }

  Piece compensated_model(const Widths& widths) {
    work_.depend_on(widths);
    const auto make = [&](format::ContainerWriter& piece) {
      write_compensated(widths, piece);
      format::write_description(piece, description_with("mixed"));
    };
    return work_.piece("student", make, format::kModelFile);
  }

  const WorkFolder& work() const { return work_; }

 private:
  void write_compensated(const Widths& widths, format::ContainerWriter& out) {
    const std::vector<Piece> pieces =
        compensate(job_, guide_, widths, batches_of(windows_, origin_.window_tokens()), work_,
                   between(times_.widths, times_.rounding));
    for (const format::Section& section : guide_.file().sections()) {
      if (format::is_of_description(section.name)) continue;
      const auto found = std::ranges::find_if(
          pieces, [&](const Piece& piece) { return piece.file().contains(section.name); });
      const Piece& piece = found == pieces.end() ? guide_ : *found;
      out.copy(piece.file(), section.name);
      piece.release();
    }
  }

  void write_distilled(const Piece& rounded, format::ContainerWriter& out) {
    const Windows windows =
        gather_text(kDistilledShare * tokens_wanted(), between(times_.rounding, times_.more_text));
    const std::shared_ptr<runtime::Engine> student = open(rounded);
    const std::shared_ptr<runtime::Engine> teacher = open(guide_);
    const auto steps = static_cast<int>(batches_of(windows, 2 * origin_.window_tokens()).size());
    Distillation distillation(*student, *teacher, nullptr, corpus_of(windows), {.steps = steps}, work_);
    distillation.run(between(times_.more_text, 1));
    distillation.write_best(out);
  }

  std::shared_ptr<runtime::Engine> open(const Piece& model) const {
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

  Piece make_guide() {
    const format::ModelDescription description = description_with("8");
    // A checkpoint's name is shared by all its packings, whose weights differ.
    work_.depend_on(fmt::format("{} {} {} {} {}", kPackVersion, description.checkpoint,
                                origin_.packed_identity(), description.end_tokens,
                                description.special_tokens));
    work_.depend_on(description.config);
    work_.depend_on(description.chat_template.value_or(""));
    work_.depend_on(origin_.compiled_tokenizer());
    const auto make = [&](format::ContainerWriter& out) {
      write_nearest(origin_, Bits::named(description.bits).widths(job_.graph), out, between(0, times_.guide));
      format::write_description(out, description);
    };
    return work_.piece("guide", make, format::kModelFile);
  }

  std::size_t tokens_wanted() const {
    if (effort_ == Effort::kFast) return kSensitivityTokens;
    const int columns = std::ranges::max(job_.graph.weights, {}, &graph::WeightSpec::columns).columns;
    return std::min(kMostTokens, kTokensForColumn * columns);
  }

  // Without more effort, the built-in text is enough.
  Windows gather_text(std::size_t tokens, Report report) {
    const std::shared_ptr<runtime::Engine> engine = open(guide_);
    const int length = origin_.window_tokens();
    Windows windows = draw_(*engine, tokens);
    if (const std::size_t drawn = train::tokens_in(windows); drawn < tokens) {
      const Windows more = effort_ == Effort::kFast ? origin_.built_in_windows()
                                                    : write_windows(engine, origin_.built_in_windows(),
                                                                    length, tokens - drawn, work_, report);
      windows.insert(windows.end(), more.begin(), more.end());
    }
    for (const std::vector<Token>& window : windows) work_.depend_on(window);
    return windows;
  }

  const Origin& origin_;
  const Job& job_;
  Effort effort_;
  Draw draw_;
  Report report_;
  Timetable times_;
  WorkFolder work_;
  Piece guide_;
  Windows windows_;
};

// What `size` leaves for the matrices.
std::uint64_t room_in(std::uint64_t size, const Origin& origin, const format::ModelDescription& description) {
  const graph::Graph& graph = origin.job().graph;
  const std::uint64_t besides = bytes_besides_matrices(origin, description);
  const std::uint64_t least =
      besides + matrix_bytes(graph, Widths(graph.weights.size(), kIntegerWidths.front()));
  if (size < least) {
    // The description holds the size, and may grow with it.
    const std::uint64_t enough = (least + kernels::kUnitBytes + 999) / 1000 * 1000;
    fail(ErrorCode::kInvalidArgument,
         "a size of {} bytes is too small. With 4 bits throughout, this model takes {}.", with_commas(size),
         with_commas(enough));
  }
  return size - besides;
}

}  // namespace

void pack_carefully(const Origin& origin, const format::ModelDescription& description,
                    const std::filesystem::path& output, const PackOptions& options, Report report) {
  if (!options.data.chats.empty() && !description.chat_template)
    fail(ErrorCode::kTemplate,
         "the data has chats, but the model has no chat template. Give it one, or give plain text.");
  const std::uint64_t room = options.size > 0 ? room_in(options.size, origin, description) : 0;
  std::ignore = AtomicFile(output);  // fails before the long work, if it cannot be written
  const auto draw = [&](const runtime::Engine& guide, std::size_t tokens) {
    return draw_windows(guide, options.data, origin.window_tokens(), tokens);
  };
  Recipe recipe(origin, output, options.effort, draw, report);
  const Widths widths =
      options.size > 0 ? recipe.widths_within(room) : Bits::named(options.bits).widths(origin.job().graph);
  format::ContainerWriter out(output, format::kModelFile, format::readers_of(description));
  recipe.write(widths, out);
  format::write_description(out, description);
  report(1);
  out.commit();
  recipe.work().remove();
}

Piece round_again(const Origin& origin, const runtime::Engine& model, const train::Corpus& corpus,
                  const std::filesystem::path& output, Report report) {
  Widths widths(model.weights().size());
  std::ranges::transform(model.weights(), widths.begin(),
                         [](const auto& weight) { return weight.matrix.width; });
  const auto draw = [&](const runtime::Engine& /*guide*/, std::size_t tokens) {
    return draw_trained_windows(corpus, origin.window_tokens(), kMatchedShare * tokens);
  };
  return Recipe(origin, output, Effort::kGood, draw, report).compensated_model(widths);
}

}  // namespace kinglet::packing
