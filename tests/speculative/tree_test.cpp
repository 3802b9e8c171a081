// Verifying a tree of draft tokens must leave exactly what decoding its accepted path token by token leaves.
#include "runtime/access.h"
#include "runtime/conversations.h"
#include "runtime/scheduler.h"
#include "support/drafters.h"
#include "support/drafts.h"
#include "support/seeded_property.h"

namespace kinglet::testing {
namespace {

using speculative::DraftTree;

struct Decoded {
  std::vector<std::vector<float>> logits;  // after each token
  std::string cache;                       // as saved
  std::pair<Token, float> next_draft;

  bool operator==(const Decoded&) const = default;
};

// Its nodes are mostly the text's token for their depth, so that deep paths are accepted, on any branch.
DraftTree random_tree(std::span<const Token> text) {
  DraftTree tree(text.first(1));
  for (std::size_t left = draw(0, speculative::kMaxDraftTokens); left > 0; --left) {
    const int deepest = std::min<int>(tree[tree.size() - 1].depth + 1, std::ssize(text) - 1);
    const int depth = draw(0, 1) == 0 ? deepest : static_cast<int>(draw(1, deepest));
    tree.add({draw(0, 2) == 0 ? text[depth] ^ 1 : text[depth], depth});
  }
  return tree;
}

struct Counts {
  int later_branches = 0;  // rounds that accepted a node after a rejected one
  int overwritten = 0;     // rounds that accepted a node before a rejected sibling
};

// Feeds the text after its first `prompt` tokens, through trees if there are `counts` to add to.
Decoded decode(const Model& model, const SessionOptions& options, const Tokens& text, int prompt,
               Counts* counts) {
  runtime::Sequence sequence(runtime::Access::engine(model), options);
  sequence.queue(std::span(text).first(prompt));
  runtime::Scheduler::run(sequence);
  sequence.queue({&text[prompt], 1});
  Decoded decoded;
  const auto on_logits = [&](std::span<const float> logits) {
    decoded.logits.emplace_back(logits.begin(), logits.end());
    sequence.queue({&text[sequence.size()], 1});
    return sequence.size() < std::ssize(text);
  };
  while (sequence.size() < std::ssize(text)) {
    if (counts == nullptr) {
      runtime::Scheduler::run(sequence);
      on_logits(sequence.logits());
      continue;
    }
    const DraftTree tree = random_tree(std::span(text).subspan(sequence.done()));
    const int first_child = tree.child(0, text[sequence.size()]);
    counts->later_branches += first_child > 1 ? 1 : 0;
    counts->overwritten += first_child == 1 && tree.child(0, text[sequence.size()] ^ 1) > 0 ? 1 : 0;
    runtime::Scheduler::step(sequence, {}, [&](runtime::Verification& verification) {
      if (options.draft.shared && sequence.cache().can_draft()) verification.draft(sequence, {});
      runtime::Verification::Entry entry = {&sequence, tree, on_logits};
      return verification.run({&entry, 1}, {});
    });
  }
  if (options.draft.shared) {
    const auto [token, confidence] = shared_draft_token(sequence);
    decoded.next_draft = {token, confidence};
  }
  runtime::Scheduler::run(sequence);  // a recurrent state applies the accepted rows in the next pass
  sequence.cache().read([&](const cache::Cache& cache) {
    format::ContainerWriter::stream(
        {1, 1, "cache"}, [&](format::ContainerWriter& file) { cache.save(file); },
        [&](Bytes bytes) {
          decoded.cache.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
        });
  });
  return decoded;
}

TEST(DraftTree, GivesTheLogitsAndCacheOfPlainDecodingInEveryFamily) {
  for (const char* name :
       {"tiny", "qwen3", "gemma3", "smollm3", "lfm2", "lfm3", "qwen3_5", "granite_h", "gemma4", "lfm2_moe"}) {
    const Model model = open_model(name, "6");
    Counts counts;
    EXPECT_TRUE(holds(
        [&] {
          SessionOptions options = {.cache_policy = CachePolicy::full()};
          if (draw(0, 2) > 0) options = {.context = 40, .cache_policy = compressing_policies()[draw(0, 2)]};
          if (name == std::string_view("tiny") || name == std::string_view("qwen3_5") ||
              name == std::string_view("gemma4"))
            options.draft.shared = open_draft(model, name, static_cast<int>(draw(0, 1)));
          const Tokens text = random_tokens(80, draw(1, 1000));
          const auto prompt = static_cast<int>(draw(1, 30));
          RC_ASSERT(decode(model, options, text, prompt, &counts) ==
                    decode(model, options, text, prompt, nullptr));
        },
        8))
        << name;
    EXPECT_GT(std::min(counts.later_branches, counts.overwritten), 5) << name;
  }
}

TEST(DraftTree, LeavesAnImportedDraftAsPlainDecodingDoes) {
  for (const char* name : {"assistant", "mtp"}) {
    const DraftedModel opened = open_with_drafter(name, "8");
    Counts counts;
    EXPECT_TRUE(holds(
        [&] {
          SessionOptions options = {.cache_policy = CachePolicy::full()};
          if (draw(0, 2) > 0) options = {.context = 40, .cache_policy = compressing_policies()[draw(0, 2)]};
          options.draft.shared = opened.draft;
          const Tokens text = random_tokens(80, draw(1, 1000));
          const auto prompt = static_cast<int>(draw(1, 30));
          RC_ASSERT(decode(opened.model, options, text, prompt, &counts) ==
                    decode(opened.model, options, text, prompt, nullptr));
        },
        6))
        << name;
    EXPECT_GT(std::min(counts.later_branches, counts.overwritten), 3) << name;
  }
}

}  // namespace
}  // namespace kinglet::testing
