// LFM2-MoE: LFM2 with a mixture of experts in place of all but its first MLPs.
#include "graph/ops/route.h"
#include "graph/ops/silu.h"
#include "models/architectures.h"
#include "models/lfm2.h"

namespace kinglet::models {
namespace {

graph::ValueId lfm_experts(Decoder& decoder, const Config& config, graph::ValueId input) {
  if (decoder.layer() < config.count_or_zero("num_dense_layers", INT_MAX))
    return lfm_mlp(decoder, input, config.count("intermediate_size", kernels::kMaxColumns));
  const int experts = config.count("num_experts", graph::ops::kMaxExperts);
  const graph::ValueId logits = decoder.linear(decoder.scoped("feed_forward.gate"), input, experts);
  decoder.graph().weights.back().role = graph::WeightRole::kRouter;
  const graph::ValueId weights = decoder.add(
      graph::ops::kRoute, {logits},
      {.bias = config.flag("use_expert_bias", true) ? decoder.vector("feed_forward.expert_bias", experts)
                                                    : graph::kNone,
       .constant = static_cast<float>(config.positive("routed_scaling_factor", 1)),
       .sizes = {config.count("num_experts_per_tok", experts), config.flag("norm_topk_prob", true) ? 1 : 0}});
  return decoder.experts(input, weights, "feed_forward.experts.",
                         {.activation = graph::ops::kSilu,
                          .width = config.count("moe_intermediate_size", kernels::kMaxColumns, 1792),
                          .gate = "w1",
                          .up = "w3",
                          .down = "w2"});
}

}  // namespace

graph::Graph build_lfm2_moe(const Config& given) {
  return build_lfm2_with(
      given.with_defaults(R"({"num_dense_layers": 2, "num_experts": 32, "num_experts_per_tok": 4})"),
      lfm_experts);
}

}  // namespace kinglet::models
