// An arena that owns the values of one template render, and enforces its step, memory and depth limits.
#pragma once

#include <forward_list>
#include <initializer_list>

#include "base/local_time.h"
#include "text/jinja/value.h"

namespace kinglet::text::jinja {

// Evaluation, macro calls and walks over nested values share this depth, so it bounds the stack.
constexpr int kMaxDepth = 512;
constexpr std::uint64_t kMaxRange = 100'000;  // as in jinja2's sandbox

struct Limits {
  std::uint64_t steps = 20'000'000;
  std::uint64_t bytes = 64'000'000;  // of all the values made, the output included
};

class Heap {
 public:
  explicit Heap(Limits limits = {}, LocalTime now = LocalTime::now()) : limits_(limits), now_(now) {}
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;

  LocalTime now() const { return now_; }  // for strftime_now

  // All work that a template can repeat is charged to one of these, which fail with kTooLarge.
  void charge_steps(std::uint64_t count = 1) {
    steps_ += count;
    if (steps_ > limits_.steps) fail_out_of_steps();
  }
  void charge_scan(std::size_t bytes) { charge_steps(1 + bytes / 8); }
  void charge_bytes(std::size_t bytes);

  // Charges one step, and counts one level of recursion for its lifetime.
  class DepthGuard {
   public:
    explicit DepthGuard(Heap& heap);
    DepthGuard(const DepthGuard&) = delete;
    DepthGuard& operator=(const DepthGuard&) = delete;
    ~DepthGuard() { --heap_.depth_; }

   private:
    Heap& heap_;
  };

  Text text(std::string_view bytes, Origin origin = Origin::kTemplate);
  Value sequence(Kind kind, std::initializer_list<Value> items = {});

  // Adds to `list` without changing what any other view sees.
  void push(List& list, Value item);

 private:
  friend class TextBuilder;

  [[noreturn]] void fail_out_of_steps() const;

  Limits limits_;
  LocalTime now_;
  std::uint64_t steps_ = 0;
  std::uint64_t bytes_ = 0;
  int depth_ = 0;
  std::forward_list<TextBuffer> texts_;
  std::forward_list<std::vector<Value>> lists_;
};

class TextBuilder {
 public:
  explicit TextBuilder(Heap& heap);

  void append(Text piece);
  void append(std::string_view piece, Origin origin = Origin::kTemplate);

  Heap& heap() const { return heap_; }
  Text text() const { return {buffer_, 0, buffer_->bytes.size()}; }

  // Grows `left`'s buffer when `left` is at its end, so that `s = s + piece` in a loop takes linear time.
  friend Text concatenate(Heap& heap, Text left, Text right);

 private:
  TextBuilder(Heap& heap, TextBuffer* buffer) : heap_(heap), buffer_(buffer) {}

  Heap& heap_;
  TextBuffer* buffer_;
};

Text concatenate(Heap& heap, Text left, Text right);

}  // namespace kinglet::text::jinja
