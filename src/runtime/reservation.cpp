#include "runtime/reservation.h"

#include "runtime/engine.h"

namespace kinglet::runtime {

Reservation::Reservation(std::shared_ptr<Engine> engine, std::uint64_t bytes, std::string_view purpose)
    : engine_(std::move(engine)), bytes_(bytes) {
  engine_->pool().reserve(bytes, purpose);
}

Reservation::~Reservation() {
  if (engine_) engine_->pool().release(bytes_);
}

}  // namespace kinglet::runtime
