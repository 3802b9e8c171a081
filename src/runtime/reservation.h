// Bytes of ModelOptions::memory that are set aside for something other than a session.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

namespace kinglet::runtime {

class Engine;

// Making one may wait for caches that are in use, so the thread must not hold a PassLock or a lease.
class Reservation {
 public:
  // Caches are evicted for it. A refusal says that there is "no room for `purpose`", and what would do.
  Reservation(std::shared_ptr<Engine> engine, std::uint64_t bytes, std::string_view purpose);
  Reservation(Reservation&&) = default;
  ~Reservation();

  const std::shared_ptr<Engine>& engine() const { return engine_; }
  std::uint64_t bytes() const { return bytes_; }

 private:
  std::shared_ptr<Engine> engine_;
  std::uint64_t bytes_;
};

}  // namespace kinglet::runtime
