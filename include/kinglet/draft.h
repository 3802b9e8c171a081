// Speculative decoding: a cheap drafter proposes a reply's next few tokens, and one forward pass of the model
// verifies them all. Drafts change how fast a reply comes, and not what it says.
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

// A source of draft tokens, which an app may implement. Sessions and their forks share one, and call it from
// their own threads. It may use Kinglet, but not the session that is calling it. An exception, or a token
// outside the vocabulary, ends the reply with an error.
class Drafter {
 public:
  struct Request {
    std::span<const Token> tokens;      // the session's tokens, then a path of draft tokens
    int guessed = 0;                    // how many of them are draft tokens, from any drafter
    std::function<bool()> cancelled{};  // for a slow drafter to poll: true once the reply is cancelled
  };

  struct Guess {
    Token token = 0;
    float confidence = 0.5F;  // rough probability that it is accepted, if the drafts before it are
  };

  // Drafts with a smaller model. Fails with ErrorCode::kWrongModel unless `small` has the target's
  // vocabulary. The drafter holds one session of `small`, so give each chat its own.
  static Result<std::shared_ptr<Drafter>> from_model(const Model& target, const Model& small) noexcept;

  virtual ~Drafter() = default;

  // Returns the token after `request.tokens`, or none. Called only while its drafts save more than they cost.
  virtual std::optional<Guess> guess(const Request& request) = 0;
  // Override this too to offer alternatives for that token, whose confidences then sum to at most 1. Fills
  // the start of `best`, and returns how many. The drafts form a tree, so the next request may follow any of
  // them.
  virtual std::size_t alternatives(const Request& request, std::span<Guess> best) {
    const std::optional<Guess> only = guess(request);
    if (only) best.front() = *only;
    return only ? 1 : 0;
  }
  // Called when a session has deleted its tokens from `length` on. A drafter that keeps any should wipe them.
  virtual void forget(int /*length*/) noexcept {}
};

// A draft head: a small network that reuses the model's hidden states, lowest layers and output head.
// `kinglet train draft` or `kinglet convert-draft` writes its file. The handle is like an Adapter: cheap,
// thread-safe, and counted in the model's memory.
class SharedDraft {
 public:
  // Fails with ErrorCode::kWrongModel unless the model has the ModelInfo::checkpoint that it was made for.
  static Result<SharedDraft> open(const Model& model, const std::filesystem::path& path) noexcept;
  // Loads it from inside a larger file, such as an APK.
  static Result<SharedDraft> open(const Model& model, int descriptor, std::uint64_t offset,
                                  std::uint64_t length) noexcept;

 private:
  friend struct runtime::Access;
  explicit SharedDraft(std::shared_ptr<const runtime::OpenDraft> open) noexcept : open_(std::move(open)) {}

  std::shared_ptr<const runtime::OpenDraft> open_;
};

// Sources of draft tokens: lookup, and at most one of the others. With none, each forward pass
// generates one token.
struct DraftOptions {
  bool lookup =
      true;  // drafts from n-grams, of the text and of the model's own predictions, and from a schema
  std::optional<SharedDraft> shared{};
  std::shared_ptr<Drafter> drafter{};
};

}  // namespace kinglet
