// The loop guard ends a reply that repeats itself, but not lists, tables or repeats that were asked for.
#include "runtime/sampling/loop_guard.h"

#include <map>
#include <random>

#include "runtime/conversations.h"

namespace kinglet::testing {
namespace {

constexpr int kNever = 8192;
constexpr const char* kParagraph =
    "It was a year of change. Men walked on the moon, and a crowd came to a farm to hear music in the mud. A "
    "new network sent its first word, and crashed. Nobody who lived through it has forgotten it. ";

// After how many tokens the guard ends a reply that is made of `line`s. Words are tokens, and so is any other
// byte.
int ends_after(const std::string& request, const std::function<std::string(int)>& line,
               const std::string& schema = "") {
  runtime::LoopGuard guard({request, schema}, kNever);
  std::map<std::string, Token> ids;
  for (int count = 0, index = 1;; ++index) {
    const std::string text = line(index);
    if (text.empty()) return kNever;
    for (auto first = text.begin(); first != text.end();) {
      const auto end = std::max(first + 1, std::find_if_not(first, text.end(), runtime::is_letter));
      const std::string piece(std::exchange(first, end), end);
      if (++count == kNever) return kNever;
      if (guard.push(ids.emplace(piece, ids.size()).first->second, piece, !schema.empty())) return count;
    }
  }
}

std::function<std::string(int)> repeating(const std::string& pattern, int times = kNever) {
  return
      [=](int index) { return index <= times ? fmt::format(fmt::runtime(pattern), index, 7 * index) : ""; };
}

TEST(LoopGuard, SoonEndsALoopOfAnyPeriod) {
  for (const char* unit : {"a", "!", "0, ", "rain ", "The rain falls on the roof,\n", "ծիտ թփում։ "})
    EXPECT_LT(ends_after("Write a poem about rain.", repeating(unit)), 260) << unit;
  EXPECT_LT(ends_after("Write 300 words on 1969.", repeating(kParagraph)), 1000);
}

TEST(LoopGuard, EndsALoopThatCountsOrShuffles) {
  for (const char* unit : {"{0}. Be kind to yourself.\n", "In 1{0} he won again. "})
    EXPECT_LT(ends_after("Give me tips, in 500 words.", repeating(unit)), 900) << unit;
  EXPECT_LT(ends_after("List the kings.", repeating("{0}. Henry, from {1}\n")), 2500);
  std::mt19937 random(1);
  const std::array lines = {"The rain falls on the roof,\n", "And I am left alone with it,\n",
                            "It sings to me of home.\n"};
  EXPECT_LT(ends_after("A poem.", [&](int /*index*/) { return lines.at(random() % lines.size()); }), 2500);
}

TEST(LoopGuard, LeavesRepeatsThatWereAskedForButNotEndlessOnes) {
  for (const auto& [request, unit] :
       {std::pair("Write 'I will not talk' on 100 lines.", "I will not talk.\n"),
        {"Say hello in French a hundred times.", "Bonjour tout le monde\n"},
        {"Dis bonjour en anglais 100 fois.", "Hello to you all\n"},
        {"Give me 100 zeros.", "0.0, "},
        {"List 100 rules.", "{0}. No running here.\n"}}) {
    EXPECT_EQ(ends_after(request, repeating(unit, 100)), kNever) << request;
  }
  EXPECT_LT(ends_after("Write 'no talk' 100 times.", repeating("No talk.\n")), 1200);
  std::string log;
  for (int line = 0; line < 90; ++line) log += "warning: disk is full\n";
  EXPECT_EQ(ends_after("Put this in capitals:\n" + log, repeating("WARNING: DISK IS FULL\n", 90)), kNever);
}

TEST(LoopGuard, LeavesListsTablesAndChoruses) {
  for (const char* unit :
       {"{{\"id\": {0}, \"status\": \"ok\", \"owner\": \"nobody at all\", \"tags\": []}},\n", "{0}, ",
        "{0}\n", "| Day {0} | rest | none | none |\n"})
    EXPECT_EQ(ends_after("Go on.", repeating(unit)), kNever) << unit;
  EXPECT_EQ(ends_after("The times table of 7.", repeating("7 times {0} is {1}.\n", 100)), kNever);
  EXPECT_EQ(ends_after("Its first 400 rows.", repeating("7 times {0} is {1}.\n", 400)), kNever);
  EXPECT_EQ(
      ends_after("A song.", [](int verse) { return verse <= 6 ? words(9, 100 * verse) + words(30) : ""; }),
      kNever);
  EXPECT_EQ(ends_after("Go on.", repeating("true, ", 900), R"({"minItems": 30, "items": {"minItems" : 30}})"),
            kNever);
  EXPECT_LT(ends_after("Go on.", repeating("true, "), R"({"type": "array"})"), 260);
}

TEST(LoopGuard, EndsAReplyAlikeWithDraftsAndAfterAFork) {
  const ModelCopy copy;
  copy.script({100});
  copy.edit_tensors([](Tensors& tensors) {  // the one token leads to itself
    Tensor& embedding = tensors.at("model.embed_tokens.weight");
    embedding.values[100 * embedding.shape[1]] = 1;
  });
  const Model model = copy.open({.bits = "8"});
  const auto new_session = [&](bool lookup) {
    return unwrap(Session::create(model, {.draft = {.lookup = lookup}}));
  };
  const ReplyOptions options = {.temperature = 0, .max_tokens = 400};
  Session session = new_session(false);
  Reply reply = unwrap(session.generate(Tokens{70, 71}, options));
  while (reply.tokens().size() < 100) unwrap(Reply::step(std::array{&reply}));
  Session fork = unwrap(session.fork());
  drain(reply);
  EXPECT_EQ(reply.finish_reason(), FinishReason::kRepetition);
  EXPECT_EQ(tokens_of(fork.resume()), copy_of(reply.tokens()));
  Session drafted = new_session(true);
  EXPECT_EQ(tokens_of(drafted.generate(Tokens{70, 71}, options)), copy_of(reply.tokens()));
  EXPECT_EQ(
      tokens_of(drafted.generate(Tokens{70, 71}, {.temperature = 0, .max_tokens = 400, .loop_guard = false}))
          .size(),
      400U);
}

}  // namespace
}  // namespace kinglet::testing
