// For tests that run `kinglet chat` and then look at what it saved.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "base/file.h"
#include "program.h"
#include "support/models.h"

namespace kinglet::testing {

// A close-on-exec pipe, so that child processes inherit only the ends that they are given.
struct Pipe {
  Pipe() {
    if (pipe(ends.data()) != 0) fail_with_errno("create", "a pipe");
    for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
  }
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe() {
    for (const int end : ends) close(end);
  }

  void close_end(int index) { close(std::exchange(ends.at(index), -1)); }

  std::array<int, 2> ends{};
};

class ChatProgram : public ProgramTest {
 protected:
  Words chat(const Words& more, const char* max_tokens = "4") const {
    Words words = {"chat", packed_, "--temperature", "0", "--max-tokens", max_tokens, "--session", session_};
    words.insert(words.end(), more.begin(), more.end());
    return words;
  }

  // The contents of the session's messages that have this role.
  Words saved(std::string_view role) const {
    Chat restored = unwrap(Chat::create(unwrap(Model::open(packed_))));
    unwrap(restored.restore(session_));
    Words contents;
    for (const Message& message : restored.messages()) {
      if (message.role == role) contents.push_back(message.content);
    }
    return contents;
  }

  std::string packed_ = packed_path("tiny", "8");
  std::string session_ = home_ / "chat.state";
  InputFile no_input_{file("no input", "")};
};

}  // namespace kinglet::testing
