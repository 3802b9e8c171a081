// What an Adapter handle points to, and what sessions make of a list of them.
#pragma once

#include <memory>
#include <span>

#include "adapter/stack.h"
#include "kinglet/adapter.h"
#include "runtime/reservation.h"

namespace kinglet::runtime {

struct OpenAdapter {
  Reservation reservation;  // it holds the engine, whose graph the numbers borrow
  adapter::AdapterWeights numbers;
};

// Rounds to int8, and so gives exactly what save() and then open() would. It makes a Reservation.
Adapter make_adapter(std::shared_ptr<Engine> engine, const adapter::Tensors& tensors);

// Refuses adapters of another engine. It keeps them open, so do not let go of it while the engine is paused.
std::shared_ptr<const adapter::Stack> make_stack(const Engine& engine,
                                                 std::span<const ScaledAdapter> adapters);

int virtual_tokens_of(std::span<const ScaledAdapter> adapters);
std::uint64_t bytes_of(std::span<const ScaledAdapter> adapters);  // each counts once

}  // namespace kinglet::runtime
