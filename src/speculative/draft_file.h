// A shared draft's file. docs/file-format.md describes it.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "format/container.h"
#include "format/evaluation.h"
#include "graph/graph.h"
#include "speculative/hidden_states.h"
#include "speculative/shape.h"
#include "tensor/matrix.h"

namespace kinglet::speculative {

constexpr format::FileKind kDraftFile = {5, 1, "shared draft", "Copy or train it again"};

// It borrows its numbers.
struct Weights {
  Shape shape;
  std::vector<tensor::Matrix> matrices;  // by Part
  const float* standards = nullptr;      // [each of Shape::depths, then the shared layers'][factors, offsets]
  const float* bias = nullptr;           // of the output

  Standardizer standard(int input) const { return Standardizer::at(standards, shape.hidden, input); }
};

// Refuses sizes that cannot be, or that do not fit the target.
void check_shape(const Shape& shape, const graph::Graph& target);

void write_draft(const std::filesystem::path& path, const std::string& checkpoint, const Weights& weights,
                 const format::Evaluation* evaluation = nullptr);
// Checks all of it.
Weights read_draft(const format::Container& file, const std::string& checkpoint, const graph::Graph& target);

}  // namespace kinglet::speculative
