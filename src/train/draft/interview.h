// Has the target answer many requests side by side, and records its states.
#pragma once

#include <deque>
#include <optional>

#include "runtime/sampler.h"
#include "runtime/sequence.h"
#include "runtime/transcript.h"
#include "train/draft/replies.h"
#include "train/draft/requests.h"

namespace kinglet::train {

class Interview {
 public:
  static constexpr std::size_t kSeats = 48;  // enough that arithmetic, and not memory, is the limit

  // Borrows `requests` and `replies`, and goes on after the requests that those answer.
  Interview(const std::shared_ptr<runtime::Engine>& engine, const Requests& requests, Replies& replies,
            std::uint64_t seed, std::size_t seats = kSeats);

  // One pass over the weights. Every so often, the replies that have ended go into a file.
  void step();
  std::uint64_t tokens() const;  // recorded, whether in a file or not
  // Ends the replies that are under way, and writes all.
  void finish();

 private:
  struct Record {
    std::uint32_t request = 0;
    int reply_from = 0;
    std::vector<Token> tokens{};
    std::vector<std::byte> states{};
  };

  struct Seat final : graph::Listener {
    Seat(const std::shared_ptr<runtime::Engine>& engine, const Recording& kept, int context);
    bool wants(int depth) const override;
    void hear(int depth, int position, const float* state) override;

    const Recording& recording;
    runtime::Sequence sequence;
    std::optional<runtime::Sampler> sampler;  // while it answers
    int first = 0;                            // the position that the record starts at
    Record record;
  };

  void ask(Seat& seat);
  void close(Seat& seat);
  void write();

  const runtime::Engine& engine_;
  const Requests& requests_;
  Replies& replies_;
  runtime::Transcript transcript_;
  std::uint64_t seed_;
  std::uint32_t next_request_;
  std::deque<Seat> seats_;
  std::vector<Record> ended_;
  std::uint64_t ended_tokens_ = 0;
};

}  // namespace kinglet::train
