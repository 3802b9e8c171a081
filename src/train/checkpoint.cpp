#include "train/checkpoint.h"

#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/json_value.h"
#include "format/hub_file.h"
#include "tensor/matrix.h"

namespace kinglet::train {
namespace {

constexpr format::FileKind kCheckpointFile = {4, 1, "training checkpoint", "Delete it to start again"};
constexpr const char* kWrongSize = "its counters have the wrong size";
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

// The optional "more counters" section.
struct MoreCounters {
  std::uint64_t sequences;
  double seconds;
  double best_accuracy;
};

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

Checkpoint read_counters(const format::Container& file, const CheckpointKey& key) {
  const auto counters = file.checked_value<Counters>("counters", kWrongSize);
  const MoreCounters more = file.contains("more counters")
                                ? file.checked_value<MoreCounters>("more counters", kWrongSize)
                                : MoreCounters{key.sequences, 0, 0};
  const bool has_new_data = key.data_may_grow && more.sequences != key.sequences;
  if (counters.steps > kMaxSteps || counters.epoch > counters.steps ||
      counters.next >= (has_new_data ? more.sequences : key.sequences) || counters.last_eval_step < -1 ||
      std::cmp_greater(counters.last_eval_step, counters.steps) || counters.best_step > counters.steps ||
      !(more.seconds >= 0)) {
    file.fail_damaged("its counters contradict each other");
  }
  Checkpoint checkpoint = {static_cast<int>(counters.steps),
                           {static_cast<int>(counters.epoch)},
                           counters.tokens,
                           counters.loss,
                           more.seconds};
  if (has_new_data) return checkpoint;
  checkpoint.cursor.next = counters.next;
  checkpoint.last_eval_step = static_cast<int>(counters.last_eval_step);
  checkpoint.best_step = static_cast<int>(counters.best_step);
  checkpoint.loss_before = counters.loss_before;
  checkpoint.best = {counters.best_loss, more.best_accuracy};
  return checkpoint;
}

// Calls body(stored, live) on the sections' parts, a chunk at a time, so that the file is never all resident.
void for_each_chunk(const format::MappedContainer& file, std::span<const StateSection> sections,
                    FunctionRef<void(const StateSection&, Bytes stored, std::byte* live)> body) {
  constexpr std::size_t kChunkBytes = 1 << 20;
  for (const StateSection& section : sections) {
    Bytes stored = file.unchecked(file.section(section.name));
    std::size_t size = 0;
    for (const Bytes part : section.parts) size += part.size();
    if (size != stored.size())
      file.fail_damaged(fmt::format("its section {} has the wrong size", section.name));
    for (const std::span<std::byte> part : section.parts) {
      for (std::size_t first = 0; first < part.size(); first += kChunkBytes) {
        body(section, stored.subspan(first, std::min(kChunkBytes, part.size() - first)), &part[first]);
        file.release();
      }
      stored = stored.subspan(part.size());
    }
  }
}

}  // namespace

void write_checkpoint(const std::filesystem::path& path, const CheckpointKey& key,
                      const Checkpoint& checkpoint, std::span<const StateSection> sections,
                      FunctionRef<void(format::ContainerWriter&)> extra_sections) {
  const Counters counters = {static_cast<std::uint64_t>(checkpoint.steps),
                             static_cast<std::uint64_t>(checkpoint.cursor.epoch),
                             checkpoint.cursor.next,
                             checkpoint.tokens,
                             checkpoint.last_eval_step,
                             static_cast<std::uint64_t>(checkpoint.best_step),
                             checkpoint.loss,
                             checkpoint.loss_before,
                             checkpoint.best.loss};
  format::ContainerWriter file(path, kCheckpointFile, AtomicFile::Readers::kOwner);
  file.add("description", Json{{"checkpoint", key.model}, {"settings", key.settings}}.dump());
  file.add("counters", std::array{counters});
  file.add("more counters",
           std::array{MoreCounters{key.sequences, checkpoint.seconds, checkpoint.best.accuracy}});
  for (const StateSection& section : sections) {
    file.begin(section.name);
    for (const Bytes part : section.parts) file.append(part);
  }
  extra_sections(file);
  file.commit();
}

Checkpoint read_checkpoint(const std::filesystem::path& path, const CheckpointKey& key,
                           std::span<const StateSection> sections,
                           FunctionRef<void(const format::Container&)> extra_sections) {
  const format::MappedContainer file(InputFile{path}, kCheckpointFile);
  check_key(file, key);
  file.verify_and_release();
  const Checkpoint checkpoint = read_counters(file, key);
  for_each_chunk(file, sections, [&](const StateSection& section, Bytes stored, std::byte* /*live*/) {
    if (section.is_floats && !tensor::all_finite(as_floats(stored)))
      file.fail_damaged("it holds a NaN or an infinity");
  });
  extra_sections(file);
  for_each_chunk(file, sections, [](const StateSection& /*section*/, Bytes stored, std::byte* live) {
    std::ranges::copy(stored, live);
  });
  return checkpoint;
}

std::uint64_t tokens_in_checkpoint(const std::filesystem::path& path) {
  const format::MappedContainer file(InputFile{path}, kCheckpointFile);
  return file.checked_value<Counters>("counters", kWrongSize).tokens;
}

}  // namespace kinglet::train
