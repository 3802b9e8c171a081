// Reading files and replacing them atomically: size limits, permissions, symbolic links and failed writes.
#include "base/file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "support/support.h"

namespace kinglet {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using testing::throws;

// While it lives, a write past `bytes` fails as it would on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    EXPECT_EQ(getrlimit(RLIMIT_FSIZE, &before_), 0);
    const rlimit limit{bytes, before_.rlim_max};
    EXPECT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
  }
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit before_{};
};

class Files : public ::testing::Test {
 protected:
  static Bytes bytes(std::string_view text) { return std::as_bytes(std::span(text)); }

  static std::string read(const InputFile& file, std::uint64_t offset, std::size_t size) {
    std::string text(size, '?');
    file.read(offset, std::as_writable_bytes(std::span(text)));
    return text;
  }

  std::string content() const { return read_file(path_, 1'000'000); }

  std::vector<std::string> listing() const {
    std::vector<std::string> names;
    for (const auto& entry : fs::directory_iterator(folder_.path())) names.push_back(entry.path().filename());
    return names;
  }

  testing::TempFolder folder_;
  fs::path path_ = folder_ / "a.bin";
};

TEST_F(Files, ReadsAnyRangeButNotPastTheEnd) {
  write_file(path_, std::string("ab\0cd", 5));
  const InputFile file(path_);
  EXPECT_EQ(file.size(), 5U);
  EXPECT_EQ(read(file, 1, 3), std::string("b\0c", 3));
  EXPECT_EQ(read(file, 5, 0), "");
  EXPECT_TRUE(throws([&] { read(file, 3, 3); }, ErrorCode::kDamaged, "a.bin was cut short at byte 5"));
}

TEST_F(Files, OutlivesTheDescriptorThatItWasGiven) {
  write_file(path_, "abc");
  const int descriptor = open(path_.c_str(), O_RDONLY);
  const InputFile file(descriptor);
  ASSERT_EQ(close(descriptor), 0);
  EXPECT_EQ(read(file, 0, 3), "abc");
  EXPECT_TRUE(throws([] { const InputFile closed(-1); }, ErrorCode::kIo, "descriptor -1"));
}

TEST_F(Files, OpensOnlyRegularFiles) {
  EXPECT_TRUE(throws([&] { const InputFile file(path_); }, ErrorCode::kNotFound, "a.bin"));
  EXPECT_TRUE(throws([&] { const InputFile file(folder_.path()); }, ErrorCode::kInvalidArgument, "a folder"));
  ASSERT_EQ(mkfifo(path_.c_str(), 0600), 0);
  EXPECT_TRUE(
      throws([&] { const InputFile file(path_); }, ErrorCode::kInvalidArgument, "not a regular file"));
}

