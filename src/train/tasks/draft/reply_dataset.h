// The target's replies and its hidden states along them: what a draft learns from. They lie in a folder of
// numbered files, each written once and whole, and are read through mappings.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "base/pages.h"
#include "runtime/engine.h"

namespace kinglet::train {

constexpr int kLongestExchange = 512;  // in tokens

// What all of a folder's files have in common.
struct Recording {
  std::string checkpoint;  // as in ModelInfo
  int hidden_size = 0;
  int vocabulary = 0;
  std::vector<int> depths;  // whose states are kept: see graph::HiddenStateHook

  std::size_t token_bytes() const;
};

// A request, less the opening that it shared with an earlier one, and its reply.
struct RecordedReply {
  std::uint32_t request = 0;  // its number
  int reply_from = 0;         // the first token that the target wrote
  std::span<const Token> tokens;
  Bytes states;  // [token][depth]
};

class ReplyDataset {
 public:
  // Takes up the files that the folder has. Those may hold more depths.
  ReplyDataset(const runtime::Engine& engine, std::filesystem::path folder, std::vector<int> depths);

  const Recording& recording() const { return recording_; }
  std::span<const RecordedReply> exchanges() const { return exchanges_; }
  std::uint64_t tokens() const { return tokens_; }
  std::uint32_t next_request() const { return next_request_; }
  // Depth 0 is the embedding, which needs no recording.
  void read_state(const RecordedReply& exchange, int token, int depth, float* state) const;

  void add(std::span<const RecordedReply> exchanges);  // as one more file

 private:
  std::filesystem::path next_path() const;
  void take_up(const std::filesystem::path& path);

  const runtime::Engine& engine_;
  std::filesystem::path folder_;
  Recording recording_;
  std::vector<Pages> files_;
  std::vector<RecordedReply> exchanges_;
  std::uint64_t tokens_ = 0;
  std::uint32_t next_request_ = 0;
};

}  // namespace kinglet::train
