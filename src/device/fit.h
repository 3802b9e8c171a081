// Fits the EnergyModel's coefficients to metered joules, by non-negative least squares.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "kinglet/energy.h"

namespace kinglet::device {

enum Term : std::uint8_t { kTime, kBytes, kOperations, kTerms };
using ByTerm = std::array<double, kTerms>;

struct Observation {
  ByTerm amounts;  // seconds times threads, bytes and operations
  double joules;
};

struct Fit {
  EnergyModel model;
  double error = 0;      // the root mean square of the relative errors
  ByTerm shares{};       // of an observation's modeled joules, on average
  ByTerm error_alone{};  // of a model with that one term
};

// Minimizes the relative errors. None unless at least four observations have joules above 0, and the terms
// are linearly independent in them.
std::optional<Fit> fit_energy(std::span<const Observation> observations);

}  // namespace kinglet::device