TEST_F(Files, ReadsAWholeFileUpToItsLimit) {
  EXPECT_TRUE(throws([&] { content(); }, ErrorCode::kNotFound, "a.bin"));
  EXPECT_TRUE(throws([&] { read_file(folder_.path(), 9); }, ErrorCode::kIo, folder_.path().string()));
  for (const std::size_t size : {0, 1, 16'384, 40'000}) {
    write_file(path_, std::string(size, 'x'));
    EXPECT_EQ(read_file(path_, size), std::string(size, 'x'));
  }
  EXPECT_TRUE(throws([&] { read_file(path_, 39'999); }, ErrorCode::kTooLarge, "limit of 39,999 bytes"));
}

TEST_F(Files, ReadsAWholePipe) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  ASSERT_EQ(write(ends[1], "abc", 3), 3);
  close(ends[1]);
  EXPECT_EQ(read_file(fmt::format("/dev/fd/{}", ends[0]), 3), "abc");
  close(ends[0]);
}

TEST_F(Files, ReplacesAFileOnlyOnCommit) {
  write_file(path_, "old");
  const InputFile reader(path_);
  AtomicFile file(path_);
  file.write(3, bytes("er"));
  file.write(0, bytes("new"));
  EXPECT_EQ(content(), "old");
  file.commit();
  EXPECT_EQ(content(), "newer");
  EXPECT_EQ(read(reader, 0, 3), "old");
  EXPECT_THAT(listing(), ElementsAre("a.bin"));
}

TEST_F(Files, LeavesNothingWithoutACommit) {
  AtomicFile(path_).write(0, bytes("half"));
  EXPECT_THAT(listing(), IsEmpty());
}

TEST_F(Files, KeepsTheOldFileWhenAWriteFails) {
  write_file(path_, "old");
  const auto write_too_much = [&] {
    const FileSizeLimit limit(1000);
    write_file(path_, std::string(1001, 'x'));
  };
  EXPECT_TRUE(throws(write_too_much, ErrorCode::kIo, "cannot write " + path_.string() + ": File too large"));
  EXPECT_EQ(content(), "old");
  EXPECT_THAT(listing(), ElementsAre("a.bin"));
}

TEST_F(Files, ClearsUpAfterAKilledWriter) {
  write_file(folder_ / "a.bin.partial", "left by a killed run");
  write_file(path_, "new");
  EXPECT_EQ(content(), "new");
  EXPECT_THAT(listing(), ElementsAre("a.bin"));
}

TEST_F(Files, WritesOnlyWhereAFileCanBe) {
  EXPECT_TRUE(throws([&] { write_file(folder_.path(), "x"); }, ErrorCode::kInvalidArgument, "a folder"));
  EXPECT_TRUE(throws([&] { write_file(folder_ / "none/a.bin", "x"); }, ErrorCode::kNotFound, "none/a.bin"));
  EXPECT_THAT(listing(), IsEmpty());
}

TEST_F(Files, IsPrivateUnlessAskedOtherwise) {
  const mode_t before = umask(022);
  const auto mode = [](const fs::path& path) { return static_cast<int>(fs::status(path).permissions()); };
  write_file(path_, "public", AtomicFile::Readers::kAny);
  EXPECT_EQ(mode(path_), 0644);
  write_file(path_, "private");
  EXPECT_EQ(mode(path_), 0600);
  write_file(path_, "no more public than what it replaces", AtomicFile::Readers::kAny);
  EXPECT_EQ(mode(path_), 0600);
  EXPECT_TRUE(create_private_folder(folder_ / "work/"));
  EXPECT_FALSE(create_private_folder(folder_ / "work"));
  EXPECT_EQ(mode(folder_ / "work"), 0700);
  umask(before);
}

TEST_F(Files, WritesNothingIntoAPartialFileThatOthersMayHaveOpen) {
  write_file(folder_ / "a.bin.partial", "stale");
  fs::permissions(folder_ / "a.bin.partial", fs::perms(0666));
  const InputFile onlooker(folder_ / "a.bin.partial");
  write_file(path_, "secret");
  EXPECT_EQ(fs::status(path_).permissions(), fs::perms(0600));
  EXPECT_EQ(read(onlooker, 0, 5), "stale");
}

TEST_F(Files, WritesThroughAChainOfLinksWhoseEndNeedNotExist) {
  fs::create_directories(folder_ / "far/deep");
  fs::create_directory_symlink("far/deep", folder_ / "near");
  fs::create_symlink("near/second", path_);
  fs::create_symlink("../end", folder_ / "far/deep/second");  // from where the link really lies
  for (const std::string text : {"created", "replaced"}) {
    write_file(path_, text);
    EXPECT_EQ(read_file(folder_ / "far/end", 100), text);
    EXPECT_TRUE(fs::is_symlink(path_) && fs::is_symlink(folder_ / "far/deep/second"));
  }
  fs::create_directory_symlink("far/new", folder_ / "link");
  EXPECT_TRUE(create_private_folder(folder_ / "link"));
  EXPECT_TRUE(fs::is_directory(folder_ / "far/new"));
}

TEST_F(Files, RefusesALoopOfLinks) {
  fs::create_symlink("a.bin", path_);
  EXPECT_TRUE(throws([&] { write_file(path_, "x"); }, ErrorCode::kIo, "symbolic links"));
  EXPECT_TRUE(fs::is_symlink(path_));
}

TEST_F(Files, RefusesAPathWithANul) {
  write_file(path_, "old");
  const fs::path cut = path_.string() + std::string("\0.txt", 5);
  EXPECT_TRUE(throws([&] { write_file(cut, "new"); }, ErrorCode::kInvalidArgument, "NUL"));
  EXPECT_TRUE(throws([&] { read_file(cut, 100); }, ErrorCode::kInvalidArgument, "NUL"));
  EXPECT_TRUE(throws([&] { const InputFile file(cut); }, ErrorCode::kInvalidArgument, "NUL"));
  EXPECT_TRUE(throws([&] { create_private_folder(cut); }, ErrorCode::kInvalidArgument, "NUL"));
  EXPECT_EQ(content(), "old");
  EXPECT_THAT(listing(), ElementsAre("a.bin"));
}

TEST_F(Files, NeverMixesTheWritesOfTwoThreads) {
  const auto write_often = [&](char letter) {
    for (int round = 0; round < 20; ++round) {
      AtomicFile file(path_);
      for (int at = 0; at < 100; ++at) file.write(at, bytes({&letter, 1}));
      if (round % 3 == 1) continue;  // giving up must not remove the other writer's file
      file.commit();
      EXPECT_THAT(content(), ::testing::AnyOf(std::string(100, 'a'), std::string(100, 'b')));
    }
  };
  std::thread other(write_often, 'a');
  write_often('b');
  other.join();
  EXPECT_THAT(listing(), ElementsAre("a.bin"));
}

}  // namespace
}  // namespace kinglet
