// Drafter::from_model(): speculative decoding with a smaller draft model, which has its own sequence.
#include <mutex>

#include "runtime/access.h"
#include "runtime/scheduler.h"

namespace kinglet {
namespace {

using runtime::Engine;

class ModelDrafter final : public Drafter {
 public:
  explicit ModelDrafter(const std::shared_ptr<Engine>& small, int vocabulary)
      : sequence_(small, {.cache_policy = CachePolicy::tiered(), .draft = {.lookup = false}}),
        vocabulary_(std::min(vocabulary, small->info().vocabulary)) {
    sequence_.reserve(kReservedTokens);
    sequence_.cache().begin_reply();  // never ended, so that rejected drafts do not rebuild its KV cache
    sequence_.cache().set_top_logits_only(true);
  }

  std::optional<Guess> guess(const Request& request) override {
    Guess best;
    return alternatives(request, {&best, 1}) > 0 ? std::optional(best) : std::nullopt;
  }

  std::size_t alternatives(const Request& request, std::span<Guess> best) override {
    const std::lock_guard lock(mutex_);
    const int shared = runtime::shared_prefix(sequence_.tokens(), request.tokens);
    const auto rest = request.tokens.subspan(shared);
    const auto is_known = [&](Token token) { return token >= 0 && token < vocabulary_; };
    if (request.tokens.empty() || !std::ranges::all_of(rest, is_known)) return 0;
    sequence_.reserve(request.tokens.size());
    sequence_.cache().mark_reply(shared);  // so that a compressed cache need not be prefilled again
    sequence_.replace(shared, rest);
    if (!runtime::Scheduler::run(sequence_, [&] { return request.cancelled && request.cancelled(); }))
      return 0;

    const auto candidates = speculative::Candidates::from_logits(*sequence_.engine().cpu_path().floats,
                                                                 sequence_.logits().first(vocabulary_));
    const std::size_t count = std::min<std::size_t>(best.size(), candidates.end() - candidates.begin());
    std::copy_n(candidates.begin(), count, best.begin());
    return count;
  }

  void forget(int length) noexcept override {
    const std::lock_guard lock(mutex_);
    if (length >= sequence_.size()) return;
    sequence_.cache().mark_reply(0);
    sequence_.truncate(length, length);
  }

 private:
  static constexpr int kReservedTokens = 1 << 17;  // it takes up memory only as it is filled

  std::mutex mutex_;
  runtime::Sequence sequence_;
  int vocabulary_;
};

// A vocabulary pack's ids mean something else to a model without one, if anything.
int shared_vocabulary(const Engine& target, const Engine& small) {
  const bool only_one_has_pack = (target.vocabulary() == nullptr) != (small.vocabulary() == nullptr);
  return only_one_has_pack ? std::min(target.graph().vocabulary(), small.graph().vocabulary())
                           : target.info().vocabulary;
}

void require_same_tokens(const Engine& target, const Engine& small) {
  const Token count =
      std::min({target.tokenizer().size(), small.tokenizer().size(), shared_vocabulary(target, small)});
  for (Token token = 0; token < count; ++token) {
    if (target.tokenizer().bytes(token) == small.tokenizer().bytes(token)) continue;
    fail(ErrorCode::kWrongModel,
         "{} cannot draft for {}: their token {} differs. Use a model of the same family.",
         small.file().name(), target.file().name(), token);
  }
}

}  // namespace

Result<std::shared_ptr<Drafter>> Drafter::from_model(const Model& target, const Model& small) noexcept {
  return guarded([&]() -> std::shared_ptr<Drafter> {
    const Engine& engine = *runtime::Access::engine(target);
    require_same_tokens(engine, *runtime::Access::engine(small));
    return std::make_shared<ModelDrafter>(runtime::Access::engine(small),
                                          shared_vocabulary(engine, *runtime::Access::engine(small)));
  });
}

}  // namespace kinglet
