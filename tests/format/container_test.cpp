// The checksummed container behind all of Kinglet's files: alignment, truncation, corruption and versions.
#include "format/container.h"

#include "support/support.h"

namespace kinglet::testing {
namespace {

using format::Container;

constexpr format::FileKind kKind = {7, 2, "sample"};

std::string sample(const format::FileKind& kind = kKind) {
  const TempFolder folder;
  format::ContainerWriter writer(folder / "file", kind);
  writer.add("word", std::string("kinglet"));
  writer.add("empty", std::string());
  writer.begin("pieces", 6);
  for (const std::string& piece : {std::string(60, 'a'), std::string(70, 'b')})
    writer.append(std::as_bytes(std::span(piece)));
  writer.commit();
  return read_file(folder / "file", 10'000);
}

Container open(const std::string& file) { return {std::as_bytes(std::span(file)), "sample.bin", kKind}; }

TEST(Container, GivesBackItsSectionsAligned) {
  const std::string file = sample();
  const Container container = open(file);
  container.verify({});
  EXPECT_EQ(container.checked_text("word"), "kinglet");
  EXPECT_EQ(container.checked_text("empty"), "");
  EXPECT_EQ(container.checked_text("pieces"), std::string(60, 'a') + std::string(70, 'b'));
  EXPECT_EQ(container.section("pieces").tag, 6U);
  EXPECT_EQ(container.section("pieces").offset, 128U);
  EXPECT_TRUE(throws([&] { container.section("absent"); }, ErrorCode::kDamaged, "no section absent"));
}

TEST(Container, DetectsTruncationAtAnyByte) {
  const std::string file = sample();
  for (std::size_t length = 0; length < file.size(); ++length) {
    EXPECT_TRUE(throws([&] { open(file.substr(0, length)); }, ErrorCode::kDamaged, "cut short")) << length;
  }
  EXPECT_TRUE(throws([&] { open(file + "\n"); }, ErrorCode::kDamaged, "added"));
}

TEST(Container, NoticesAChangeToAnyByte) {
  for (std::string file = sample(); char& byte : file) {
    byte ^= 0x10;
    EXPECT_TRUE(throws([&] { open(file).verify({}); }, ErrorCode::kDamaged, "sample.bin"))
        << &byte - file.data();
    byte ^= 0x10;
  }
}

TEST(Container, TellsKindsAndVersionsApart) {
  EXPECT_NO_THROW(open(sample({7, 1, ""})));
  EXPECT_TRUE(throws([] { open(sample({7, 3, ""})); }, ErrorCode::kTooNew, "version 3"));
  EXPECT_TRUE(throws([] { open(sample({8, 1, ""})); }, ErrorCode::kInvalidArgument, "not a sample"));
  EXPECT_TRUE(throws([] { open("GGUF and so on"); }, ErrorCode::kDamaged, "not a Kinglet sample"));
}

TEST(Container, VerifyingCanBeCancelled) {
  const std::string file = sample();
  EXPECT_TRUE(
      throws([&] { open(file).verify([](double) { return false; }); }, ErrorCode::kCancelled, "verifying"));
}

}  // namespace
}  // namespace kinglet::testing
