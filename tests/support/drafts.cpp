#include "support/drafts.h"

#include "runtime/access.h"
#include "runtime/scheduler.h"
#include "train/compute/workspace.h"
#include "train/tasks/draft/data_generator.h"
#include "train/tasks/draft/draft_task.h"

namespace kinglet::testing {

runtime::Engine& engine_of(const Model& model) { return *runtime::Access::engine(model); }

Model open_with_fixed_costs(const std::string& name, const std::string& bits, const ModelOptions& options) {
  Model model = open_model(name, bits, options);
  engine_of(model).runner().pass_costs().freeze();
  return model;
}

void record_replies(const Model& model, train::ReplyDataset& replies, std::uint64_t tokens) {
  const train::PromptSource prompts(
      {.chats = {{{"user", "A wren, a wren?"}}, {{"user", "Rooks caw."}}, {{"user", "Who? Who? Who?"}}}}, 0);
  train::DataGenerator generator(runtime::Access::engine(model), prompts, replies, 0, 3);
  for (tokens += replies.tokens(); generator.tokens() < tokens;) generator.step();
  generator.finish();
}

void write_draft(const Model& model, int shared_layers, const std::filesystem::path& path) {
  runtime::Engine& engine = engine_of(model);
  speculative::Shape shape = train::shape_for(engine.graph(), shared_layers);
  shape.frequent = 100;  // so that most tokens are rare
  const TempFolder work;
  train::ReplyDataset replies(engine, work.path(), train::depths_to_record(shape, engine.graph()));
  record_replies(model, replies, 200);
  train::Statistics statistics(shape);
  statistics.measure(engine.cpu_path(), shape, replies, engine.graph().layer_count());
  train::Gemm gemm(train::compute_context_of(engine, 0), 1024);
  train::export_draft(path, engine, gemm, shape, statistics,
                      {shape, train::Parameters::random_init(shape, 0)});
}

std::filesystem::path draft_path(const std::string& name, int shared_layers) {
  static const TempFolder folder;
  std::filesystem::path path = folder / fmt::format("{}-{}.draft", name, shared_layers);
  if (!std::filesystem::exists(path)) write_draft(open_model(name, "8"), shared_layers, path);
  return path;
}

SharedDraft open_draft(const Model& model, const std::string& name, int shared_layers) {
  return unwrap(SharedDraft::open(model, draft_path(name, shared_layers)));
}

std::shared_ptr<Drafter> drafter_from(GuessFunction guess) {
  struct Function final : Drafter {
    explicit Function(GuessFunction given) : function(std::move(given)) {}
    std::optional<Guess> guess(const Request& request) override { return function(request); }

    GuessFunction function;
  };
  return std::make_shared<Function>(std::move(guess));
}

std::shared_ptr<Drafter> oracle_drafter(std::vector<Token> text, int period) {
  return drafter_from(
      [text = std::move(text), period](const Drafter::Request& request) -> std::optional<Drafter::Guess> {
        const std::size_t position = request.tokens.size();
        if (position >= text.size()) return std::nullopt;
        return Drafter::Guess{position % period == 0 ? text[position] ^ 1 : text[position], 0.99F};
      });
}

Drafter::Guess shared_draft_token(runtime::Sequence& sequence, std::span<const Token> drafted) {
  const int length = sequence.size();
  Drafter::Guess guess = {.token = -1};
  runtime::Scheduler::step(sequence, {}, [&](runtime::Verification& verification) {
    for (int depth = 0; depth <= std::ssize(drafted); ++depth) {
      if (depth > 0) sequence.queue(drafted.subspan(depth - 1, 1));
      guess = *verification.draft(sequence, {drafted.first(depth), depth, std::max(depth - 1, 0)}).begin();
    }
    sequence.unqueue(length);
    return false;
  });
  return guess;
}

}  // namespace kinglet::testing
