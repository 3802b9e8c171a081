// Runs the real kinglet program, with the test's environment.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <string>
#include <vector>

#include "base/json.h"
#include "sandbox.h"

namespace kinglet::testing {

using Words = std::vector<std::string>;

struct Outcome {
  int status = 0;  // negative: the signal that killed it
  std::string out;
  std::string err;
};

class Process {
 public:
  // The program reads `input` and writes to a pipe, or to `output` if that is a descriptor.
  Process(const Words& arguments, int input, int output = -1);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  void interrupt(int signal = SIGINT) const;
  // Waits for some standard output, which finish() will return too.
  void await_output();
  void await_error(std::string_view words) const;  // waits until standard error contains `words`
  Outcome finish();

 private:
  bool read_output();

  TempFolder folder_;
  pid_t id_ = 0;
  int output_ = -1;
  std::string out_;
};

Outcome run(const Words& arguments, const std::string& input = "");
// Adds --json, and expects success with nothing on standard error.
Json run_json(Words arguments);
// The ids of the result of run_json().
std::vector<int> run_ids(const Words& arguments);

// A failure status, no output, and exactly one "error: " line, which contains `words`.
::testing::AssertionResult refused(const Outcome& outcome, std::string_view words);

class ProgramTest : public Sandbox {
 protected:
  ProgramTest();

  // Creates a file in the home folder, and returns its path.
  std::string file(const std::string& name, std::string_view content) const;
  void publish_model();

  std::string model_;  // a copy of the tiny Hugging Face folder
};

}  // namespace kinglet::testing
