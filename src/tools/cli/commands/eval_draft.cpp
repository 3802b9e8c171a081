// `kinglet eval draft`: the acceptance rate and speedup of speculative decoding, by Spec-Bench category.
#include <array>
#include <map>

#include "base/error.h"
#include "base/json_value.h"
#include "base/sample_evenly.h"
#include "base/strings.h"
#include "tools/cli/commands/commands.h"
#include "tools/cli/data/training_files.h"
#include "tools/cli/models/draft_source.h"
#include "tools/cli/report.h"
#include "tools/cli/terminal/console.h"
#include "tools/cli/terminal/interrupt.h"
#include "tools/cli/terminal/progress_bar.h"
#include "tools/eval/speculation.h"

namespace kinglet::cli {
namespace {

// MT-Bench's categories, which Spec-Bench reports as one group.
constexpr std::array<std::string_view, 8> kMtBenchCategories = {
    "writing", "roleplay", "reasoning", "math", "coding", "extraction", "stem", "humanities"};

struct Variant {
  std::string name;
  DraftSource source;
  bool uses_lookup = true;
  std::map<std::string, eval::Speculation> groups{};
  eval::Speculation overall{};
};

// Picks up to `max_count` evenly spaced chats from each category, and returns their indices by group.
std::map<std::string, std::vector<std::size_t>> choose_prompts(const TrainingFiles& files,
                                                               std::size_t max_count) {
  if (!files.data.texts.empty() || files.data.chats.empty()) {
    fail(ErrorCode::kInvalidArgument,
         R"(--data must hold only prompts: JSON with "turns", "messages" or a "prompt" in each line)");
  }
  std::map<std::string, std::vector<std::size_t>> groups;
  for (std::size_t index = 0; index < files.categories.size(); ++index) {
    const std::string category = lower_case(files.categories[index]);
    const bool is_mt_bench = std::ranges::count(kMtBenchCategories, category) > 0;
    groups[is_mt_bench ? "mt_bench" : (category.empty() ? "other" : category)].push_back(index);
  }
  for (auto& [name, chats] : groups) chats = sample_evenly(std::move(chats), max_count);
  return groups;
}

Json describe(const eval::Speculation& result) {
  return {{"prompts", result.replies},
          {"identical", result.identical},
          {"tokens", result.tokens},
          {"acceptance", result.acceptance()},
          {"tokens_per_pass", result.tokens_per_pass()},
          {"tokens_per_s", result.tokens_per_s()},
          {"plain_tokens_per_s", result.plain_tokens_per_s()},
          {"speedup", result.speedup()}};
}

void print_json(const std::vector<Variant>& variants, const Model& model) {
  Json drafts = Json::array();
  for (const Variant& variant : variants) {
    Json groups = Json::object();
    for (const auto& [name, result] : variant.groups) groups[name] = describe(result);
    drafts.push_back({{"draft", variant.name},
                      {"lookup", variant.uses_lookup},
                      {"extra_bytes", variant.source.extra_bytes()},
                      {"overall", describe(variant.overall)},
                      {"groups", groups}});
  }
  Report()
      .add("kernels", model.info().kernels)
      .add("bytes", model.info().file_bytes)
      .add("drafts", drafts)
      .print(true);
}

void print_tables(const std::vector<Variant>& variants, const Model& model) {
  const auto print_row = [](const std::string& name, const eval::Speculation& result) {
    print(fmt::format("  {:<16}{:>8}{:>12.0f}%{:>15.2f}{:>10.1f}{:>9.2f}x{:>8} of {}\n", name, result.tokens,
                      100 * result.acceptance(), result.tokens_per_pass(), result.tokens_per_s(),
                      result.speedup(), result.identical, result.replies));
  };
  for (const Variant& variant : variants) {
    const auto bytes = static_cast<double>(variant.source.extra_bytes());
    print(fmt::format("{}{}: {:.1f} MB more, {:.1f}% of the model\n", variant.name,
                      variant.uses_lookup ? "" : " without lookup", bytes / 1e6,
                      100 * bytes / static_cast<double>(model.info().file_bytes)));
    print(fmt::format("  {:<16}{:>8}{:>13}{:>15}{:>10}{:>10}{:>14}\n", "group", "tokens", "acceptance",
                      "tokens a pass", "tokens/s", "speed-up", "identical"));
    for (const auto& [name, result] : variant.groups) print_row(name, result);
    print_row("overall", variant.overall);
  }
}

}  // namespace

int run_eval_draft(const Arguments& arguments) {
  const TrainingFiles files = read_training_files(arguments.data_files, RecordKind::kRequests);
  const auto groups = choose_prompts(files, arguments.prompts_per_group);
  const std::vector<std::string> choices =
      arguments.drafts.empty() ? std::vector{arguments.draft} : arguments.drafts;
  for (const std::string& choice : choices) require_draft_source(choice);
  const auto [model, session] = open_adapted(arguments.model, arguments.adapters, arguments.session);
  std::vector<Variant> variants;
  for (const std::string& choice : choices) {
    const DraftSource source(choice, arguments.model, model);
    variants.push_back({choice == "auto" && !source.has_drafter() ? "lookup" : choice, source});
    if (arguments.also_without_lookup && source.has_drafter()) variants.push_back({choice, source, false});
  }

  const CatchInterrupts interrupt_guard;
  ProgressBar bar("Timing");
  double total = 0;
  for (const auto& [name, chats] : groups) total += static_cast<double>(chats.size());
  eval::SpeculationOptions options = {.session = session, .reply = arguments.timed_reply};
  options.progress = [&](double /*done*/) {
    bar.show(variants.front().overall.replies / total);
    return !interrupted();
  };
  for (const auto& [name, chats] : groups) {
    for (const std::size_t chat : chats) {
      options.drafts.clear();
      for (const Variant& variant : variants)
        options.drafts.emplace_back(variant.source.options()).lookup &= variant.uses_lookup;
      const std::vector<eval::Speculation> results = with_error_prefix(files.chat_names[chat], [&] {
        return eval::measure_speculation(model, files.data.chats[chat], options);
      });
      for (std::size_t index = 0; index < variants.size(); ++index) {
        variants[index].groups[name] += results[index];
        variants[index].overall += results[index];
      }
    }
  }
  bar.erase();
  (arguments.json ? print_json : print_tables)(variants, model);
  return 0;
}

}  // namespace kinglet::cli
