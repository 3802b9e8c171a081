// One count of bytes for a model and all of its sessions. Threads may share it.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

namespace kinglet {

class Budget {
 public:
  explicit Budget(std::uint64_t limit) : limit_(limit == 0 ? UINT64_MAX : limit) {}

  std::uint64_t limit() const { return limit_; }
  std::uint64_t left() const { return limit_ - used_; }

  // Holds bytes until it is destroyed. If they do not fit, the error gives the budget that would do.
  class Share {
   public:
    Share(Budget& budget, std::uint64_t bytes, std::string_view purpose);
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { budget_.used_ -= bytes_; }

   private:
    Budget& budget_;
    std::uint64_t bytes_;
  };

  // The same refusal, without holding anything.
  void require(std::uint64_t bytes, std::string_view purpose) const { require(used_, bytes, purpose); }

 private:
  void require(std::uint64_t used, std::uint64_t bytes, std::string_view purpose) const;

  std::uint64_t limit_;
  std::atomic<std::uint64_t> used_ = 0;
};

}  // namespace kinglet
