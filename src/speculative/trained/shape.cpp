#include "speculative/trained/shape.h"

#include <fmt/core.h>

namespace kinglet::speculative {

std::vector<MatrixShape> Shape::matrices() const {
  std::vector<MatrixShape> all = {{"memory", width, taps() * hidden},
                                  {"slot", slot(), width},
                                  {"token", width, hidden},
                                  {"output", outputs(), width}};
  for (int block = 0; block < blocks; ++block) {
    all.push_back({fmt::format("query.{}", block), attention(), width});
    all.push_back({fmt::format("attended.{}", block), width, attention()});
    all.push_back({fmt::format("gate_up.{}", block), 2 * mlp, width});
    all.push_back({fmt::format("down.{}", block), width, mlp});
  }
  return all;
}

}  // namespace kinglet::speculative
