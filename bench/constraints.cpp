// Times constrained decoding on the cases of constraints.json, and prints JSON.
//   bench_constraints CASES MODEL.kinglet    what masking adds to a step, and what scoring labels costs
//   bench_constraints CASES tokenizer.json   compiling and masking alone, along each case's text
#include <random>

#include "base/file.h"
#include "base/json_value.h"
#include "base/stopwatch.h"
#include "kinglet/kinglet.h"
#include "runtime/access.h"
#include "runtime/reply_text.h"
#include "runtime/sampling/sampler.h"
#include "runtime/transcript.h"
#include "tensor/cpu_path.h"
#include "text/tokenizer/import/tokenizer_compiler.h"

namespace kinglet {
namespace {

namespace grammar = text::grammar;

constexpr int kRuns = 5;
constexpr int kTopK = Sampling().top_k;

ReplyOptions options_of(const Json& task) {
  return {.schema = task.contains("schema") ? task["schema"].dump() : "",
          .regex = task.value("regex", ""),
          .grammar = task.value("grammar", "")};
}

double median_ms(FunctionRef<double()> seconds) {
  std::array<double, kRuns> runs{};
  for (double& run : runs) run = seconds();
  std::ranges::sort(runs);
  return 1e3 * runs[kRuns / 2];
}

// Each step's logits are sampled twice, with the mask and without, in alternating order.
Json time_steps(const Model& model, const Json& task) {
  const runtime::Engine& engine = *runtime::Access::engine(model);
  const std::vector<Token> prompt =
      runtime::Transcript(engine)
          .encode(0, {{Message{"user", task["request"]}}}, runtime::Transcript::Ending::kGenerationPrompt)
          .ids;
  double forward = 0;
  double plain = 0;
  double masked = 0;
  int steps = 0;
  for (std::uint64_t seed = 0; seed < kRuns; ++seed) {
    ReplyOptions options = options_of(task);
    options.seed = seed;
    runtime::Sampler sampler(engine.cpu_path(), model.info().vocabulary, options);
    runtime::ReplyText text(engine, options, {.is_chat = true}, 150);
    Session session = unwrap(Session::create(model));
    unwrap(session.feed(prompt));
    const auto mask = [&](std::span<const float> scores, int count) {
      return text.allowed(engine, scores, count);
    };
    Token token = 0;
    for (int step = 0; step < 150 && !text.is_complete() && !engine.is_end(token); ++step, ++steps) {
      const auto time_plain = [&] { plain += seconds_of([&] { sampler.sample(session.logits(), {}); }); };
      if (step % 2 == 0) time_plain();
      masked += seconds_of([&] {
        token = sampler.sample(session.logits(), {}, mask);
        while (text.exclude_if_odd(engine, token))
          token = sampler.sample(session.logits(), {}, mask, {}, true);
        text.push(engine, token);
      });
      if (step % 2 == 1) time_plain();
      forward += seconds_of([&] { unwrap(session.feed({&token, 1})); });
    }
  }
  return {{"steps", steps},
          {"step_ms", 1e3 * (forward + plain) / steps},
          {"added", (masked - plain) / (forward + plain)}};
}

// Against the prompt and then one pass of as many rows as the labels have, with logits only for the last.
Json time_scoring(const Model& model) {
  const std::vector<Token> prompt =
      unwrap(model.tokenize("Which department should answer this message? I ordered a pair of boots three "
                            "weeks ago, and was charged twice "
                            "for them. The parcel has not come, the tracking page shows nothing, and nobody "
                            "answers the telephone. I would "
                            "like my money back, or at least to know where the boots are.\nDepartment:"));
  std::vector<std::vector<Token>> labels;
  std::vector<Token> rows;
  for (const char* label :
       {" billing and refunds", " late delivery",      " technical support", " account access",
        " product advice",      " returns desk",       " fraud team",        " gift cards",
        " warranty claims",     " store locations",    " press office",      " job applications",
        " privacy requests",    " wholesale orders",   " size guide",        " newsletter settings",
        " damaged goods",       " customs and duties", " loyalty points",    " something else"}) {
    const std::vector<Token>& tokens =
        labels.emplace_back(runtime::Access::engine(model)->tokenizer().words(label).ids);
    labels.back().push_back(model.info().end_tokens.at(0));
    rows.insert(rows.end(), tokens.begin(), tokens.end() - 1);
  }
  const auto time = [&](FunctionRef<void(Session&)> work) {
    Session session = unwrap(Session::create(model));
    return seconds_of([&] { work(session); });
  };
  const auto feed = [&](Session& session) { unwrap(session.feed(prompt)); };
  double batch = 0;
  double alone = 0;
  double scoring = 0;
  for (int run = 0; run < 4 * kRuns; ++run) {
    alone += time(feed);
    batch += time([&](Session& session) {
      feed(session);
      unwrap(session.feed(rows));
    });
    scoring += time([&](Session& session) { unwrap(session.score(prompt, labels)); });
  }
  constexpr double kScale = 1e3 / (4 * kRuns);
  return {{"prompt_tokens", prompt.size()},
          {"rows", rows.size()},
          {"prompt_ms", kScale * alone},
          {"prompt_and_batch_ms", kScale * batch},
          {"scoring_ms", kScale * scoring}};
}

grammar::Grammar compile_task(const ReplyOptions& options) {
  if (!options.schema.empty()) return grammar::compile(options.schema, {}, ToolChoice::kAuto);
  return options.regex.empty() ? grammar::compile_gbnf(options.grammar)
                               : grammar::compile_regex(options.regex);
}

// With no model, the scores are random, which makes the best allowed tokens slower to find.
Json time_masks(const text::Tokenizer& tokenizer, const grammar::TokenIndex& index, const Json& task) {
  const ReplyOptions options = options_of(task);
  const std::vector<Token> tokens = tokenizer.words(task["text"].get<std::string>()).ids;
  std::mt19937 random(1);
  std::vector<float> scores(tokenizer.size());
  for (float& score : scores) score = std::normal_distribution<float>()(random);
  std::vector<std::uint8_t> allowed(scores.size());
  std::vector<tensor::Scored> best(kTopK);
  const kernels::FloatKernels& floats = *tensor::choose_path("").floats;
  const auto time_walk = [&](bool is_whole) {
    grammar::Matcher matcher(compile_task(options));
    const Stopwatch stopwatch;
    for (const Token token : tokens) {
      if (is_whole || matcher.is_in_number() || !index.allows_many(matcher)) {
        index.mark_allowed(matcher, allowed);
      } else {
        index.mark_best(&matcher, floats, scores, best, allowed);
      }
      if (!matcher.accept(tokenizer.bytes(token)))
        fail(ErrorCode::kInvalidArgument, "a text does not fit its case");
    }
    return stopwatch.seconds() / static_cast<double>(tokens.size());
  };
  return {{"compile_ms", median_ms([&] {
             return seconds_of([&] { const grammar::Matcher matcher(compile_task(options)); });
           })},
          {"top_k_ms", median_ms([&] { return time_walk(false); })},
          {"whole_ms", median_ms([&] { return time_walk(true); })}};
}

Json run(const std::filesystem::path& cases, const std::filesystem::path& path) {
  const Json tasks = Json::parse(read_file(cases, 10_MB));
  Json results;
  if (path.extension() == ".json") {
    const std::vector<std::byte> compiled =
        text::compile_tokenizer(text::read_tokenizer_json(read_file(path, 100_MB)));
    const text::Tokenizer tokenizer(compiled);
    const grammar::TokenIndex index(tokenizer, tokenizer.size());
    for (const Json& task : tasks)
      results[task["name"].get<std::string>()] = time_masks(tokenizer, index, task);
    return results;
  }
  const Model model = unwrap(Model::open(path));
  for (const Json& task : tasks) results[task["name"].get<std::string>()] = time_steps(model, task);
  results["20 labels"] = time_scoring(model);
  return results;
}

}  // namespace
}  // namespace kinglet

int main(int argc, char** argv) {
  const kinglet::Result<void> ran = kinglet::guarded([&] {
    if (argc != 3)
      kinglet::fail(kinglet::ErrorCode::kInvalidArgument, "give the cases, and a model or a tokenizer.json");
    fmt::print("{}\n", kinglet::run(argv[1], argv[2]).dump(1));
  });
  if (!ran) fmt::print(stderr, "error: {}\n", ran.error().message());
  return ran ? 0 : 1;
}
