#include "kinglet/pack.h"

#include <algorithm>

#include "base/cores.h"
#include "base/progress.h"
#include "format/model_file.h"
#include "format/model_folder.h"
#include "models/architectures.h"
#include "pack/calibration.h"
#include "pack/calibration_text.h"
#include "pack/checkpoint_name.h"
#include "pack/mergeable.h"
#include "pack/widths.h"
#include "tensor/cpu_path.h"
#include "text/tokenizer_compiler.h"

namespace kinglet {
namespace packing {
namespace {

using graph::kNone;
using graph::WeightId;

constexpr int kWindowTokens = 512;

// Calibrates and writes the numbers, in the order that a pass reads them.
class WeightWriter {
 public:
  WeightWriter(const Job& job, Widths widths, format::ContainerWriter& out, const Progress& progress)
      : job_(job), widths_(widths), out_(out), progress_(progress) {}

  void write(const std::vector<std::vector<Token>>& windows) {
    const graph::Graph& graph = job_.graph;
    if (graph.embedding() != graph.head()) {
      input_ = tensor::InputProfile::flat(graph.hidden_size());
      write_matrix(graph.embedding());
    }
    Calibration calibration(job_, windows);
    for (int layer = 0; layer < graph.layer_count(); ++layer) {
      calibration.run_layer(layer, [this] { advance(0); });
      for (graph::ValueId id = graph.layers[layer].input + 1; id <= graph.last_op_with(layer); ++id)
        write_op(graph.ops[id], layer, calibration);
    }
  }

 private:
  void write_op(const graph::Op& op, int layer, const Calibration& calibration) {
    if (op.kind == graph::OpKind::kAttention) {
      out_.add(format::key_profile_section(layer),
               profile_attention(job_.path, job_.graph, layer,
                                 {calibration.samples(op.inputs[0]), calibration.samples(op.inputs[1]),
                                  calibration.samples(op.inputs[2]), calibration.positions()}));
    } else if (op.kind == graph::OpKind::kLinear) {
      if (job_.graph.weights[op.weight].leader == op.weight && widths_.body != tensor::Width::kF32) {
        input_ = balance_input(job_.path, calibration.samples(op.inputs[0]), column_squares(job_, op.weight));
      }
      write_matrix(op.weight);
    } else if (op.weight != kNone) {
      write_vector(op.weight);
    }
    if (op.bias != kNone) write_vector(op.bias);
  }

  void write_vector(WeightId weight) {
    out_.add(job_.graph.weights[weight].name, job_.source.read_vector(weight));
  }

  void write_matrix(WeightId weight) {
    const graph::WeightSpec& spec = job_.graph.weights[weight];
    const tensor::Matrix shape = widths_.shape(job_.graph, weight);
    if (spec.leader == weight && !shape.is_float())
      out_.add(format::multiplier_section(spec.name), input_.multiplier);
    out_.begin(spec.name, static_cast<std::uint32_t>(shape.width));
    pack_matrix(job_, weight, shape.width, input_, [&](Bytes panels) {
      out_.append(panels);
      advance(static_cast<double>(spec.size()) * static_cast<double>(panels.size()) /
              static_cast<double>(shape.bytes()));
    });
  }

  void advance(double parameters) {
    done_ += parameters / static_cast<double>(job_.graph.parameters());
    report(progress_, std::min(done_, 1.0), "packing");
  }

  Job job_;
  Widths widths_;
  format::ContainerWriter& out_;
  const Progress& progress_;
  tensor::InputProfile input_;  // the last leader's: matrices that share an input stand together
  double done_ = 0;
};

// A folder's own template may be beyond Kinglet and the model still of use, so only Chat reports that.
std::optional<text::ChatTemplate> usable_template(const format::ModelFolder& folder,
                                                  const PackOptions& options) {
  if (options.chat_template) {
    text::ChatTemplate given(*options.chat_template, folder.special_tokens);
    given.check_shows_messages();
    return given;
  }
  if (!folder.chat_template) return std::nullopt;
  auto own = guarded([&] { return text::ChatTemplate(*folder.chat_template, folder.special_tokens); });
  return own ? std::optional(*std::move(own)) : std::nullopt;
}

std::vector<Token> end_tokens_of(const format::ModelFolder& folder, const text::Tokenizer& tokenizer) {
  std::vector<Token> tokens = folder.end_tokens;
  const auto named = folder.special_tokens.find("eos_token");
  const std::optional<Token> own =
      named == folder.special_tokens.end() ? std::nullopt : tokenizer.find(named->second);
  if (own && std::ranges::count(tokens, *own) == 0) tokens.push_back(*own);
  return tokens;
}

void pack_folder(const std::filesystem::path& path, const std::filesystem::path& output,
                 const PackOptions& options) {
  const Widths widths = Widths::named(options.bits);
  check_thread_count(options.threads);
  const format::ModelFolder folder = format::read_model_folder(path);
  const graph::Graph graph =
      models::build_graph(models::Config(folder.config, (path / "config.json").string()));
  Source source(path, graph);

  const std::string tokenizer_name = (path / "tokenizer.json").string();
  const std::vector<std::byte> compiled =
      about(tokenizer_name, [&] { return text::compile_tokenizer(folder.tokenizer); });
  const text::Tokenizer tokenizer(compiled);
  const std::optional<text::ChatTemplate> chat_template = usable_template(folder, options);
  const std::vector<std::vector<Token>> windows = calibration_windows(
      tokenizer, chat_template ? &*chat_template : nullptr, std::min(kWindowTokens, graph.trained_context));
  for (const std::vector<Token>& window : windows) {
    if (std::ranges::max(window) < graph.vocabulary()) continue;
    fail(ErrorCode::kDamaged, "{} gives the id {}, but vocab_size is {}. It belongs to another model.",
         tokenizer_name, std::ranges::max(window), graph.vocabulary());
  }

  Workers workers(options.threads > 0 ? options.threads : std::min(fast_cores().count, kMaxThreads));
  format::ContainerWriter out(output, format::kModelFile);
  const Job job = {tensor::choose_path(""), graph, source, workers};
  const auto allow_cancelling = [&] { report(options.progress, 0, "packing"); };
  if (options.merge_adapter)
    source.merge(read_mergeable(*options.merge_adapter, job, checkpoint_name(job, allow_cancelling)));
  const std::string checkpoint = checkpoint_name(job, allow_cancelling);
  WeightWriter(job, widths, out, options.progress).write(windows);
  out.add(format::kTokenizerSection, compiled);
  format::write_description(
      out, {.config = folder.config,
            .bits = options.bits,
            .checkpoint = checkpoint,
            .end_tokens = end_tokens_of(folder, tokenizer),
            .special_tokens = folder.special_tokens,
            .chat_template = options.chat_template ? options.chat_template : folder.chat_template});
  report(options.progress, 1, "packing");
  out.commit();
}

}  // namespace
}  // namespace packing

Result<void> pack(const std::filesystem::path& folder, const std::filesystem::path& output,
                  const PackOptions& options) noexcept {
  return guarded([&] { packing::pack_folder(folder, output, options); });
}

}  // namespace kinglet
