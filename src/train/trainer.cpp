#include "kinglet/trainer.h"

#include "runtime/access.h"
#include "train/run.h"

namespace kinglet {

using runtime::live;

Trainer::Trainer(std::unique_ptr<train::Run> run) noexcept : run_(std::move(run)) {}
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

Result<Trainer> Trainer::create(const Model& model, const TrainingData& data,
                                const TrainerOptions& options) noexcept {
  return guarded(
      [&] { return Trainer(std::make_unique<train::Run>(runtime::Access::engine(model), data, options)); });
}

Result<TrainingStatus> Trainer::step(const Progress& progress) noexcept {
  return guarded([&] {
    live(run_)->step(progress);
    return run_->status();
  });
}

TrainingStatus Trainer::status() const noexcept {
  return run_ ? run_->status() : TrainingStatus{.finished = true};
}

Result<TrainedAdapter> Trainer::result(const Progress& progress) noexcept {
  return guarded([&] { return live(run_)->result(progress); });
}

void Trainer::pause() noexcept {
  if (run_) run_->pause();
}

Result<void> Trainer::save(const std::filesystem::path& path) const noexcept {
  return guarded([&] { live(run_)->save(path); });
}

Result<void> Trainer::restore(const std::filesystem::path& path) noexcept {
  return guarded([&] { live(run_)->restore(path); });
}

}  // namespace kinglet
