#include "tools/cli/data/margins.h"

#include "base/json_value.h"
#include "base/stopwatch.h"
#include "format/hub_file.h"
#include "runtime/access.h"
#include "runtime/reward/open_reward.h"
#include "tools/cli/data/json_lines.h"
#include "tools/cli/data/messages_file.h"
#include "tools/cli/data/text_input.h"
#include "tools/cli/models/pack_cache.h"
#include "tools/cli/terminal/interrupt.h"
#include "tools/cli/terminal/progress_bar.h"

namespace kinglet::cli {
namespace {

constexpr double kMarginSaveSeconds = 30;

using Kept = std::map<std::string, double>;  // by key_of()

std::string key_of(const RewardModel& reward, const Preference& preference) {
  Json all = {runtime::Access::open(reward).identity, preference.chosen, preference.rejected};
  for (const Message& message : preference.messages)
    all.push_back({message.role, message.content, message.thinking});
  return digest(all.dump());
}

Kept read_kept(const std::string& path) {
  Kept kept;
  if (!format::is_listed(path)) return kept;
  for_each_json_line(read_text_file(path, LineEnds::kUnix), path,
                     [&](const Json& line, const std::string& name) {
                       if (!format::field(line, "margin").is_number())
                         fail(ErrorCode::kInvalidArgument,
                              R"({} has no "margin", so this is no file of scores. Name another.)", name);
                       kept[text_field(line, "pair", name)] = line["margin"].get<double>();
                     });
  return kept;
}

void write_kept(const std::string& path, const Kept& kept) {
  std::string lines;
  for (const auto& [key, margin] : kept) lines += Json{{"pair", key}, {"margin", margin}}.dump() + "\n";
  write_file(path, lines);
}

}  // namespace

std::vector<double> margins_of(const RewardModel& reward, std::span<const Preference> preferences,
                               const std::optional<std::string>& file) {
  Kept kept = file ? read_kept(*file) : Kept();
  const CatchInterrupts catching;
  ProgressBar bar("Scoring");
  Stopwatch saved;
  std::vector<double> margins;
  for (const Preference& preference : preferences) {
    bar.show(static_cast<double>(margins.size()) / static_cast<double>(preferences.size()));
    const std::string key = key_of(reward, preference);
    if (!kept.contains(key)) {
      const std::vector<float> scores = about(fmt::format("pair {}", margins.size() + 1), [&] {
        return unwrap(reward.score(preference.messages, std::array{preference.chosen, preference.rejected}));
      });
      kept[key] = scores[0] - scores[1];
    }
    margins.push_back(kept[key]);
    const bool is_interrupted = interrupted();
    if (file &&
        (is_interrupted || margins.size() == preferences.size() || saved.seconds() > kMarginSaveSeconds)) {
      write_kept(*file, kept);
      saved = {};
    }
    if (is_interrupted) fail_if_interrupted();
  }
  return margins;
}

void keep_margins(const RewardModel& reward, std::span<const Preference> preferences,
                  const std::map<std::size_t, double>& margins, const std::string& file) {
  Kept kept = read_kept(file);
  for (const auto& [place, margin] : margins) kept[key_of(reward, preferences[place])] = margin;
  write_kept(file, kept);
}

}  // namespace kinglet::cli
