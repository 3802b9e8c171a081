#include "train/checkpoint.h"

#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/json_value.h"
#include "format/hub_file.h"
#include "format/model_file.h"

namespace kinglet::train {
namespace {

constexpr format::FileKind kCheckpointFile = {4, 1, "training checkpoint", "Delete it to start again"};
constexpr std::uint64_t kMaxSteps = 1'000'000'000;

// The "counters" section.
struct Counters {
  std::uint64_t steps;
  std::uint64_t epoch;
  std::uint64_t next;
  std::uint64_t tokens;
  std::int64_t last_eval_step;
  std::uint64_t best_step;
  double loss;
  double loss_before;
  double best_loss;
};

template <class State>
auto tensors_of(State& checkpoint) {
  return std::array{std::pair("weights", &checkpoint.optimizer.weights),
                    std::pair("average", &checkpoint.optimizer.average),
                    std::pair("momentum", &checkpoint.optimizer.momentum),
                    std::pair("variance", &checkpoint.optimizer.variance),
                    std::pair("best", &checkpoint.best_weights)};
}

void check_key(const format::Container& file, const CheckpointKey& key) {
  const Json description = parse_json(file.checked_text("description"), file.name());
  if (format::field(description, "checkpoint") != key.model)
    fail(ErrorCode::kWrongModel, "{} comes from training another model", file.name());
  for (const auto& [name, value] : key.settings) {
    const Json& saved = format::field(format::field(description, "settings"), name);
    if (saved != value) {
      fail(ErrorCode::kInvalidArgument,
           "{} was saved with the {} {}, not \"{}\". Train with the same data and options, or start again.",
           file.name(), name, format::json_excerpt(saved), value);
    }
  }
}

Counters read_counters(const format::Container& file, const CheckpointKey& key) {
  const Bytes bytes = file.checked("counters");
  Counters counters{};
  if (bytes.size() != sizeof counters) file.fail_damaged("its counters have the wrong size");
  std::memcpy(&counters, bytes.data(), sizeof counters);
  if (counters.steps > kMaxSteps || counters.epoch > counters.steps || counters.next >= key.sequences ||
      counters.last_eval_step < -1 || std::cmp_greater(counters.last_eval_step, counters.steps) ||
      counters.best_step > counters.steps) {
    file.fail_damaged("its counters contradict each other");
  }
  return counters;
}

}  // namespace

void write_checkpoint(const std::filesystem::path& path, const CheckpointKey& key,
                      const Checkpoint& checkpoint,
                      FunctionRef<void(format::ContainerWriter&)> extra_sections) {
  const Counters counters = {static_cast<std::uint64_t>(checkpoint.optimizer.steps),
                             static_cast<std::uint64_t>(checkpoint.cursor.epoch),
                             checkpoint.cursor.next,
                             checkpoint.tokens,
                             checkpoint.last_eval_step,
                             static_cast<std::uint64_t>(checkpoint.best_step),
                             checkpoint.loss,
                             checkpoint.loss_before,
                             checkpoint.best_loss};
  format::ContainerWriter file(path, kCheckpointFile, AtomicFile::Readers::kOwner);
  file.add("description", Json{{"checkpoint", key.model}, {"settings", key.settings}}.dump());
  file.add("counters", std::array{counters});
  for (const auto& [name, list] : tensors_of(checkpoint)) file.add(name, *list);
  extra_sections(file);
  file.commit();
}

void read_checkpoint(const std::filesystem::path& path, const CheckpointKey& key, Checkpoint& checkpoint,
                     FunctionRef<void(const format::Container&)> extra_sections) {
  const InputFile input(path);
  const Pages pages(input, 0, input.size());
  const format::Container file(pages.bytes(), input.name(), kCheckpointFile);
  check_key(file, key);
  file.verify({});
  const Counters counters = read_counters(file, key);
  const auto stored = [&](const char* name) {
    return std::span(format::read_floats(file, name, key.weights), key.weights);
  };
  for (const auto& [name, list] : tensors_of(checkpoint)) {
    if (!std::ranges::all_of(stored(name), [](float value) { return std::isfinite(value); }))
      file.fail_damaged("it holds a NaN or an infinity");
  }
  extra_sections(file);
  for (const auto& [name, list] : tensors_of(checkpoint)) std::ranges::copy(stored(name), list->begin());
  checkpoint.optimizer.steps = static_cast<int>(counters.steps);
  checkpoint.cursor = {static_cast<int>(counters.epoch), counters.next};
  checkpoint.tokens = counters.tokens;
  checkpoint.loss = counters.loss;
  checkpoint.last_eval_step = static_cast<int>(counters.last_eval_step);
  checkpoint.best_step = static_cast<int>(counters.best_step);
  checkpoint.loss_before = counters.loss_before;
  checkpoint.best_loss = counters.best_loss;
}

}  // namespace kinglet::train
