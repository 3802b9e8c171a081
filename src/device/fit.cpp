#include "device/fit.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace kinglet::device {
namespace {

constexpr unsigned kAllTerms = (1U << kTerms) - 1;

double dot(const ByTerm& first, const ByTerm& second) {
  return std::inner_product(first.begin(), first.end(), second.begin(), 0.0);
}

// Solves the normal equations for row . coefficients = 1, with only the terms whose bits are set.
std::optional<ByTerm> solve(std::span<const ByTerm> rows, unsigned terms) {
  constexpr double kMinIndependence = 1e-6;
  const auto has = [&](int term) { return (terms >> term & 1U) != 0; };
  std::array<ByTerm, kTerms> normal{};
  ByTerm rhs{};
  ByTerm diagonal{};
  for (int term = 0; term < kTerms; ++term) {
    for (const ByTerm& row : rows) {
      if (has(term)) rhs[term] += row[term];
      for (int other = 0; other < kTerms; ++other)
        normal[term][other] += has(term) && has(other) ? row[term] * row[other] : 0;
    }
    if (!has(term)) normal[term][term] = 1;
    diagonal[term] = normal[term][term];
  }
  for (int pivot = 0; pivot < kTerms; ++pivot) {
    if (!(normal[pivot][pivot] > kMinIndependence * diagonal[pivot])) return std::nullopt;
    for (int term = 0; term < kTerms; ++term) {
      if (term == pivot) continue;
      const double factor = normal[term][pivot] / normal[pivot][pivot];
      for (int other = 0; other < kTerms; ++other) normal[term][other] -= factor * normal[pivot][other];
      rhs[term] -= factor * rhs[pivot];
    }
  }
  for (int term = 0; term < kTerms; ++term) rhs[term] /= normal[term][term];
  return rhs;
}

double error_of(std::span<const ByTerm> rows, const ByTerm& coefficients) {
  double sum = 0;
  for (const ByTerm& row : rows) sum += std::pow(dot(row, coefficients) - 1, 2);
  return std::sqrt(sum / static_cast<double>(rows.size()));
}

}  // namespace

// With three terms, trying each subset is the simplest way to keep them from going below 0.
std::optional<Fit> fit_energy(std::span<const Observation> observations) {
  std::vector<ByTerm> rows;
  for (const auto& [amounts, joules] : observations) {
    if (joules > 0)
      rows.push_back({amounts[kTime] / joules, amounts[kBytes] / joules, amounts[kOperations] / joules});
  }
  if (rows.size() <= kTerms || !solve(rows, kAllTerms)) return std::nullopt;
  ByTerm best{};
  for (unsigned terms = 1; terms <= kAllTerms; ++terms) {
    const ByTerm tried = solve(rows, terms).value_or(best);
    if (std::min({tried[0], tried[1], tried[2]}) >= 0 && error_of(rows, tried) < error_of(rows, best))
      best = tried;
  }
  Fit fit = {{best[kTime], best[kBytes], best[kOperations]}, error_of(rows, best)};
  for (int term = 0; term < kTerms; ++term) {
    for (const ByTerm& row : rows)
      fit.shares[term] += row[term] * best[term] / dot(row, best) / static_cast<double>(rows.size());
    fit.error_alone[term] = error_of(rows, solve(rows, 1U << term).value_or(ByTerm()));
  }
  return fit;
}

}  // namespace kinglet::device
