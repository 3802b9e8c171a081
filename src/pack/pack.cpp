#include "kinglet/pack.h"

#include <algorithm>

#include "base/cores.h"
#include "base/progress.h"
#include "base/sampling_options.h"
#include "pack/careful/recipe.h"
#include "pack/nearest.h"

namespace kinglet {
namespace packing {
namespace {

bool has_data(const PackOptions& options) {
  return !options.data.texts.empty() || !options.data.chats.empty();
}
bool is_careful(const PackOptions& options) { return options.size > 0 || options.effort != Effort::kFast; }

void check(const PackOptions& options) {
  const bool is_float = Bits::named(options.bits).body == tensor::Width::kF32;
  check_thread_count(options.threads);
  check_sampling(options.sampling);
  if (options.effort < Effort::kFast || options.effort > Effort::kBest)
    fail(ErrorCode::kInvalidArgument, "there is no effort {}", static_cast<int>(options.effort));
  if (is_float && options.size == 0 && options.effort != Effort::kFast)
    fail(ErrorCode::kInvalidArgument, "f32 weights are not rounded, so more effort cannot improve them");
  if (options.bits == "8" && options.size == 0 && options.effort == Effort::kBest)
    fail(ErrorCode::kInvalidArgument,
         "the best effort learns from the 8-bit model, so it cannot improve that. Ask for good.");
  if (has_data(options) && !is_careful(options))
    fail(ErrorCode::kInvalidArgument, "fast packing has no use for data. Ask for a size or for more effort.");
}

format::ModelDescription describe(const Origin& origin, const PackOptions& options) {
  format::ModelDescription description = origin.description();
  description.bits = options.size > 0 ? "mixed" : options.bits;
  std::vector<std::string>& given =
      description.history.steps.emplace_back(format::History::Step{"pack", {}}).options;
  const auto add = [&](const char* option, const std::string& value) {
    given.insert(given.end(), {option, value});
  };
  add(options.size > 0 ? "--size" : "--bits", options.size > 0 ? std::to_string(options.size) : options.bits);
  if (options.effort != Effort::kFast) add("--effort", options.effort == Effort::kGood ? "good" : "best");
  if (has_data(options)) add("--data", "DATA");
  if (options.merge_adapter) add("--merge-adapter", "ADAPTER");
  if (options.chat_template) add("--chat-template", "TEMPLATE");
  for_each_sampling_option(
      [&](const SamplingField& field, const auto& value) {
        std::string option = fmt::format("--{}", field.name);
        std::ranges::replace(option, '_', '-');
        if (value) add(option.c_str(), fmt::format("{}", *value));
      },
      options.sampling);
  return description;
}

void pack_folder(const std::filesystem::path& folder, const std::filesystem::path& output,
                 const PackOptions& options) {
  check_path(folder);
  check(options);
  const Origin origin(folder, options);
  const format::ModelDescription description = describe(origin, options);
  const auto tell = [&](double done) { report(options.progress, done, "packing"); };
  if (is_careful(options) && origin.job().graph.is_classifier) {
    fail(ErrorCode::kUnsupported,
         "{} is a reward model, and a size or more effort needs one that writes text. Give it bits.",
         folder.string());
  }
  if (is_careful(options)) return pack_carefully(origin, description, output, options, tell);

  format::ContainerWriter out(output, format::kModelFile, format::readers_of(description));
  write_nearest(origin, Bits::named(options.bits).widths(origin.job().graph), out, tell);
  format::write_description(out, description);
  tell(1);
  out.commit();
}

}  // namespace
}  // namespace packing

Result<void> pack(const std::filesystem::path& folder, const std::filesystem::path& output,
                  const PackOptions& options) noexcept {
  return guarded([&] { packing::pack_folder(folder, output, options); });
}

}  // namespace kinglet
