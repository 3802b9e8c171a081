// Streaming replies: whole UTF-8 characters, stop strings, end tokens, batching and cancellation.
#include <latch>
#include <thread>

#include "support/models.h"

namespace kinglet::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;

constexpr Token kEnd = 353;
constexpr Token kOtherSpecial = 562;

// Tokenizes each piece separately, so that the token boundaries are known.
std::vector<Token> spell(std::initializer_list<std::string_view> pieces) {
  static const Model kModel = ModelCopy().open();
  std::vector<Token> tokens;
  for (const std::string_view piece : pieces)
    std::ranges::copy(unwrap(kModel.tokenize(piece)), std::back_inserter(tokens));
  return tokens;
}

struct Streamed {
  std::vector<std::string> pieces;
  FinishReason reason;
};

Streamed run(const Model& model, const ReplyOptions& options, int context = 0) {
  Session session = unwrap(Session::create(model, {.context = context}));
  Reply reply = unwrap(session.generate(spell({"?"}), options));
  return {drain(reply), reply.finish_reason()};
}

Model model_generating(std::vector<Token> script) {
  const ModelCopy copy;
  script.push_back(kEnd);
  copy.script(script);
  return copy.open();
}

TEST(Reply, StreamsWholeCharacters) {
  const std::vector<Token> emoji = spell({"\xF0\x9F\xA6\x89"});
  ASSERT_GT(emoji.size(), 1U);
  const Model model = model_generating(emoji);
  EXPECT_THAT(run(model, {}).pieces, ElementsAre("\xF0\x9F\xA6\x89"));
  EXPECT_THAT(run(model, {.max_tokens = 1}).pieces, ElementsAre("\xEF\xBF\xBD"));
}

TEST(Reply, HoldsBackWhatMayBeAStopString) {
  const Model model = model_generating(spell({"o", "k", "E", "N", "D", "!", "x"}));
  const Streamed stopped = run(model, {.stop = {"END!"}});
  EXPECT_THAT(stopped.pieces, ElementsAre("o", "k"));
  EXPECT_EQ(stopped.reason, FinishReason::kStop);
  const Streamed cut = run(model, {.max_tokens = 4, .stop = {"END!"}});
  EXPECT_THAT(cut.pieces, ElementsAre("o", "k", "EN"));
  EXPECT_EQ(cut.reason, FinishReason::kLength);
  const Streamed full = run(model, {}, 3);
  EXPECT_THAT(full.pieces, ElementsAre("o", "k"));
  EXPECT_EQ(full.reason, FinishReason::kContextFull);
}

TEST(Reply, EndsAtAnEndTokenFromAnyFile) {
  const std::vector<Token> letters = spell({"a", "b", "c"});
  const std::pair<const char*, std::string> cases[] = {
      {"config.json", fmt::format(R"({{"eos_token_id": {}}})", letters[1])},
      {"generation_config.json", fmt::format(R"({{"eos_token_id": [5, {}]}})", letters[1])},
      {"tokenizer_config.json", R"({"eos_token": "b"})"}};
  for (const auto& [file, changes] : cases) {
    const ModelCopy copy;
    copy.script({letters[0], kOtherSpecial, letters[1], letters[2], kEnd});
    copy.patch(file, changes);
    const Streamed outcome = run(copy.open(), {});
    EXPECT_THAT(outcome.pieces, ElementsAre("a")) << file;
    EXPECT_EQ(outcome.reason, FinishReason::kStop);
  }
}

TEST(Reply, ReportsProgressThenTextThenOneEnd) {
  Session session = unwrap(Session::create(open_model("ragged", "4")));
  Reply reply = unwrap(session.generate(random_tokens(300), {.temperature = 0, .max_tokens = 5}));
  EXPECT_FALSE(reply.poll());
  EXPECT_DOUBLE_EQ(reply.next()->progress, 256.0 / 300);
  EXPECT_EQ(reply.next()->progress, 1);
  std::string text;
  std::optional<Event> event;
  while ((event = reply.next())->kind == Event::Kind::kText) text += event->text;
  EXPECT_EQ(event->kind, Event::Kind::kEnd);
  EXPECT_FALSE(reply.next());
  EXPECT_EQ(reply.text(), text);
  EXPECT_EQ(reply.stats().prompt_tokens, 300);
  EXPECT_EQ(reply.stats().decoded_tokens, 4);
  EXPECT_THAT(session.tokens().subspan(300), ElementsAreArray(reply.tokens()));
}

