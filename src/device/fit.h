// Fitting the EnergyModel to what a meter has measured.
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
  ByTerm shares{};       // of an observation's modelled joules, on average
  ByTerm error_alone{};  // of a model with that one term
};

// Least squares of the relative errors, with no coefficient below 0. None unless at least four observations
// have joules above 0, and they tell the terms apart.
std::optional<Fit> fit_energy(std::span<const Observation> observations);

}  // namespace kinglet::device
