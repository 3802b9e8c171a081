// Benchmarks the KV cache in long conversations, on a real model and text: see docs/benchmarks.md.
//
//   bench_conversations endless|decoding|restoring|turns MODEL.kinglet TEXT [KERNELS]
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <map>

#include "base/stopwatch.h"
#include "bench/harness.h"
#include "kinglet/kinglet.h"
#include "runtime/access.h"
#include "runtime/sequence.h"

namespace kinglet::bench {
namespace {

using Tokens = std::span<const Token>;

// The resident set size of the whole process, on Linux and Android.
double resident_megabytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<double>(sysconf(_SC_PAGESIZE)) / 1e6;
}

std::uint64_t fp16_bytes(const Model& model, int tokens) {
  std::uint64_t bytes = 0;
  for (const graph::Layer& layer : runtime::Access::engine(model)->graph().layers)
    bytes += std::uint64_t{4} * layer.attention.kv_heads * layer.attention.head_size * tokens;
  return bytes;
}

// Feeds the tokens one by one, and sums their negative log-likelihoods.
double loss_on(Session& session, Tokens tokens) {
  double loss = 0;
  for (const Token& token : tokens) {
    const std::span<const float> logits = session.logits();
    const float max_logit = std::ranges::max(logits);
    double total = 0;
    for (const float logit : logits) total += std::exp(logit - max_logit);
    loss += std::log(total) + max_logit - logits[token];
    unwrap(session.feed({&token, 1}));
  }
  return loss;
}

double decoding_seconds(Session& session, Tokens tokens) {
  return seconds_of([&] {
    for (const Token& token : tokens) unwrap(session.feed({&token, 1}));
  });
}

// The loss of the last `scored` tokens, after a new session has prefilled the rest of a 1,024-token window.
double loss_in_fresh_window(const Model& model, Tokens tokens, std::size_t scored) {
  Session session = unwrap(Session::create(model, {.context = 1024, .cache_policy = CachePolicy::full()}));
  unwrap(session.feed(tokens.last(1024).first(1024 - scored)));
  return loss_on(session, tokens.last(scored));
}

std::filesystem::path state_path() {
  return std::filesystem::temp_directory_path() / fmt::format("kinglet-{}.state", getpid());
}

// Alternates the sessions, so that drift in the machine's speed affects both equally.
void compare_speeds(Session& early, Session& late, Tokens tokens) {
  constexpr std::size_t kPrompt = 256;
  constexpr std::size_t kDecoded = 64;
  double prompt[2] = {};
  double decoding[2] = {};
  for (; tokens.size() >= kPrompt + kDecoded; tokens = tokens.subspan(kPrompt + kDecoded)) {
    for (const int side : {0, 1}) {
      Session& session = side == 0 ? early : late;
      prompt[side] += seconds_of([&] { unwrap(session.feed(tokens.first(kPrompt))); });
      decoding[side] += decoding_seconds(session, tokens.subspan(kPrompt, kDecoded));
    }
  }
  fmt::print("Speed at the end over speed after 14,000 tokens: prompts {:.2f}, decoding {:.2f}\n",
             prompt[0] / prompt[1], decoding[0] / decoding[1]);
}

void endless(const Model& model, Tokens text) {
  constexpr std::size_t kChunk = 7000;
  constexpr std::size_t kScored = 1000;
  const SessionOptions options = {.cache_budget = 12_MB};
  const MemoryUse estimate = unwrap(model.estimate_memory(options));
  fmt::print("Estimate: {:.1f} MB\n", static_cast<double>(estimate.mapped + estimate.dirty) / 1e6);
  fmt::print("| Tokens | Resident MB | Cache MB |\n|---|---|---|\n");
  Session session = unwrap(Session::create(model, options));
  const Tokens tokens = text.first(7 * kChunk + kScored);
  for (std::size_t done = 0; done + kScored < tokens.size(); done += kChunk) {
    unwrap(session.feed(tokens.subspan(done, kChunk)));
    fmt::print("| {} | {:.1f} | {:.2f} |\n", with_commas(done + kChunk), resident_megabytes(),
               static_cast<double>(session.cache_status().bytes) / 1e6);
    if (done == kChunk) unwrap(session.save(state_path()));
  }
  const double tiered_loss = loss_on(session, tokens.last(kScored));
  double sliding_loss = 0;
  for (std::size_t left = 0; left < kScored; left += 100)
    sliding_loss += loss_in_fresh_window(model, tokens.first(tokens.size() - left), 100);
  fmt::print(
      "Perplexity of the last {}: {:.3f}. In one fresh window: {:.3f}. In a fresh window for each 100: "
      "{:.3f}\n",
      kScored, std::exp(tiered_loss / kScored),
      std::exp(loss_in_fresh_window(model, tokens, kScored) / kScored), std::exp(sliding_loss / kScored));
  Session early = unwrap(Session::create(model, options));
  unwrap(early.restore(state_path()));
  std::filesystem::remove(state_path());
  compare_speeds(early, session, text.first(3200));
}

// Alternates an int8 and a tiered KV cache, in bursts far shorter than the drift in the machine's speed. The
// time includes compression.
void decoding(const Model& model, Tokens text) {
  constexpr int kDecoded = 512;
  constexpr int kBurst = 16;
  for (const int depth : {2048, 7680}) {
    Session untiered = unwrap(Session::create(model));
    Session tiered = unwrap(Session::create(model, {.cache_budget = fp16_bytes(model, depth) / 4}));
    double seconds[2] = {};
    double longest = 0;
    for (Session* session : {&untiered, &tiered}) unwrap(session->feed(text.first(depth)));
    for (int done = depth; done < depth + kDecoded; done += kBurst) {
      seconds[0] += decoding_seconds(untiered, text.subspan(done, kBurst));
      for (const Token& token : text.subspan(done, kBurst)) {
        const double step = decoding_seconds(tiered, {&token, 1});
        seconds[1] += step;
        longest = std::max(longest, step);
      }
    }
    fmt::print("After {}: int8 {:.1f} tokens/s, tiered {:.1f}, ratio {:.2f}. Longest step: {:.0f} ms\n",
               depth, kDecoded / seconds[0], kDecoded / seconds[1], seconds[0] / seconds[1], longest * 1000);
  }
}

void restoring(const Model& model, Tokens text) {
  const std::filesystem::path path = state_path();
  for (const std::uint64_t budget : {std::uint64_t{0}, fp16_bytes(model, 4096) / 4}) {
    Session original = unwrap(Session::create(model, {.cache_budget = budget}));
    Session restored = unwrap(Session::create(model, {.cache_budget = budget}));
    const double replay = seconds_of([&] { unwrap(original.feed(text.first(4096))); });
    const double save = seconds_of([&] { unwrap(original.save(path)); });
    const double restore = seconds_of([&] { unwrap(restored.restore(path)); });
    const bool same =
        loss_on(original, text.subspan(4096, 300)) == loss_on(restored, text.subspan(4096, 300));
    fmt::print(
        "{:.1f} MB: replay {:.0f} ms, save {:.0f} ms, restore {:.1f} ms, ratio {:.0f}. Same continuation: "
        "{}\n",
        static_cast<double>(std::filesystem::file_size(path)) / 1e6, replay * 1000, save * 1000,
        restore * 1000, replay / restore, same);
  }
  std::filesystem::remove(path);
}

// What send() costs before the model runs: the template, the tokenizer and the search for the shared prefix.
void turns(const Model& model, Tokens text) {
  constexpr std::size_t kMessageTokens = 100;
  for (const std::size_t length : {5'000, 50'000, 500'000}) {
    std::vector<Message> messages;
    for (std::size_t done = 0; done < length; done += kMessageTokens) {
      messages.push_back({messages.size() % 2 == 0 ? "user" : "assistant",
                          unwrap(model.detokenize(text.subspan(done % 50'000, kMessageTokens)))});
    }
    Chat chat = unwrap(Chat::create(model, {.session = {.cache_budget = 12_MB}}));
    unwrap(chat.set_messages(std::move(messages)));
    double min_seconds = INFINITY;
    for (int turn = 0; turn < 6; ++turn)
      min_seconds = std::min(min_seconds, seconds_of([&] { unwrap(chat.send("And then?")); }));
    fmt::print("After {} tokens: {:.1f} ms\n", with_commas(length), min_seconds * 1000);
  }
}

void measure(std::span<char*> arguments) {
  const std::map<std::string, void (*)(const Model&, Tokens)> benchmarks = {
      {"endless", endless}, {"decoding", decoding}, {"restoring", restoring}, {"turns", turns}};
  if (arguments.size() < 3 || !benchmarks.contains(arguments[0]))
    fail(ErrorCode::kInvalidArgument,
         "give endless, decoding, restoring or turns, a packed model, and a text");
  const ModelOptions options = {.kernels = arguments.size() > 3 ? arguments[3] : ""};
  const std::vector<Token> tokens =
      unwrap(unwrap(Model::open(arguments[1], options)).tokenize(read_file(arguments[2], 64_MB)));
  if (tokens.size() < 50'000) fail(ErrorCode::kInvalidArgument, "the text has fewer than 50,000 tokens");
  fmt::print("Resident before the model is opened: {:.1f} MB\n", resident_megabytes());
  benchmarks.at(arguments[0])(unwrap(Model::open(arguments[1], options)), tokens);
}

}  // namespace
}  // namespace kinglet::bench

int main(int argc, char** argv) { return kinglet::bench::run_program(argc, argv, kinglet::bench::measure); }
