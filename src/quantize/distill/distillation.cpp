#include "quantize/distill/distillation.h"

#include "base/error.h"
#include "base/stopwatch.h"
#include "quantize/pack_version.h"

namespace kinglet::quantize {
namespace {

constexpr int kMaxSequenceTokens = 512;
constexpr int kSequencesPerBatch = 2;
constexpr int kWarmupSteps = 12;
constexpr int kEvaluations = 5;
constexpr int kMinStepsBetweenEvaluations = 40;  // one costs as much as four steps
constexpr double kSecondsBetweenCheckpoints = 120;
constexpr double kMaxSaveTimeFraction = 0.05;  // a large model's state takes gigabytes
constexpr std::string_view kCheckpoint = "distillation";

}  // namespace

int Distillation::max_sequence_tokens(const runtime::Engine& student, const runtime::Engine& teacher) {
  return std::min({kMaxSequenceTokens, student.info().trained_context, teacher.info().trained_context});
}

void Distillation::check(const runtime::Engine& student, const runtime::Engine& teacher) {
  for (const runtime::Engine* model : {&student, &teacher}) model->require_full_logits("distilling");
  if (graph::any_floats(student.weights()))
    fail(ErrorCode::kInvalidArgument,
         "a student in f32 has no quantized weights to train. Pack it with 8 bits or fewer.");
  if (const std::optional<Token> token = student.tokenizer().first_difference(teacher.tokenizer()))
    fail(ErrorCode::kInvalidArgument,
         "the teacher has another vocabulary than the student: they differ at token {}", *token);
}

double Distillation::held_out_loss(runtime::Engine& student, const runtime::Engine& teacher,
                                   train::Corpus corpus) {
  const int capacity = kSequencesPerBatch * max_sequence_tokens(student, teacher);
  const train::BatchSchedule schedule(std::move(corpus), capacity, 0, 0);
  teacher.check_tokens(schedule.tokens());
  return StudentTeacher({student.cpu_path(), student.graph(), student.weights(), student.runner().workers(),
                         student.info().prompt_threads, capacity},
                        teacher)
      .held_out_loss(schedule);
}

Distillation::Distillation(runtime::Engine& student, runtime::Engine& teacher, const SourceWeights* source,
                           train::Corpus corpus, const DistillOptions& options, WorkFolder& work)
    : options_(options),
      is_self_distillation_(student.info().checkpoint == teacher.info().checkpoint),
      capacity_(kSequencesPerBatch * max_sequence_tokens(student, teacher)),
      schedule_(std::move(corpus), capacity_, 0, options.seed),
      work_(work),
      student_(student, source, capacity_),
      models_(student_.compute(), teacher),
      best_(student_.trained().begin(), student_.trained().end()) {
  teacher.check_tokens(schedule_.tokens());
  if (options_.steps == 0)
    options_.steps = static_cast<int>(schedule_.batches_per_epoch()) * (std::isinf(options.seconds) ? 2 : 4);
  work.depend_on(fmt::format("{} {} {} {} {} {} {} {} {}", kPackVersion, student.file().fingerprint(),
                             teacher.file().fingerprint(), source != nullptr, schedule_.checksum(),
                             options_.steps, options.seconds, options.rate, options.seed));
  if (!restore()) evaluate();
}

double Distillation::done() const {
  return std::max(static_cast<double>(progress_.step) / options_.steps, progress_.seconds / options_.seconds);
}

// Self-distillation only changes which way weights round, so its rate is relative to the grid step. Another
// teacher changes the weights themselves, so that rate is relative to their size.
LearningRates Distillation::rates() const {
  const auto warmup = std::min(static_cast<float>(progress_.step + 1) / kWarmupSteps, 1.0F);
  const float factor = options_.rate * warmup * warmup * static_cast<float>(1 - done());
  if (is_self_distillation_) return {.grid_relative = factor * 0.004F, .scales = factor * 0.0005F};
  return {.weight_relative = factor * 0.004F, .scales = factor * 0.001F};
}

void Distillation::step() {
  const train::Batch batch = schedule_.next(progress_.cursor);
  progress_.has_diverged = !std::isfinite(models_.forward_with_grad(batch));
  if (progress_.has_diverged) return;
  train::Network& network = models_.student();
  student_.begin_step(progress_.step + 1, rates(), batch.rows(), network.output(), network.output_gradient());
  network.backward(batch, student_, [] {});
  ++progress_.step;
  progress_.tokens += batch.rows();
}

bool Distillation::should_evaluate() const {
  return done() >= 1 ||
         (std::floor(done() * kEvaluations) > std::floor(progress_.evaluated_at * kEvaluations) &&
          progress_.step >= progress_.evaluated_step + kMinStepsBetweenEvaluations);
}

void Distillation::evaluate() {
  const double mean = models_.held_out_loss(schedule_);
  progress_.evaluated_at = done();
  progress_.evaluated_step = progress_.step;
  if (progress_.step == 0) {
    if (!std::isfinite(mean)) fail(ErrorCode::kDamaged, "the loss is not finite, so a model is damaged");
    progress_.initial_kl = progress_.best_kl = mean;
  }
  if (!std::isfinite(mean) || mean >= progress_.best_kl) return;
  progress_.best_kl = mean;
  progress_.best_step = progress_.step;
  std::ranges::copy(student_.trained(), best_.begin());
}

void Distillation::run(FunctionRef<void(double done)> notify) {
  const Stopwatch clock;
  const double resumed_seconds = progress_.seconds;
  for (double save_at = kSecondsBetweenCheckpoints; progress_.evaluated_at < 1 && !progress_.has_diverged;) {
    try {
      notify(done());
    } catch (...) {
      save();
      throw;
    }
    step();
    progress_.seconds = resumed_seconds + clock.seconds();
    if (should_evaluate()) evaluate();
    if (clock.seconds() >= save_at) {
      const Stopwatch saving;
      save();
      save_at =
          clock.seconds() + std::max(kSecondsBetweenCheckpoints, saving.seconds() / kMaxSaveTimeFraction);
    }
  }
}

std::string Distillation::checkpoint_hash() const {
  format::Checksum checksum;
  checksum.add(best_);
  return fmt::format("{:016x}", checksum.value());
}

std::vector<std::span<std::byte>> Distillation::state() {
  std::vector<std::span<std::byte>> parts = student_.state();
  parts.emplace_back(best_);
  parts.push_back(std::as_writable_bytes(std::span(&progress_, 1)));
  return parts;
}

void Distillation::save() {
  work_.replace(kCheckpoint, [&](format::ContainerWriter& out) {
    out.begin("state");
    for (const Bytes part : state()) out.append(part);
  });
}

bool Distillation::restore() {
  const std::optional<WorkFile> file = work_.find(kCheckpoint);
  if (!file) return false;
  Bytes saved = file->array<std::byte>("state");
  const std::vector<std::span<std::byte>> parts = state();
  std::size_t size = 0;
  for (const Bytes part : parts) size += part.size();
  if (size != saved.size()) return false;
  for (const std::span<std::byte> part : parts) {
    std::copy_n(saved.begin(), part.size(), part.begin());
    saved = saved.subspan(part.size());
  }
  return true;
}

}  // namespace kinglet::quantize
