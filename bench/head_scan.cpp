// Measures what a model's two-stage head loses on some texts: bench_head_scan MODEL.kinglet TEXT...
#include <cmath>

#include "base/file.h"
#include "bench/harness.h"
#include "runtime/access.h"
#include "runtime/scheduler.h"
#include "tensor/head_scan.h"
#include "tensor/top_k.h"

namespace kinglet::bench {
namespace {

constexpr std::size_t kScanWindow = 256;
constexpr std::size_t kScanTokens = 16 * kScanWindow;

std::vector<float> score(const Model& model, std::span<const Token> tokens, bool top_logits_only) {
  runtime::Sequence sequence(runtime::Access::engine(model), {});
  sequence.cache().set_top_logits_only(top_logits_only);
  std::vector<float> logits(tokens.size() * model.info().vocabulary);
  runtime::Scheduler::score(sequence, tokens, logits.data());
  return logits;
}

void measure(std::span<char*> arguments) {
  if (arguments.size() < 2) fail(ErrorCode::kInvalidArgument, "give a packed model and text files");
  const Model model = unwrap(Model::open(arguments[0]));
  const runtime::Engine& engine = *runtime::Access::engine(model);
  if (!format::has_head_scan(engine.file()))
    fail(ErrorCode::kInvalidArgument, "the model has no two-stage head");
  const std::size_t vocabulary = model.info().vocabulary;
  for (const char* path : arguments.subspan(1)) {
    std::vector<Token> tokens = engine.tokenizer().encode(read_file(path, 1 << 30));
    tokens.resize(std::min(tokens.size(), kScanTokens) / kScanWindow * kScanWindow);
    double lost = 0;
    int missed = 0;
    for (std::size_t first = 0; first < tokens.size(); first += kScanWindow) {
      const std::span window = std::span(tokens).subspan(first, kScanWindow);
      const std::vector<float> exact = score(model, window, false);
      const std::vector<float> scanned = score(model, window, true);
      for (std::size_t row = 0; row < exact.size(); row += vocabulary) {
        std::array<tensor::Scored, tensor::HeadScan::kMaxTopK> top{};
        tensor::top_k(*engine.cpu_path().floats, std::span(exact).subspan(row, vocabulary), top);
        double total = 0;
        double absent = 0;
        for (const auto [logit, token] : top) {
          total += std::exp(logit - top[0].value);
          if (std::isinf(scanned[row + token])) absent += std::exp(logit - top[0].value);
        }
        lost += absent / total;
        missed += std::isinf(scanned[row + top[0].index]) ? 1 : 0;
      }
    }
    fmt::print("{}: {:.4f}% of the probability lost; the top token missed at {} of {}\n", path,
               100 * lost / static_cast<double>(tokens.size()), missed, tokens.size());
  }
}

}  // namespace
}  // namespace kinglet::bench

int main(int argc, char** argv) { return kinglet::bench::run_program(argc, argv, kinglet::bench::measure); }
