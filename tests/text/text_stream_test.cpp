// Streaming text: incomplete UTF-8 and possible stop strings are held back, and invalid bytes are replaced.
#include "text/text_stream.h"

#include <algorithm>
#include <string>
#include <vector>

#include "support/seeded_property.h"
#include "support/support.h"
#include "text/utf8.h"

namespace kinglet::text {
namespace {

using testing::throws;

std::string streamed_bytewise(std::string_view bytes) {
  TextStream stream({}, 0);
  std::string shown;
  for (const char& byte : bytes) shown += stream.push({&byte, 1});
  return shown.append(stream.finish());
}

TEST(TextStream, ShowsACharacterOnceItIsWhole) {
  TextStream stream({}, 64);
  EXPECT_EQ(stream.push("a\xF0\x9F"), "a");
  EXPECT_EQ(stream.push("\x98\x80!\xF0\x9F"), "\U0001F600!");
  EXPECT_EQ(stream.finish(), "\uFFFD");
  EXPECT_EQ(stream.finish(), "");
  EXPECT_EQ(stream.text(), "a\U0001F600!\uFFFD");
}

TEST(TextStream, ReplacesInvalidBytesAsPythonDoes) {
  EXPECT_EQ(streamed_bytewise("\x80x\xFF"), "\uFFFDx\uFFFD");
  EXPECT_EQ(streamed_bytewise("\xF0\x9F\x98x"), "\uFFFDx");
  EXPECT_EQ(streamed_bytewise("\xE2\x82\xE2\x82\xAC"), "\uFFFD\u20AC");
  EXPECT_EQ(streamed_bytewise("\xC0\xAF"), "\uFFFD\uFFFD");
  EXPECT_EQ(streamed_bytewise("\xE0\x9F\x80"), "\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(streamed_bytewise("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(streamed_bytewise("\xF0\x8F"), "\uFFFD\uFFFD");
  EXPECT_EQ(streamed_bytewise("\xF4\x90\x80\x80"), "\uFFFD\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(streamed_bytewise("\uD7FF\uE000\U0010FFFF"), "\uD7FF\uE000\U0010FFFF");
  EXPECT_EQ(streamed_bytewise({"a\0b", 3}), std::string("a\0b", 3));
}

TEST(TextStream, NeverShowsPartOfAStopString) {
  TextStream stream({"END!"}, 64);
  EXPECT_EQ(stream.push("okEN"), "ok");
  EXPECT_EQ(stream.push("D"), "");
  EXPECT_FALSE(stream.stopped());
  EXPECT_EQ(stream.push("!x"), "");
  EXPECT_TRUE(stream.stopped());
  EXPECT_EQ(stream.push("more\xF0"), "");
  EXPECT_EQ(stream.finish(), "");
  EXPECT_EQ(stream.text(), "ok");
}

TEST(TextStream, ReleasesAnUnfinishedStopStringAtTheEnd) {
  TextStream stream({"END!"}, 64);
  EXPECT_EQ(stream.push("okEN"), "ok");
  EXPECT_EQ(stream.finish(), "EN");
  EXPECT_FALSE(stream.stopped());
}

TEST(TextStream, StaysInItsReserveEvenIfEveryByteIsInvalid) {
  TextStream stream({"stop"}, 100);
  const char* const buffer = stream.text().data();
  stream.push(std::string(99, '\xFF') + '\xF0');
  stream.finish();
  EXPECT_EQ(stream.text().size(), 300U);
  EXPECT_EQ(static_cast<const void*>(stream.text().data()), buffer);
}

TEST(TextStream, RefusesBadStopStrings) {
  EXPECT_TRUE(throws([] { TextStream({"a", ""}, 0); }, ErrorCode::kInvalidArgument, "empty"));
  EXPECT_TRUE(throws([] { TextStream({"ab\xF0\x9F"}, 0); }, ErrorCode::kInvalidArgument, "UTF-8 at byte 2"));
}

// What may be shown of `text`, and whether a stop string has ended it.
std::pair<std::string, bool> naive_release(const std::string& text, const std::vector<std::string>& stops) {
  for (std::size_t end = 1; end <= text.size(); ++end) {
    for (std::size_t begin = 0; begin < end; ++begin) {
      if (std::ranges::count(stops, text.substr(begin, end - begin)) > 0)
        return {text.substr(0, begin), true};
    }
  }
  for (std::size_t begin = 0; begin < text.size(); ++begin) {
    for (const std::string& stop : stops) {
      if (stop.starts_with(text.substr(begin))) return {text.substr(0, begin), false};
    }
  }
  return {text, false};
}

TEST(TextStream, ReleasesWhatANaiveSearchWouldHoweverTheBytesAreCut) {
  EXPECT_TRUE(holds([] {
    const std::vector<std::string> letters = {"a", "a", "b", "\u00E9", "\U0001F600"};
    std::vector<std::string> stops(draw(0, 3));
    for (std::string& stop : stops) stop = draw_text(letters, 2, 5);
    const std::string text = draw_text(letters, 0, 30);

    TextStream stream(stops, 0);
    std::string shown;
    for (std::size_t at = 0; at < text.size();) {
      const std::string piece = text.substr(at, draw(1, 6));
      at += piece.size();
      shown += stream.push(piece);
      std::string whole = text.substr(0, at);
      while (!is_utf8(whole)) whole.pop_back();
      RC_ASSERT(std::pair(shown, stream.stopped()) == naive_release(whole, stops));
    }
    shown += stream.finish();
    RC_ASSERT(shown == (stream.stopped() ? naive_release(text, stops).first : text));
    RC_ASSERT(shown == std::string(stream.text()));
  }));
}

}  // namespace
}  // namespace kinglet::text
