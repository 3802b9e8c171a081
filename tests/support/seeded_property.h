// RapidCheck with a fixed seed, so that a property passes or fails the same way on every run.
#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstddef>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

namespace kinglet {

template <class Property>
::testing::AssertionResult holds(Property property, int cases = 300) {
  rc::detail::TestParams params;
  params.seed = 1;
  params.maxSuccess = cases;
  const auto result = rc::detail::checkTestable(std::move(property), rc::detail::TestMetadata(), params);
  if (result.template is<rc::detail::SuccessResult>()) return ::testing::AssertionSuccess();
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  return ::testing::AssertionFailure() << message.str();
}

// draw() and draw_text() generate random values, and work only inside a property.
inline std::size_t draw(std::size_t low, std::size_t high) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1));
}

inline std::string draw_text(const std::vector<std::string>& pieces, std::size_t low, std::size_t high) {
  std::string text;
  for (std::size_t left = draw(low, high); left > 0; --left) text += pieces[draw(0, pieces.size() - 1)];
  return text;
}

}  // namespace kinglet
