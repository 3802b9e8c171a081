#include "train/tasks/draft/checkpoint_migration.h"

#include <array>
#include <climits>
#include <cstring>

#include "base/error.h"

namespace kinglet::train {

void migrate_draft_checkpoint(const std::filesystem::path& path, CheckpointKey key) {
  constexpr format::FileKind kFirstFormat = {7, 1, "draft's training checkpoint", "Delete it to start again"};
  const auto file = if_succeeds([&] { return format::MappedContainer(InputFile{path}, kFirstFormat); });
  if (!file) return;
  if (file->checked_text("description") != key.model + ' ' + key.settings.at("shape"))
    fail(ErrorCode::kWrongModel, "{} comes from training another draft. Delete it to start again.",
         file->name());
  const auto [steps, tokens, epoch, next, exchanges] =
      file->checked_value<std::array<std::uint64_t, 5>>("counters", "its counters have the wrong size");
  if (steps > INT_MAX / 2 || epoch > steps || next > exchanges || exchanges == 0)
    file->fail_damaged("its counters contradict each other");

  key.sequences = exchanges;
  const Checkpoint checkpoint = {
      static_cast<int>(steps), {static_cast<int>(epoch), std::min(next, exchanges - 1)}, tokens};
  write_checkpoint(path, key, checkpoint, {}, [&](format::ContainerWriter& out) {
    for (const char* name : {"weights", "average", "momentum", "inputs", "means", "spreads"})
      out.copy(*file, name);
    out.add("best", file->checked("average"));
  });
}

}  // namespace kinglet::train
