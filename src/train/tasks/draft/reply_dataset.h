// A draft head's training set: the target's replies and its hidden states at their tokens. It is a folder of
// numbered files, each written once, atomically, and memory-mapped for reading.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "base/pages.h"
#include "runtime/engine.h"

namespace kinglet::train {

constexpr int kMaxExchangeTokens = 512;  // in tokens

// What all of a folder's files have in common.
struct RecordingConfig {
  std::string checkpoint;  // as in ModelInfo
  int hidden_size = 0;
  int vocabulary = 0;
  std::vector<int> depths;  // whose hidden states are recorded: see graph::HiddenStateHook

  std::size_t token_bytes() const;
};

// A prompt and its reply, without the prefix that was reused from an earlier prompt's KV cache.
struct RecordedReply {
  std::uint32_t request = 0;  // its number in PromptSource
  int reply_start = 0;        // the first token that the target generated
  std::span<const Token> tokens;
  Bytes states;  // [token][depth]
};

class ReplyDataset {
 public:
  // Loads the folder's existing files, which may hold more depths than `depths`.
  ReplyDataset(const runtime::Engine& engine, std::filesystem::path folder, std::vector<int> depths);

  const RecordingConfig& recording() const { return recording_; }
  std::span<const RecordedReply> exchanges() const { return exchanges_; }
  std::uint64_t tokens() const { return tokens_; }
  std::uint32_t next_request() const { return next_request_; }
  // Depth 0 is the embedding, which needs no recording.
  void read_state(const RecordedReply& exchange, int token, int depth, float* state) const;
  void release_pages() const;  // so that only what is read afterwards is resident

  void add(std::span<const RecordedReply> exchanges);  // as one more file

 private:
  std::filesystem::path next_path() const;
  void load_file(const std::filesystem::path& path);

  const runtime::Engine& engine_;
  std::filesystem::path folder_;
  RecordingConfig recording_;
  std::vector<Pages> files_;
  std::vector<RecordedReply> exchanges_;
  std::uint64_t tokens_ = 0;
  std::uint32_t next_request_ = 0;
};

}  // namespace kinglet::train
