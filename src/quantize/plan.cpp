#include "quantize/plan.h"

#include <algorithm>

#include "base/cores.h"
#include "base/error.h"
#include "base/sampling_options.h"
#include "quantize/allocation/bit_widths.h"
#include "quantize/allocation/default_size.h"
#include "quantize/estimate.h"

namespace kinglet::quantize {
namespace {

bool is_uniform(const PackOptions& options) { return options.size == 0 && options.bits != kAutoBits; }

format::History::Step history_step(const PackOptions& options) {
  format::History::Step step = {"pack", {}};
  const auto add = [&](const char* option, const std::string& value) {
    step.options.insert(step.options.end(), {option, value});
  };
  if (options.size > 0) add("--size", std::to_string(options.size));
  if (is_uniform(options)) add("--bits", options.bits);
  if (options.effort != Effort::kFast) add("--effort", options.effort == Effort::kGood ? "good" : "best");
  if (has_data(options)) add("--data", "DATA");
  if (options.merge_adapter) add("--merge-adapter", "ADAPTER");
  if (options.chat_template) add("--chat-template", "TEMPLATE");
  for_each_sampling_option(
      [&](const OptionSpec& field, const auto& value) {
        if (value) add(flag_of(field).c_str(), fmt::format("{}", *value));
      },
      options.sampling);
  return step;
}

std::uint64_t matrix_budget(std::uint64_t size, const graph::Graph& graph, std::uint64_t other_bytes) {
  const std::uint64_t min_bytes =
      other_bytes + matrix_bytes(graph, BitWidths(graph.weights.size(), tensor::kIntegerTypes.front().bits));
  if (size < min_bytes) {
    // Suggest a little more: the description records the requested size, and may grow with it.
    const std::uint64_t suggested = (min_bytes + kernels::kUnitBytes + 999) / 1000 * 1000;
    fail(ErrorCode::kInvalidArgument,
         "a size of {} bytes is too small. With 4 bits throughout, this model takes {}.", with_commas(size),
         with_commas(suggested));
  }
  return size - other_bytes;
}

}  // namespace

void check_options(const PackOptions& options) {
  const bool is_float =
      options.bits != kAutoBits && BitsPreset::named(options.bits).body == tensor::BitWidth::kF32;
  check_thread_count(options.threads);
  for_each_sampling_option(kCheckOption, options.sampling);
  if (options.effort < Effort::kFast || options.effort > Effort::kBest)
    fail(ErrorCode::kInvalidArgument, "there is no effort {}", static_cast<int>(options.effort));
  if (!is_uniform(options)) return;
  if (is_float && options.effort != Effort::kFast)
    fail(ErrorCode::kInvalidArgument, "f32 weights are not quantized, so more effort cannot improve them");
  if (has_data(options) && options.effort == Effort::kFast) {
    fail(ErrorCode::kInvalidArgument,
         "fast packing at one bit width has no use for data. Leave out the bits, or ask for more effort.");
  }
}

Plan make_plan(const SourceModel& source, const PackOptions& options) {
  const graph::Graph& graph = source.job().graph;
  Plan plan = {source.description()};
  format::ModelDescription& description = plan.description;
  description.bits = is_uniform(options) ? options.bits : "mixed";
  description.history.steps.push_back(history_step(options));
  if (options.size > 0) {
    plan.matrix_bytes = matrix_budget(options.size, graph, non_matrix_bytes(source, description));
  } else if (!is_uniform(options)) {
    const std::uint64_t bytes =
        default_matrix_bytes(graph, non_matrix_bytes(source, description), description.history.source_bits);
    if (bytes < matrix_bytes(graph, BitsPreset::named("8").bit_widths(graph))) {
      plan.matrix_bytes = bytes;
    } else {
      description.bits = "8";
    }
  }

  if (description.bits == "8" && options.effort == Effort::kBest) {
    fail(ErrorCode::kInvalidArgument,
         "the best effort learns from the 8-bit model, so it cannot improve 8 bits. Ask for good.");
  }
  if (graph.is_classifier && options.effort != Effort::kFast) {
    fail(ErrorCode::kUnsupported,
         "this is a reward model, and more effort needs one that writes text. Give it more bits instead.");
  }
  if (!options.data.chats.empty() && !description.chat_template) {
    fail(ErrorCode::kTemplate,
         "the data has chats, but the model has no chat template. Give it one, or give plain text.");
  }
  return plan;
}

}  // namespace kinglet::quantize