TEST(Reply, SteppedTogetherTheyGenerateWhatTheyWouldAlone) {
  const Model model = open_model("ragged", "4");
  std::vector<Session> sessions;
  std::vector<Reply> replies;
  const auto start = [&](int index) {
    Session& session = sessions.emplace_back(unwrap(Session::create(model)));
    return unwrap(
        session.generate(random_tokens(1 + 40 * index, index), {.seed = index, .max_tokens = 12 - index}));
  };
  while (replies.size() < 3) replies.push_back(start(static_cast<int>(replies.size())));
  for (int step = 0; step < 20; ++step)
    unwrap(Reply::step(std::array{&replies[0], &replies[1], &replies[2]}));
  for (int index = 0; index < 3; ++index) {
    while (replies[index].poll()) {
    }
    Reply alone = start(index);
    drain(alone);
    EXPECT_THAT(replies[index].tokens(), ElementsAreArray(alone.tokens()));
    EXPECT_EQ(replies[index].text(), alone.text());
  }
}

// Host threads that run all work on the caller, and call `action` on another thread in the middle of a pass.
class Interrupter final : public HostThreads {
 public:
  void run(int count, void (*work)(void*, int), void* context) noexcept override {
    if (++phases == 3) std::thread(action).join();
    for (int index = 0; index < count; ++index) work(context, index);
  }

  std::function<void()> action;
  int phases = 0;
};

TEST(ReplyThreads, CancellingOrClosingEndsALongPromptWithinAStep) {
  for (const bool close : {false, true}) {
    const auto host = std::make_shared<Interrupter>();
    std::optional<Session> session =
        unwrap(Session::create(open_model("ragged", "4", {.threads = 2, .host_threads = host})));
    Reply reply = unwrap(session->generate(random_tokens(300)));
    host->action = [&] { close ? session.reset() : reply.cancel(); };
    EXPECT_EQ(reply.next()->kind, Event::Kind::kEnd);
    EXPECT_EQ(reply.finish_reason(), FinishReason::kCancelled);
    EXPECT_LE(host->phases, 4);
    if (close) continue;
    unwrap(session->rewind(30));
    unwrap(session->feed({}));
    EXPECT_EQ(logits_of(*session), logits_after(open_model("ragged", "4"), random_tokens(30)));
  }
}

TEST(ReplyThreads, ClosingASessionEndsItsFeeding) {
  const auto host = std::make_shared<Interrupter>();
  auto session = std::make_unique<Session>(
      unwrap(Session::create(open_model("ragged", "4", {.threads = 2, .host_threads = host}))));
  host->action = [&] { session.reset(); };
  EXPECT_TRUE(fails(session->feed(random_tokens(300)), ErrorCode::kCancelled, "cancelled"));
}

TEST(ReplyThreads, PrefillUsesShortChunksBesideAnotherThread) {
  const Model model = open_model("ragged", "4");
  Session session = unwrap(Session::create(model));
  Reply reply = unwrap(session.generate(random_tokens(300)));
  std::thread([&] { logits_after(model, random_tokens(1)); }).join();
  EXPECT_DOUBLE_EQ(reply.next()->progress, 32.0 / 300);
  EXPECT_DOUBLE_EQ(reply.next()->progress, 288.0 / 300);
}

TEST(ReplyThreads, AChatMayBeDestroyedWhileItReplies) {
  const Model model = open_model("ragged", "4", {.threads = 2});
  for (int round = 0; round < 20; ++round) {
    std::optional<Chat> chat = unwrap(Chat::create(model));
    Reply reply = unwrap(chat->send("Hello", {.seed = round}));
    std::latch started(1);
    std::thread closer([&] {
      started.wait();
      chat.reset();
    });
    reply.next();
    started.count_down();
    drain(reply);
    closer.join();
    EXPECT_TRUE(reply.status());
  }
}

}  // namespace
}  // namespace kinglet::testing
