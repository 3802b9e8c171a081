// Runs a test on every CPU path that this machine has.
#pragma once

#include <gtest/gtest.h>

#include "tensor/cpu_path.h"

namespace kinglet::testing {

class OnEveryPath : public ::testing::TestWithParam<const kernels::Kernels*> {
 protected:
  static const kernels::Kernels& path() { return *GetParam(); }
};

}  // namespace kinglet::testing

// NOLINTBEGIN(bugprone-macro-parentheses): it names a class
#define KINGLET_ON_EVERY_PATH(Suite)                                                             \
  class Suite : public ::kinglet::testing::OnEveryPath {};                                       \
  INSTANTIATE_TEST_SUITE_P(Paths, Suite, ::testing::ValuesIn(::kinglet::tensor::usable_paths()), \
                           [](const auto& test) { return std::string(test.param->name); })
// NOLINTEND(bugprone-macro-parentheses)
