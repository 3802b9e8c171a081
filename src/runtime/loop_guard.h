// Tells when a reply has fallen into a loop. Its verdict depends only on the request and the reply's tokens,
// so drafts, batches and resuming do not change it. It allocates only when it is made.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kinglet/types.h"

namespace kinglet::runtime {

class LoopGuard {
 public:
  static constexpr std::size_t kMaxRequestBytes = 1 << 16;  // it reads no more than the last so many

  struct Request {
    std::string text;     // what the model was told, in which a repeat may have been asked for
    std::string schemas;  // of the reply and of the tools
  };

  LoopGuard(Request request, std::size_t max_tokens);

  // Whether the reply is looping with this token, whose text is `bytes`.
  bool push(Token token, std::string_view bytes);

 private:
  Request request_;
  std::vector<Token> tokens_;
  std::vector<int> matched_;  // by period: how many of the last tokens equal the one that far before them
};

}  // namespace kinglet::runtime
