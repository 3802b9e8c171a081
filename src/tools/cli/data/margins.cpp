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

using MarginCache = std::map<std::string, double>;  // by key_of()

std::string key_of(const RewardModel& reward, const Preference& preference) {
  Json all = {runtime::Access::open(reward).identity, preference.chosen, preference.rejected};
  for (const Message& message : preference.messages)
    all.push_back({message.role, message.content, message.thinking});
  return digest(all.dump());
}

MarginCache read_margin_cache(const std::string& path) {
  MarginCache cached;
  if (!format::entry_exists(path)) return cached;
  for_each_json_line(read_text_file(path, LineEnds::kUnix), path,
                     [&](const Json& line, const std::string& name) {
                       if (!format::field(line, "margin").is_number())
                         fail(ErrorCode::kInvalidArgument,
                              R"({} has no "margin", so this is not a file of scores. Name another.)", name);
                       cached[text_field(line, "pair", name)] = line["margin"].get<double>();
                     });
  return cached;
}

void write_margin_cache(const std::string& path, const MarginCache& cached) {
  std::string lines;
  for (const auto& [key, margin] : cached) lines += Json{{"pair", key}, {"margin", margin}}.dump() + "\n";
  write_file(path, lines);
}

}  // namespace

std::vector<double> margins_of(const RewardModel& reward, std::span<const Preference> preferences,
                               const std::optional<std::string>& file) {
  MarginCache cached = file ? read_margin_cache(*file) : MarginCache();
  const CatchInterrupts interrupt_guard;
  ProgressBar bar("Scoring");
  Stopwatch since_save;
  std::vector<double> margins;
  for (const Preference& preference : preferences) {
    bar.show(static_cast<double>(margins.size()) / static_cast<double>(preferences.size()));
    const std::string key = key_of(reward, preference);
    if (!cached.contains(key)) {
      const std::vector<float> scores = with_error_prefix(fmt::format("pair {}", margins.size() + 1), [&] {
        return unwrap(reward.score(preference.messages, std::array{preference.chosen, preference.rejected}));
      });
      cached[key] = scores[0] - scores[1];
    }
    margins.push_back(cached[key]);
    const bool is_interrupted = interrupted();
    if (file && (is_interrupted || margins.size() == preferences.size() ||
                 since_save.seconds() > kMarginSaveSeconds)) {
      write_margin_cache(*file, cached);
      since_save = {};
    }
    if (is_interrupted) fail_if_interrupted();
  }
  return margins;
}

void save_margins(const RewardModel& reward, std::span<const Preference> preferences,
                  const std::map<std::size_t, double>& margins, const std::string& file) {
  MarginCache cached = read_margin_cache(file);
  for (const auto& [index, margin] : margins) cached[key_of(reward, preferences[index])] = margin;
  write_margin_cache(file, cached);
}

}  // namespace kinglet::cli
