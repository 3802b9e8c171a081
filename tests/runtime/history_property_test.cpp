// Property test: random feeds, rewinds, resizes, forks and restores, against a fresh session that prefills
// the same tokens.
#include <cmath>

#include "runtime/conversations.h"
#include "support/seeded_property.h"

namespace kinglet::testing {
namespace {

class History {
 public:
  History(const Model& model, const SessionOptions& options)
      : model_(model),
        options_(options),
        min_(min_cache(model, options)),
        session_(create()),
        twin_(create()) {}

  void act() {
    switch (draw(0, 6)) {
      case 0:
        rewind(draw(0, tokens_.size()));
        break;
      case 1:
        rewind(tokens_.size() - draw(0, std::min<std::size_t>(tokens_.size(), 8)));
        break;
      case 2:
        resize(draw(min_, 3 * min_));
        break;
      case 3:
        twin_ = unwrap(session_.fork());
        break;
      case 4:
        twin_ = create();
        unwrap(twin_.feed(random_tokens(3)));
        RC_ASSERT(!unwrap(restore(twin_, saved(session_))).rebuilt);
        break;
      default:
        feed(random_tokens(static_cast<int>(draw(0, 70)), draw(0, 1000)));
    }
    check();
  }

  // Feeds enough to compress once more, where a copy that lost anything would show it.
  void finish() {
    feed(random_tokens(40));
    check();
  }

 private:
  Session create() const { return unwrap(Session::create(model_, options_)); }

  void feed(const Tokens& more) {
    tokens_.insert(tokens_.end(), more.begin(), more.end());
    unwrap(session_.feed(more));
    // The twin gets the same tokens in different batches.
    const std::size_t first = draw(0, more.size());
    unwrap(twin_.feed(std::span(more).first(first)));
    unwrap(twin_.feed(std::span(more).subspan(first)));
  }

  void rewind(std::size_t length) {
    const bool was_compressed = session_.cache_status().compressed;
    const bool cuts = length < tokens_.size();
    tokens_.resize(length);
    for (Session* session : {&session_, &twin_}) unwrap(session->rewind(static_cast<int>(length)));
    if (cuts && was_compressed) is_exact_ = false;
  }

  void resize(std::uint64_t bytes) {
    options_.cache_budget = bytes;
    for (Session* session : {&session_, &twin_}) unwrap(session->set_cache_budget(bytes));
    is_exact_ = false;
  }

  void check() {
    const CacheStatus status = session_.cache_status();
    RC_ASSERT(copy_of(session_.tokens()) == tokens_);
    RC_ASSERT(copy_of(twin_.tokens()) == tokens_);
    RC_ASSERT(status.bytes <= status.budget);
    RC_ASSERT(options_.cache_budget == 0 || status.budget <= options_.cache_budget);
    RC_ASSERT(twin_.pending() == session_.pending());
    RC_ASSERT(std::ranges::equal(twin_.logits(), session_.logits()));
    RC_ASSERT(std::ranges::all_of(session_.logits(), [](float score) { return std::isfinite(score); }));
    if (session_.logits().empty()) return;
    if (!status.compressed) {
      RC_ASSERT(logits_of(session_) == logits_after(model_, tokens_));
    } else if (is_exact_) {
      RC_ASSERT(logits_of(session_) == logits_after(model_, tokens_, options_));
    }
  }

  const Model& model_;
  SessionOptions options_;
  std::uint64_t min_;
  Session session_;
  Session twin_;  // its last fork or restored copy, given the same work since
  Tokens tokens_;
  bool is_exact_ = true;  // a fresh session would have compressed at the same places
};

TEST(History, AgreesWithAFreshSessionAndWithItsCopies) {
  const Model model = open_model("ragged", "4", {.threads = 1});
  EXPECT_TRUE(holds(
      [&] {
        History history(model, {.context = static_cast<int>(draw(16, 200)),
                                .cache_policy = compressing_policies()[draw(0, 2)],
                                .pinned_tokens = static_cast<int>(draw(0, 12))});
        for (int step = 0; step < 12; ++step) history.act();
        history.finish();
      },
      40));
}

}  // namespace
}  // namespace kinglet::testing
