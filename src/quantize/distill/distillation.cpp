#include "quantize/distill/distillation.h"

#include "base/error.h"
#include "base/stopwatch.h"
#include "quantize/pack_version.h"

namespace kinglet::quantize {
namespace {

constexpr int kLongestSequence = 512;
constexpr int kSequencesInBatch = 2;
constexpr int kWarmingSteps = 12;
constexpr int kMeasurements = 5;
constexpr int kMinStepsBetweenMeasurements = 40;  // one costs as much as four steps
constexpr double kSecondsBetweenCheckpoints = 120;
constexpr double kShareForSaving = 0.05;  // a large model's state takes gigabytes
constexpr std::string_view kCheckpoint = "distillation";

}  // namespace

int Distillation::longest_sequence(const runtime::Engine& student, const runtime::Engine& teacher) {
  return std::min({kLongestSequence, student.info().trained_context, teacher.info().trained_context});
}

void Distillation::check(const runtime::Engine& student, const runtime::Engine& teacher) {
  for (const runtime::Engine* model : {&student, &teacher}) model->require_all_outputs("distilling");
  if (graph::any_floats(student.weights()))
    fail(ErrorCode::kInvalidArgument,
         "a student in f32 has no rounding to learn through. Pack it with 8 bits or fewer.");
  if (const std::optional<Token> token = student.tokenizer().first_difference(teacher.tokenizer()))
    fail(ErrorCode::kInvalidArgument,
         "the teacher has another vocabulary than the student: they differ at token {}", *token);
}

double Distillation::held_out_loss(runtime::Engine& student, const runtime::Engine& teacher,
                                   train::Corpus corpus) {
  const int capacity = kSequencesInBatch * longest_sequence(student, teacher);
  const train::BatchSchedule schedule(std::move(corpus), capacity, 0, 0);
  teacher.check_tokens(schedule.tokens());
  return StudentTeacher({student.path(), student.graph(), student.weights(), student.workers(),
                         student.info().prompt_threads, capacity},
                        teacher)
      .held_out_loss(schedule);
}

Distillation::Distillation(runtime::Engine& student, runtime::Engine& teacher, const SourceWeights* floats,
                           train::Corpus corpus, const DistillOptions& options, WorkFolder& work)
    : options_(options),
      has_own_teacher_(student.info().checkpoint == teacher.info().checkpoint),
      capacity_(kSequencesInBatch * longest_sequence(student, teacher)),
      schedule_(std::move(corpus), capacity_, 0, options.seed),
      work_(work),
      student_(student, floats, capacity_),
      pairing_(student_.compute(), teacher),
      best_(student_.learnt().begin(), student_.learnt().end()) {
  teacher.check_tokens(schedule_.tokens());
  if (options_.steps == 0)
    options_.steps = static_cast<int>(schedule_.batches_in_pass()) * (std::isinf(options.seconds) ? 2 : 4);
  work.depend_on(fmt::format("{} {} {} {} {} {} {} {} {}", kPackVersion, student.file().identity(),
                             teacher.file().identity(), floats != nullptr, schedule_.checksum(),
                             options_.steps, options.seconds, options.rate, options.seed));
  if (!restore()) measure();
}

double Distillation::done() const {
  return std::max(static_cast<double>(progress_.step) / options_.steps, progress_.seconds / options_.seconds);
}

// Self-distillation only changes which way weights round, so its rate is relative to the grid step. Another
// teacher changes the weights themselves, so that rate is relative to their size.
Rates Distillation::rates() const {
  const auto warmth = std::min(static_cast<float>(progress_.step + 1) / kWarmingSteps, 1.0F);
  const float share = options_.rate * warmth * warmth * static_cast<float>(1 - done());
  if (has_own_teacher_) return {.in_steps = share * 0.004F, .of_scales = share * 0.0005F};
  return {.in_weights = share * 0.004F, .of_scales = share * 0.001F};
}

void Distillation::step() {
  const train::Batch batch = schedule_.next(progress_.cursor);
  progress_.has_diverged = !std::isfinite(pairing_.learn_from(batch));
  if (progress_.has_diverged) return;
  train::Network& network = pairing_.student();
  student_.begin_step(progress_.step + 1, rates(), batch.rows(), network.output(), network.output_gradient());
  network.backward(batch, student_, [] {});
  ++progress_.step;
  progress_.tokens += batch.rows();
}

bool Distillation::is_time_to_measure() const {
  return done() >= 1 ||
         (std::floor(done() * kMeasurements) > std::floor(progress_.measured_at * kMeasurements) &&
          progress_.step >= progress_.measured_step + kMinStepsBetweenMeasurements);
}

void Distillation::measure() {
  const double mean = pairing_.held_out_loss(schedule_);
  progress_.measured_at = done();
  progress_.measured_step = progress_.step;
  if (progress_.step == 0) {
    if (!std::isfinite(mean)) fail(ErrorCode::kDamaged, "the loss is not finite, so a model is damaged");
    progress_.before = progress_.best = mean;
  }
  if (!std::isfinite(mean) || mean >= progress_.best) return;
  progress_.best = mean;
  progress_.best_step = progress_.step;
  std::ranges::copy(student_.learnt(), best_.begin());
}

void Distillation::run(FunctionRef<void(double done)> tell) {
  const Stopwatch clock;
  const double earlier = progress_.seconds;
  for (double save_at = kSecondsBetweenCheckpoints; progress_.measured_at < 1 && !progress_.has_diverged;) {
    try {
      tell(done());
    } catch (...) {
      save();
      throw;
    }
    step();
    progress_.seconds = earlier + clock.seconds();
    if (is_time_to_measure()) measure();
    if (clock.seconds() >= save_at) {
      const Stopwatch saving;
      save();
      save_at = clock.seconds() + std::max(kSecondsBetweenCheckpoints, saving.seconds() / kShareForSaving);
    }
  }
}

std::string Distillation::checkpoint_name() const {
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
  const std::optional<WorkFile> piece = work_.find(kCheckpoint);
  if (!piece) return false;
  Bytes saved = piece->array<std::byte>("state");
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
