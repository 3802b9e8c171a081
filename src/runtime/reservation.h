// An RAII reservation of part of ModelOptions::memory for something other than a session, such as an adapter.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

namespace kinglet::runtime {

class Engine;

// Making one may wait for caches that are in use, so the thread must not hold a PassLock or a lease.
class Reservation {
 public:
  // Evicts caches as needed. A refusal says that there is "no room for `purpose`", and the budget needed.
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
