// A shared draft's file. docs/file-format.md describes it.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "draft/shape.h"
#include "draft/states.h"
#include "format/container.h"
#include "format/evaluation.h"
#include "graph/graph.h"
#include "tensor/matrix.h"

namespace kinglet::draft {

constexpr format::FileKind kDraftFile = {5, 1, "shared draft", "Copy or train it again"};

// It borrows its numbers.
struct Weights {
  Shape shape;
  std::vector<tensor::Matrix> matrices;  // by Part
  const float* standards = nullptr;      // [each of Shape::depths, then the shared layers'][factors, offsets]
  const float* bias = nullptr;           // of the output

  Standard standard(int input) const { return Standard::at(standards, shape.hidden, input); }
};

// Refuses sizes that cannot be, or that do not fit the target.
void check_shape(const Shape& shape, const graph::Graph& target);

void write_draft(const std::filesystem::path& path, const std::string& checkpoint, const Weights& weights,
                 const format::Evaluation* evaluation = nullptr);
// Checks all of it.
Weights read_draft(const format::Container& file, const std::string& checkpoint, const graph::Graph& target);

}  // namespace kinglet::draft
