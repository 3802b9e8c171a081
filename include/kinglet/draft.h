// Speculative decoding: something cheap guesses a reply's next few tokens, and one pass of the model checks
// them all. Guesses change how fast a reply comes, and not what it says.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "kinglet/result.h"
#include "kinglet/types.h"

namespace kinglet {

class Model;

namespace runtime {
struct Access;
struct OpenDraft;
}  // namespace runtime

// Sessions and their forks share one, and call it from their own threads. It may use Kinglet, but not the
// session that is calling it. An exception, or a token outside the vocabulary, ends the reply with an error.
class Drafter {
 public:
  struct Request {
    std::span<const Token> tokens;      // all of the session's, and then this round's guesses
    int guessed = 0;                    // how many of them are guesses, by any drafter
    std::function<bool()> cancelled{};  // for a slow drafter to ask: the reply is no longer wanted
  };

  struct Guess {
    Token token = 0;
    float confidence = 0.5F;  // its chance of being right, if the guesses before it are. It may be rough.
  };

  // Guesses with a smaller model, which fails with ErrorCode::kWrongModel unless it has the target's tokens.
  // It holds one session of `small`, so give each chat its own.
  static Result<std::shared_ptr<Drafter>> from_model(const Model& target, const Model& small) noexcept;

  virtual ~Drafter() = default;

  // The token after `request.tokens`, or none. It is asked only while its guesses save more than they cost.
  virtual std::optional<Guess> guess(const Request& request) = 0;
  // A session has deleted its tokens from `length` on. One that keeps any should wipe them.
  virtual void forget(int /*length*/) noexcept {}
};

// A small network that guesses from the model's own states, lowest layers and head: the file that `kinglet
// train draft` writes. The handle is like an Adapter: cheap, for any thread, and counted in the model's
// memory.
class SharedDraft {
 public:
  // Fails with ErrorCode::kWrongModel unless the model has the ModelInfo::checkpoint that it was trained on.
  static Result<SharedDraft> open(const Model& model, const std::filesystem::path& path) noexcept;
  // From inside a larger file, such as an APK.
  static Result<SharedDraft> open(const Model& model, int descriptor, std::uint64_t offset,
                                  std::uint64_t length) noexcept;

 private:
  friend struct runtime::Access;
  explicit SharedDraft(std::shared_ptr<const runtime::OpenDraft> open) noexcept : open_(std::move(open)) {}

  std::shared_ptr<const runtime::OpenDraft> open_;
};

// Who guesses: prompt lookup, and at most one of the others. With none, each pass makes one token.
struct DraftOptions {
  bool lookup = true;  // that the text will go on as it did before
  std::optional<SharedDraft> shared{};
  std::shared_ptr<Drafter> drafter{};
};

}  // namespace kinglet
