#include "program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <utility>

#include "base/file.h"
#include "base/json_value.h"

extern char** environ;  // NOLINT(readability-redundant-declaration): macOS declares it nowhere

namespace kinglet::testing {

Process::Process(const Words& arguments, int input, int output) {
  Words words = {KINGLET_PROGRAM};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) fail_with_errno("create", "a pipe");
  output_ = ends[0];

  posix_spawn_file_actions_t actions{};
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output < 0 ? ends[1] : output, STDOUT_FILENO);
  const std::string errors = folder_ / "err";
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, errors.c_str(), O_WRONLY | O_CREAT, 0600);
  // The program would otherwise inherit the signals that the tests ignore.
  posix_spawnattr_t attributes{};
  posix_spawnattr_init(&attributes);
  sigset_t defaults{};
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGXFSZ}) sigaddset(&defaults, signal);
  posix_spawnattr_setsigdefault(&attributes, &defaults);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
  const int error = posix_spawn(&id_, argv[0], &actions, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (error != 0) fail(ErrorCode::kIo, "cannot start {}", words[0]);
}

Process::~Process() {
  close(output_);
  if (id_ == 0) return;
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
}

void Process::interrupt(int signal) const {
  if (id_ != 0) kill(id_, signal);
}

bool Process::read_output() {
  std::array<char, 256> buffer{};
  const ssize_t got = read(output_, buffer.data(), buffer.size());
  if (got > 0) out_.append(buffer.data(), static_cast<std::size_t>(got));
  return got > 0;
}

void Process::await_output() { EXPECT_TRUE(read_output()); }

void Process::await_error(std::string_view words) const {
  for (int tries = 0; content_of(folder_ / "err").find(words) == std::string::npos; ++tries) {
    ASSERT_LT(tries, 12'000) << "it never said " << words;
    usleep(10'000);
  }
}

Outcome Process::finish() {
  while (read_output()) {
  }
  int status = 0;
  waitpid(std::exchange(id_, 0), &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), out_, content_of(folder_ / "err")};
}

Outcome run(const Words& arguments, const std::string& input) {
  const TempFolder folder;
  write_file(folder / "in", input);
  return Process(arguments, InputFile(folder / "in").descriptor()).finish();
}

Json run_json(Words arguments) {
  arguments.emplace_back("--json");
  const Outcome outcome = run(arguments);
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
  return parse_json(outcome.out, "standard output");
}

std::vector<int> run_ids(const Words& arguments) { return run_json(arguments).at("ids"); }

::testing::AssertionResult refused(const Outcome& outcome, std::string_view words) {
  const std::string& err = outcome.err;
  if (outcome.status > 0 && outcome.out.empty() && err.starts_with("error: ") &&
      err.find('\n') == err.size() - 1 && err.find(words) != std::string::npos) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure()
         << "status " << outcome.status << "\nout: " << outcome.out << "\nerr: " << err;
}

ProgramTest::ProgramTest() : model_(home_ / "tiny model") {
  std::filesystem::copy(data_path("models/tiny"), model_);
}

std::string ProgramTest::file(const std::string& name, std::string_view content) const {
  write_file(home_ / name, content);
  return home_ / name;
}

void ProgramTest::publish_model() {
  for (const std::filesystem::path& path : files_in(model_, "")) hub_.put(path.filename(), content_of(path));
}

}  // namespace kinglet::testing
